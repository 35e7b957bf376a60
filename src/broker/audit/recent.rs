//! Keeps a client that repeats itself from filling the audit trail and the log.

use super::record::REFUSED;
use crate::wire::audit::AuditRecord;
use std::collections::BTreeSet;
use std::time::Duration;

const WINDOW: Duration = Duration::from_secs(60);
const REFUSALS_PER_WINDOW: usize = 100;

/// What one core has recorded in this minute.
#[derive(Default)]
pub(in crate::broker) struct RecentRecords {
    since: Duration,
    seen: BTreeSet<[Option<String>; 4]>,
    refusals_left_out: u64,
}

impl RecentRecords {
    /// Whether the record is to be made. A refusal then says how many were left out before it.
    pub fn admit(&mut self, record: &mut AuditRecord, now: Duration) -> bool {
        if now >= self.since + WINDOW {
            (self.since, self.seen) = (now, BTreeSet::new());
        }
        let AuditRecord { user, from, subject, cause, .. } = record.clone();
        let key = [user, Some(from), Some(subject), cause];
        let (is_refusal, is_full) =
            (record.outcome == REFUSED, self.seen.len() >= REFUSALS_PER_WINDOW);
        if self.seen.contains(&key) || (is_full && is_refusal) {
            self.refusals_left_out += u64::from(is_refusal);
            return false;
        }
        if !is_full {
            self.seen.insert(key);
        }
        if is_refusal && self.refusals_left_out > 0 {
            let count = std::mem::take(&mut self.refusals_left_out);
            record.detail = format!("{count} earlier refusals have no record of their own");
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_refusals_is_counted_and_crowds_out_no_change() {
        let mut recent = RecentRecords::default();
        let from = |host: usize, outcome: &str| AuditRecord {
            from: host.to_string(),
            outcome: outcome.into(),
            ..AuditRecord::default()
        };
        let mut admits = |mut record| recent.admit(&mut record, Duration::ZERO);
        assert_eq!((0..150).filter(|&host| admits(from(host, REFUSED))).count(), 100);
        assert!(!admits(from(0, REFUSED)));
        assert!(admits(from(200, "done")));

        let mut later = from(0, REFUSED);
        assert!(recent.admit(&mut later, WINDOW));
        assert!(later.detail.starts_with("51 earlier"));
    }
}
