//! Audits the reading of a backlog, which another process may have written.
//!
//! There are no acknowledgements to compare with. Instead, every offset between a queue's start and
//! its end must hold one intact message that no other offset holds.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Delivery;
use crate::outcome::Findings;

pub struct BacklogAudit {
    unread: Vec<Range<u64>>,
    /// One bit for each message seen. The key is the sender, and the sequence number divided by 64.
    seen: FxHashMap<(u32, u64), u64>,
    findings: Findings,
}

impl BacklogAudit {
    pub fn new(unread: Vec<Range<u64>>) -> Self {
        Self { unread, seen: FxHashMap::default(), findings: Findings::default() }
    }

    /// Records that an offset was read, whatever it held. Returns false if it is past the backlog.
    pub fn reach(&mut self, queue: usize, offset: u64) -> bool {
        let unread = &mut self.unread[queue];
        if offset >= unread.end {
            return false;
        }
        match offset.checked_sub(unread.start) {
            Some(gap) => {
                (self.findings.lost, unread.start) = (self.findings.lost + gap, offset + 1)
            }
            None => self.findings.reordered += 1,
        }
        true
    }

    /// Returns whether the message is intact and has not been seen before.
    pub fn deliver(&mut self, delivery: Delivery) -> bool {
        if !delivery.is_intact {
            self.findings.corrupt += 1;
            return false;
        }
        let stamp = delivery.stamp;
        let word = self.seen.entry((stamp.sender, stamp.sequence / 64)).or_default();
        let bit = 1 << (stamp.sequence % 64);
        let is_new = *word & bit == 0;
        *word |= bit;
        self.findings.duplicated += u64::from(!is_new);
        is_new
    }

    pub fn unread(&self) -> u64 {
        self.unread.iter().map(|range| range.end.saturating_sub(range.start)).sum()
    }

    pub fn take_findings(&mut self) -> Findings {
        std::mem::take(&mut self.findings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::payload::Stamp;

    #[test]
    fn a_gap_is_lost_and_a_repeated_message_is_duplicated() {
        let mut audit = BacklogAudit::new(vec![10..20, 0..0]);
        for (offset, sequence) in [(10, 0), (13, 1), (14, 0)] {
            let stamp = Stamp { sender: 1, sequence };
            assert!(audit.reach(0, offset));
            audit.deliver(Delivery { stamp, queue: 0, offset, is_intact: true });
        }

        assert!(!audit.reach(0, 20));
        assert_eq!(audit.unread(), 5);
        assert_eq!(
            audit.take_findings(),
            Findings { lost: 2, duplicated: 1, ..Default::default() }
        );
    }
}
