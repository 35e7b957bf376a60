//! What operators have said is finished: holds that are released, and dead letters that are marked.

use crate::broker::Event;
use crate::broker::catalog::Catalog;
use crate::broker::consume::progress::group_that_moved;
use crate::broker::state::{
    Applied, Committed, Events, KindInfo, Malformed, Replicated, Scope, decode_payload,
    encode_payload,
};
use crate::model::{QueueId, QueueOffset, RunningMillis, TopicId};
use crate::store::{EntryKind, Envelope, FirstOffsets, QueueKey, Snapshot, decode_trim};
use imbl::OrdSet;
use serde_json::json;
use std::sync::Arc;

pub(super) const HOLD_RELEASED: EntryKind = EntryKind { number: 24, version: 1 };
pub(super) const DEAD_LETTERS_MARKED: EntryKind = EntryKind { number: 25, version: 1 };
pub(super) const MARKS_PER_ENTRY: usize = 1024;

#[derive(Clone, Default)]
pub(in crate::broker) struct RetentionState {
    pub(super) released: OrdSet<(TopicId, Arc<str>)>,
    pub(super) marks: OrdSet<(QueueKey, QueueOffset)>,
}

impl RetentionState {
    pub fn marks_in(&self, topic: TopicId) -> impl Iterator<Item = (QueueId, QueueOffset)> {
        let from = self.marks.range((QueueKey { topic, queue: QueueId(0) }, QueueOffset(0))..);
        from.take_while(move |mark| mark.0.topic == topic).map(|mark| (mark.0.queue, mark.1))
    }

    fn unmark(&mut self, topic: TopicId, is_gone: impl Fn(QueueId, QueueOffset) -> bool) {
        let gone: Vec<_> = self.marks_in(topic).filter(|mark| is_gone(mark.0, mark.1)).collect();
        for (queue, offset) in gone {
            self.marks.remove(&(QueueKey { topic, queue }, offset));
        }
    }
}

impl Replicated for RetentionState {
    const KINDS: &'static [KindInfo] = &[
        KindInfo {
            kind: EntryKind::TRIM,
            name: "trim",
            describe: |payload| Some(json!({ "first_offsets": decode_trim(payload)? })),
        },
        KindInfo {
            kind: HOLD_RELEASED,
            name: "hold_released",
            describe: |payload| Some(json!({ "group": decode_payload::<&str>(payload).ok()? })),
        },
        KindInfo {
            kind: DEAD_LETTERS_MARKED,
            name: "dead_letters_marked",
            describe: |payload| {
                Some(json!({ "marked": decode_payload::<FirstOffsets>(payload).ok()? }))
            },
        },
    ];

    #[inline]
    fn apply(
        &mut self,
        Committed { entry, topic, .. }: &Committed<'_>,
        events: &mut Events,
    ) -> Applied {
        let topic = topic.id;
        match entry.kind() {
            EntryKind::MESSAGE => {}
            // The first offsets themselves are the store's.
            EntryKind::TRIM => {
                let firsts = decode_trim(entry.payload()).ok_or(Malformed)?;
                self.unmark(topic, |queue, offset| {
                    firsts.iter().any(|it| it.0 == queue && offset < it.1)
                });
                events.push(Event::Trimmed(topic));
            }
            HOLD_RELEASED => {
                drop(self.released.insert((topic, decode_payload::<&str>(entry.payload())?.into())))
            }
            DEAD_LETTERS_MARKED => {
                let marks: FirstOffsets = decode_payload(entry.payload())?;
                self.marks
                    .extend(marks.into_iter().map(|(queue, at)| (QueueKey { topic, queue }, at)));
            }
            _ if self.released.is_empty() => {}
            _ => drop(
                group_that_moved(entry).map(|group| self.released.remove(&(topic, group.into()))),
            ),
        }
        Ok(())
    }

    /// It must come after the groups' progress, whose entries would undo a release.
    fn snapshot(&self, _: &Catalog, _: RunningMillis) -> Snapshot {
        let all = self.clone();
        Box::new(move |out| {
            for (topic, group) in &all.released {
                out.put(Envelope::new(HOLD_RELEASED, *topic), &encode_payload(&&**group))?;
            }
            let marks = Vec::from_iter(all.marks.iter());
            let topics = marks.chunk_by(|one, next| one.0.topic == next.0.topic);
            topics.flat_map(|marks| marks.chunks(MARKS_PER_ENTRY)).try_for_each(|part| {
                let payload: FirstOffsets =
                    part.iter().map(|mark| (mark.0.queue, mark.1)).collect();
                out.put(
                    Envelope::new(DEAD_LETTERS_MARKED, part[0].0.topic),
                    &encode_payload(&payload),
                )
            })
        })
    }

    fn remove(&mut self, scope: Scope<'_>, _: &mut Events) {
        let removed = self.released.iter().filter(|(topic, group)| scope.covers(*topic, group));
        for key in removed.cloned().collect::<Vec<_>>() {
            self.released.remove(&key);
        }
        if let Scope::Topic(topic) = scope {
            self.unmark(topic, |_, _| true);
        }
    }
}
