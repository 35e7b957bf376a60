//! The table of entry kinds, gathered from the store, the catalog and the features.
//! `docs/internals/storage-format.md` has their payloads.

use crate::broker::catalog::Catalog;
use crate::broker::features::FeatureStates;
use crate::replica::Membership;
use crate::store::{EntryKind, LoggedMembers};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An entry's payload does not decode.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::broker) struct Malformed;

pub(in crate::broker) struct KindInfo {
    pub kind: EntryKind,
    pub name: &'static str,
    /// What `ringmq store dump` shows of the payload. It must leave out secrets.
    pub describe: fn(&[u8]) -> Option<Value>,
}

impl KindInfo {
    /// A kind that holds a record, or whose payload is not shown.
    pub const fn plain(kind: EntryKind, name: &'static str) -> Self {
        Self { kind, name, describe: |_| None }
    }
}

const OF_STORE: &[KindInfo] = &[
    KindInfo::plain(EntryKind::LOST, "lost"),
    KindInfo::plain(EntryKind::MESSAGE, "message"),
    KindInfo::plain(EntryKind::PADDING, "padding"),
    KindInfo {
        kind: EntryKind::MEMBERS,
        name: "members",
        describe: |payload| {
            let logged = LoggedMembers::decode(payload)?;
            let set = Membership::decode(&logged.members)?;
            Some(serde_json::json!({ "term": logged.epoch, "set": set }))
        },
    },
    KindInfo {
        kind: EntryKind::QUEUE_BOUNDS,
        name: "queue_bounds",
        describe: |payload| {
            let queues: Vec<(u32, u64, u64)> = decode_payload(payload).ok()?;
            Some(serde_json::json!({ "queues": queues }))
        },
    },
];

pub(in crate::broker) fn all_kinds() -> impl Iterator<Item = &'static KindInfo> {
    [OF_STORE, Catalog::KINDS].into_iter().chain(FeatureStates::KINDS.iter().copied()).flatten()
}

pub(in crate::broker) fn kind_info(kind: EntryKind) -> Option<&'static KindInfo> {
    all_kinds().find(|known| known.kind == kind)
}

pub(in crate::broker) fn encode_payload(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("text and numbers always encode")
}

pub(in crate::broker) fn decode_payload<'a, T: Deserialize<'a>>(
    payload: &'a [u8],
) -> Result<T, Malformed> {
    postcard::from_bytes(payload).map_err(|_| Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_belongs_to_one_name_and_each_of_its_versions_is_listed_once() {
        for (index, one) in all_kinds().enumerate() {
            for other in all_kinds().skip(index + 1) {
                assert_ne!(one.kind, other.kind);
                assert_eq!(one.kind.number == other.kind.number, one.name == other.name);
            }
        }
    }
}
