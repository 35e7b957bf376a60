//! What the commit core knows of topics: enough to refuse a send and to number a message.
//!
//! It changes in log order, so a send cannot slip in behind a deletion or a fence.

use super::{Origin, Refusal, TopicChange, TopicShape};
use crate::model::{LogPosition, QueueOffset, TopicId};
use crate::store::Entry;
use rustc_hash::FxHashMap;

struct Topic {
    shape: TopicShape,
    fenced: Vec<bool>,
    ends: Vec<QueueOffset>,
}

#[derive(Default)]
pub(super) struct Topics(FxHashMap<TopicId, Topic>);

impl Topics {
    pub(super) fn restore(&mut self, topic: TopicId, shape: TopicShape, ends: Vec<QueueOffset>) {
        self.0.insert(topic, Topic { shape, fenced: Vec::new(), ends });
    }

    pub(super) fn change(&mut self, change: TopicChange) {
        match change.shape {
            Some(shape) => {
                let ends = self.0.remove(&change.topic).map(|old| old.ends).unwrap_or_default();
                self.0.insert(change.topic, Topic { shape, fenced: change.fenced, ends });
            }
            None => drop(self.0.remove(&change.topic)),
        }
    }

    pub(super) fn check(&self, entries: &[u8], origin: Origin) -> Result<(), Refusal> {
        let entries = Entry::all(entries, LogPosition(0)).map(|found| found.1);
        for entry in entries.filter(Entry::holds_record) {
            let Topic { shape, fenced, .. } = self.0.get(&entry.topic()).ok_or(Refusal::NoTopic)?;
            if fenced.get(entry.queue().0 as usize) == Some(&true) {
                return Err(Refusal::Fenced);
            }
            if matches!(origin, Origin::Producer | Origin::Retry) && !shape.is_writable {
                return Err(Refusal::NotWritable);
            }
            if origin != Origin::Optimistic && entry.queue().0 >= shape.queues {
                return Err(Refusal::NoQueue(entry.queue()));
            }
        }
        Ok(())
    }

    /// Assigns the next offset of its queue to a message that has passed `check`.
    pub(super) fn take_offset(&mut self, message: &Entry<'_>) -> QueueOffset {
        let ends = &mut self.0.get_mut(&message.topic()).expect("the topic was checked").ends;
        let queue = message.queue().0 as usize;
        if queue >= ends.len() {
            ends.resize(queue + 1, QueueOffset(0));
        }
        let offset = ends[queue];
        ends[queue] = offset.plus(1);
        offset
    }
}
