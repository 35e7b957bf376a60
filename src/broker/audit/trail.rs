//! The newest audit records, as the log has them.

use super::record::REFUSED;
use crate::broker::state::{KindInfo, Malformed};
use crate::model::TopicId;
use crate::store::{EntryKind, Envelope, Snapshot};
use crate::wire::audit::AuditRecord;
use imbl::OrdMap;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub(in crate::broker) const AUDIT: EntryKind = EntryKind { number: 28, version: 1 };
/// Of their JSON. Every checkpoint holds them all.
const TRAIL_BYTES: usize = 2 << 20;

/// Whom a record counts against. Anyone can cause refusals, so they all count as one author's.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Author {
    User(Option<String>),
    Refusals,
}

#[derive(Default)]
struct Share {
    bytes: usize,
    /// The number and the size of each record, oldest first.
    records: VecDeque<(u64, usize)>,
}

/// When it is full, the author with the most bytes loses its oldest record. So nobody can push out
/// the few records of another.
#[derive(Default)]
pub(in crate::broker) struct Trail {
    /// By a number that rises. A checkpoint shares the map.
    records: OrdMap<u64, Arc<AuditRecord>>,
    next_number: u64,
    shares: BTreeMap<Author, Share>,
    bytes: usize,
}

impl Trail {
    pub const KIND: KindInfo = KindInfo {
        kind: AUDIT,
        name: "audit",
        describe: |payload| {
            let record: AuditRecord = serde_json::from_slice(payload).ok()?;
            Some(serde_json::json!({ "record": record }))
        },
    };

    pub fn apply(&mut self, payload: &[u8]) -> Result<(), Malformed> {
        let record: AuditRecord = serde_json::from_slice(payload).map_err(|_| Malformed)?;
        let author = match record.outcome == REFUSED {
            true => Author::Refusals,
            false => Author::User(record.user.clone()),
        };
        let share = self.shares.entry(author).or_default();
        share.records.push_back((self.next_number, payload.len()));
        share.bytes += payload.len();
        self.records.insert(self.next_number, record.into());
        self.next_number += 1;
        self.bytes += payload.len();
        while self.bytes > TRAIL_BYTES && self.drop_one().is_some() {}
        Ok(())
    }

    fn drop_one(&mut self) -> Option<()> {
        let (author, share) = self.shares.iter_mut().max_by_key(|(_, share)| share.bytes)?;
        let (number, bytes) = share.records.pop_front()?;
        share.bytes -= bytes;
        self.bytes -= bytes;
        self.records.remove(&number);
        if share.records.is_empty() {
            let author = author.clone();
            self.shares.remove(&author);
        }
        Some(())
    }

    pub fn records(&self) -> Vec<Arc<AuditRecord>> {
        self.records.values().cloned().collect()
    }

    pub fn snapshot(&self) -> Snapshot {
        let records = self.records.clone();
        Box::new(move |out| {
            records.values().try_for_each(|record| {
                let payload = serde_json::to_vec(record).expect("all keys are strings");
                out.put(Envelope::new(AUDIT, TopicId::EVERY_SHARD), &payload)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_user_pushes_out_only_its_own_oldest_records() {
        let mut trail = Trail::default();
        for at in 0..1000 {
            let user = Some(if at == 0 { "quiet" } else { "busy" }.into());
            let record = AuditRecord { at, user, detail: "x".repeat(4000), ..Default::default() };
            trail.apply(&serde_json::to_vec(&record).unwrap()).unwrap();
        }

        let times: Vec<_> = trail.records().iter().map(|record| record.at).collect();
        assert!((500..TRAIL_BYTES / 4000).contains(&times.len()));
        assert_eq!(times[0], 0);
        assert!(times[1..].iter().copied().eq(1001 - times.len() as i64..1000));
    }
}
