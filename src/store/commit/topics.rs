//! What the commit core knows of topics: enough to refuse a send and to number a message.
//!
//! It changes in log order, so a send cannot slip in behind a deletion or a fence.

use super::{Origin, Refusal, TopicChange, TopicShape};
use crate::model::{LogPosition, QueueOffset, TopicId};
use crate::store::Entry;
use rustc_hash::FxHashMap;
use std::time::Duration;

struct Topic {
    shape: TopicShape,
    fenced: Vec<bool>,
    ends: Vec<QueueOffset>,
}

#[derive(Default)]
pub(super) struct Topics {
    all: FxHashMap<TopicId, Topic>,
    /// The shortest that a topic with messages in the open segment has asked for.
    pub(super) seal_age: Option<Duration>,
}

fn shorten(age: &mut Option<Duration>, shape: &TopicShape) {
    if let Some(asked) = shape.seal_age {
        *age = Some(age.map_or(asked, |age| age.min(asked)));
    }
}

impl Topics {
    pub(super) fn restore(&mut self, topic: TopicId, shape: TopicShape, ends: Vec<QueueOffset>) {
        self.all.insert(topic, Topic { shape, fenced: Vec::new(), ends });
    }

    pub(super) fn change(&mut self, change: TopicChange) {
        match change.shape {
            Some(shape) => {
                // The open segment may hold its messages already.
                shorten(&mut self.seal_age, &shape);
                let ends = self.all.remove(&change.topic).map(|old| old.ends).unwrap_or_default();
                self.all.insert(change.topic, Topic { shape, fenced: change.fenced, ends });
            }
            None => drop(self.all.remove(&change.topic)),
        }
    }

    pub(super) fn check(&self, entries: &[u8], origin: Origin) -> Result<(), Refusal> {
        let entries = Entry::all(entries, LogPosition(0)).map(|found| found.1);
        for entry in entries.filter(Entry::holds_record) {
            let Topic { shape, fenced, .. } =
                self.all.get(&entry.topic()).ok_or(Refusal::NoTopic)?;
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
        let Topic { shape, ends, .. } =
            self.all.get_mut(&message.topic()).expect("the topic was checked");
        shorten(&mut self.seal_age, shape);
        let queue = message.queue().0 as usize;
        if queue >= ends.len() {
            ends.resize(queue + 1, QueueOffset(0));
        }
        let offset = ends[queue];
        ends[queue] = offset.plus(1);
        offset
    }
}
