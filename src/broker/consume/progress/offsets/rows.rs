//! The offsets of every group, with a row for each topic that it reads.

use crate::model::{QueueId, QueueOffset, TopicId};
use crate::store::QueueKey;
use imbl::OrdSet;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

/// An offset plus one, so that "none" takes no more room than an offset.
type Cell = Option<NonZeroU64>;

fn offset_in(cell: Cell) -> Option<QueueOffset> {
    cell.map(|stored| QueueOffset(stored.get() - 1))
}

/// A clone shares the rows, each until it is changed.
#[derive(Clone, Default)]
pub(super) struct OffsetRows {
    rows: BTreeMap<(TopicId, Arc<str>), Arc<Vec<Cell>>>,
    /// The keys of `rows` the other way round.
    by_group: OrdSet<(Arc<str>, TopicId)>,
    cells: usize,
}

impl OffsetRows {
    pub fn cells(&self) -> usize {
        self.cells
    }

    pub fn get(&self, group: &Arc<str>, key: QueueKey) -> Option<QueueOffset> {
        offset_in(*self.rows.get(&(key.topic, group.clone()))?.get(key.queue.0 as usize)?)
    }

    pub fn has_row(&self, topic: TopicId, group: &Arc<str>) -> bool {
        self.rows.contains_key(&(topic, group.clone()))
    }

    pub fn share_row(
        &self,
        topic: TopicId,
        group: &Arc<str>,
    ) -> impl Fn(QueueId) -> Option<QueueOffset> + Send + use<> {
        let row = self.rows.get(&(topic, group.clone())).cloned();
        move |queue| offset_in(*row.as_ref()?.get(queue.0 as usize)?)
    }

    pub fn set(&mut self, group: &Arc<str>, key: QueueKey, offset: QueueOffset) {
        let row = Arc::make_mut(self.rows.entry((key.topic, group.clone())).or_insert_with(|| {
            self.by_group.insert((group.clone(), key.topic));
            Arc::default()
        }));
        let index = key.queue.0 as usize;
        if index >= row.len() {
            self.cells += index + 1 - row.len();
            row.resize(index + 1, None);
        }
        row[index] = Some(NonZeroU64::MIN.saturating_add(offset.0));
    }

    pub fn groups_of(&self, topic: TopicId) -> impl Iterator<Item = &Arc<str>> {
        let from = self.rows.range((topic, Arc::from(""))..).map(|found| found.0);
        from.take_while(move |key| key.0 == topic).map(|key| &key.1)
    }

    pub fn topics_of(&self, group: &str) -> impl Iterator<Item = TopicId> {
        let from = self.by_group.range((Arc::from(group), TopicId(0))..);
        from.take_while(move |key| *key.0 == *group).map(|key| key.1)
    }

    pub fn remove(&mut self, is_removed: impl Fn(TopicId, &str) -> bool) {
        let removed = self.rows.keys().filter(|(topic, group)| is_removed(*topic, group));
        for (topic, group) in removed.cloned().collect::<Vec<_>>() {
            self.remove_one(topic, &group);
        }
    }

    pub fn remove_one(&mut self, topic: TopicId, group: &Arc<str>) {
        self.cells -= self.rows.remove(&(topic, group.clone())).map_or(0, |row| row.len());
        self.by_group.remove(&(group.clone(), topic));
    }

    pub fn iter(&self) -> impl Iterator<Item = (TopicId, &str, Vec<(QueueId, QueueOffset)>)> {
        self.rows.iter().map(|((topic, group), row)| {
            let known = (0..)
                .zip(row.iter())
                .filter_map(|(id, &cell)| Some((QueueId(id), offset_in(cell)?)));
            (*topic, &**group, known.collect())
        })
    }
}
