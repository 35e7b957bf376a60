//! Remembers what was promised of every message, to compare it with the log after the run.
//!
//! The live audit forgets a message once it is delivered, so it cannot see that a later leader has
//! dropped it. This takes 16 bytes a message for the whole run.

use super::{Delivery, SendStatus};
use crate::outcome::Findings;

#[derive(Clone, Copy, PartialEq)]
enum Promise {
    /// It may be in the log, but need not be.
    None,
    /// It was acknowledged or delivered, so it must be at its offset.
    Stored,
    Refused,
}

#[derive(Clone, Copy)]
struct Entry {
    offset: u64,
    queue: u32,
    promise: Promise,
    is_found: bool,
}

/// One thread's messages, by sequence number.
#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    findings: Findings,
}

impl Ledger {
    pub fn note_send(&mut self, queue: u32) {
        self.entries.push(Entry { offset: 0, queue, promise: Promise::None, is_found: false });
    }

    pub fn note_answer(&mut self, sequence: u64, send_status: SendStatus, offset: u64) {
        let Some(entry) = self.entries.get_mut(sequence as usize) else { return };
        match send_status {
            SendStatus::Stored => (entry.promise, entry.offset) = (Promise::Stored, offset),
            SendStatus::Discarded => entry.promise = Promise::Refused,
            SendStatus::InFlight | SendStatus::Unknown => {}
        }
    }

    /// What a consumer has seen must stay, even if its producer never got an answer.
    pub fn note_delivery(&mut self, delivery: Delivery) {
        let entry = self.entries.get_mut(delivery.stamp.sequence as usize);
        if let Some(entry) = entry.filter(|it| it.promise == Promise::None && delivery.is_intact) {
            (entry.promise, entry.offset) = (Promise::Stored, delivery.offset);
        }
    }

    /// Checks a message that the log holds after the run.
    pub fn check(&mut self, found: Delivery) {
        let Some(entry) = self.entries.get_mut(found.stamp.sequence as usize) else {
            return self.note_unknown_record();
        };
        let was_found = std::mem::replace(&mut entry.is_found, true);
        let (findings, has_moved) = (&mut self.findings, entry.offset != found.offset);
        match entry.promise {
            _ if !found.is_intact || entry.queue as usize != found.queue => findings.corrupt += 1,
            // No send is ever repeated, so nothing explains a second copy.
            _ if was_found => findings.stored_twice += 1,
            Promise::Refused => findings.stored_though_refused += 1,
            Promise::Stored => findings.reordered += u64::from(has_moved),
            Promise::None => {}
        }
    }

    /// The log holds something that this thread did not send.
    pub fn note_unknown_record(&mut self) {
        self.findings.corrupt += 1;
    }

    /// Ends the check. `kept_from` is the first offset of each queue that retention must have kept.
    /// Returns the findings, and how many promised messages lay before that.
    pub fn finish(self, kept_from: &[u64]) -> (Findings, u64) {
        let (mut findings, mut expired) = (self.findings, 0);
        for entry in self.entries.iter().filter(|it| it.promise == Promise::Stored && !it.is_found)
        {
            match entry.offset < kept_from[entry.queue as usize] {
                true => expired += 1,
                false => findings.lost += 1,
            }
        }
        (findings, expired)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::payload::Stamp;

    fn at(sequence: u64, offset: u64) -> Delivery {
        Delivery { stamp: Stamp { sender: 1, sequence }, queue: 0, offset, is_intact: true }
    }

    /// Messages 0 and 1 are acknowledged at their own numbers, 2 is refused, and 3 is cut off.
    fn ledger() -> Ledger {
        use SendStatus::{Discarded, Stored, Unknown};
        let mut ledger = Ledger::default();
        for (sequence, send_status) in (0..).zip([Stored, Stored, Discarded, Unknown]) {
            ledger.note_send(0);
            ledger.note_answer(sequence, send_status, sequence);
        }
        ledger
    }

    fn findings(mut ledger: Ledger, log: &[u64]) -> Findings {
        (0..).zip(log).for_each(|(offset, &sequence)| ledger.check(at(sequence, offset)));
        ledger.finish(&[0]).0
    }

    #[test]
    fn a_send_of_unknown_fate_may_be_stored_once_or_not_at_all() {
        let clean = Findings::default();
        assert_eq!(findings(ledger(), &[0, 1]), clean);
        assert_eq!(findings(ledger(), &[0, 1, 3]), clean);
        assert_eq!(findings(ledger(), &[0, 1, 3, 3]), Findings { stored_twice: 1, ..clean });
    }

    #[test]
    fn each_broken_promise_fails_the_audit() {
        let clean = Findings::default();
        for (log, expected) in [
            (&[0][..], Findings { lost: 1, ..clean }),
            (&[1, 0], Findings { reordered: 2, ..clean }),
            (&[0, 1, 1], Findings { stored_twice: 1, ..clean }),
            (&[0, 1, 2], Findings { stored_though_refused: 1, ..clean }),
            (&[0, 1, 9], Findings { corrupt: 1, ..clean }),
        ] {
            assert_eq!(findings(ledger(), log), expected);
            assert!(!expected.passed());
        }
    }

    #[test]
    fn a_message_that_was_delivered_without_an_ack_must_stay() {
        let mut ledger = ledger();
        ledger.note_delivery(at(3, 2));
        assert_eq!(findings(ledger, &[0, 1]).lost, 1);
    }

    #[test]
    fn what_retention_has_deleted_is_counted_apart() {
        let (findings, expired) = ledger().finish(&[1]);
        assert_eq!((findings.lost, expired), (1, 1));
    }
}
