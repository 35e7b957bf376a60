//! Who holds each queue's lock, as the log has it.

use crate::broker::catalog::Catalog;
use crate::broker::state::{
    Applied, Committed, Events, KindInfo, Replicated, Scope, decode_payload, encode_payload,
};
use crate::model::{QueueId, RunningMillis, TopicId};
use crate::store::{EntryKind, Envelope, Snapshot};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::sync::Arc;

pub(super) const LOCKS: EntryKind = EntryKind { number: 12, version: 1 };

pub(super) type LockKey = (TopicId, Arc<str>, QueueId);

#[derive(Serialize, Deserialize)]
pub(super) struct LocksEntry<'a> {
    pub group: &'a str,
    /// `None` frees the queues.
    pub holder: Option<&'a str>,
    pub queues: Vec<QueueId>,
}

pub(super) fn first_key_of(topic: TopicId) -> LockKey {
    (topic, Arc::default(), QueueId(0))
}

#[derive(Default)]
pub(in crate::broker) struct LockState {
    /// A checkpoint takes a copy, which shares its nodes.
    pub(super) holders: OrdMap<LockKey, Arc<str>>,
}

impl Replicated for LockState {
    const KINDS: &'static [KindInfo] = &[KindInfo {
        kind: LOCKS,
        name: "locks",
        describe: |payload| Some(json!(decode_payload::<LocksEntry<'_>>(payload).ok()?)),
    }];

    #[inline]
    fn apply(&mut self, Committed { entry, .. }: &Committed<'_>, _: &mut Events) -> Applied {
        if entry.kind() != LOCKS {
            return Ok(());
        }
        let LocksEntry { group, holder, queues } = decode_payload(entry.payload())?;
        let (group, holder) = (Arc::<str>::from(group), holder.map(Arc::<str>::from));
        for key in queues.into_iter().map(|queue| (entry.topic(), group.clone(), queue)) {
            match &holder {
                Some(holder) => self.holders.insert(key, holder.clone()),
                None => self.holders.remove(&key),
            };
        }
        Ok(())
    }

    fn snapshot(&self, _: &Catalog, _: RunningMillis) -> Snapshot {
        let all = self.holders.clone();
        Box::new(move |out| {
            all.iter().try_for_each(|((topic, group, queue), holder)| {
                let entry = LocksEntry { group, holder: Some(holder), queues: vec![*queue] };
                out.put(Envelope::new(LOCKS, *topic), &encode_payload(&entry))
            })
        })
    }

    /// A deleted group's locks stay until their leases end, since its consumers may still run.
    fn remove(&mut self, scope: Scope<'_>, _: &mut Events) {
        let Scope::Topic(topic) = scope else { return };
        let keys = self.holders.range(first_key_of(topic)..).map(|lock| lock.0.clone());
        for key in keys.take_while(|key| key.0 == topic).collect::<Vec<_>>() {
            self.holders.remove(&key);
        }
    }
}
