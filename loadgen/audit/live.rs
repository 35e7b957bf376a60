//! Follows each message from its send to its delivery, and then forgets it.
//!
//! So memory follows the consumers' lag, not the length of the run.
//!
//! A broker may store sends that are in flight together in any order, even those of one
//! connection. What it does promise, and what counts as reordered when it is broken:
//!
//! - a message sent after another's acknowledgement gets a higher offset in their queue;
//! - a message is delivered at the offset that was acknowledged;
//! - a queue's messages are delivered in the order of their offsets;
//! - the messages of one ordering key are delivered in the order of their sends.

use std::collections::VecDeque;
use std::ops::{Add, Range};

use rustc_hash::FxHashMap;

use super::{Delivery, Ledger};
use crate::measure::Nanos;
use crate::outcome::Findings;
use crate::settings::Mode;

/// A message that this many later ones have overtaken is probably lost, and is set aside so that
/// it does not keep those in memory.
const STRAGGLER_DISTANCE: u64 = 1 << 18;
/// The offset of a message that the broker acknowledged without saying where it is stored.
pub const NO_OFFSET: u64 = u64::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Guarantees {
    /// Someone consumes, so an acknowledged message must arrive.
    pub delivery: bool,
    /// An acknowledgement names the offset at which the message will be read.
    pub offsets: bool,
    /// Messages come from the queue that they were sent to, in its order.
    pub queue_order: bool,
    /// The number of ordering keys in each queue, or 0.
    pub keys: usize,
}

impl Guarantees {
    pub fn of(mode: Mode, has_consumers: bool, keys: usize) -> Self {
        Self {
            delivery: has_consumers,
            offsets: matches!(mode, Mode::Normal | Mode::Fifo),
            queue_order: mode != Mode::Pop,
            keys: if mode == Mode::Fifo { keys } else { 0 },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SendStatus {
    InFlight,
    Stored,
    /// The broker refused it, or its transaction was rolled back.
    Discarded,
    /// The send timed out or its connection broke, so the message may arrive but need not.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// The time from which the message's latency is measured.
    pub since: Nanos,
    /// False during the warm-up.
    pub is_measured: bool,
}

/// Where a message was sent. Each field is an index into one of this thread's lists.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendTarget {
    pub queue: u32,
    pub key: u32,
    pub connection: u32,
}

/// Counts of messages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub in_flight: u64,
    /// Acknowledged and not yet delivered. At the end of a run, they are lost.
    pub awaited: u64,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { in_flight: self.in_flight + other.in_flight, awaited: self.awaited + other.awaited }
    }
}

#[derive(Clone, Copy)]
struct Entry {
    since: Nanos,
    sent_at: Nanos,
    /// One past the highest offset that its queue had acknowledged when it was sent.
    lowest_offset: u64,
    /// The offset from its acknowledgement or its delivery, whichever came first.
    offset: u64,
    target: SendTarget,
    send_status: SendStatus,
    is_delivered: bool,
    is_measured: bool,
}

#[derive(Clone, Copy, Default)]
struct QueueEnds {
    acked: u64,
    delivered: u64,
}

pub struct LiveAudit {
    guarantees: Guarantees,
    /// Every message from the sequence number `first` on.
    entries: VecDeque<Entry>,
    first: u64,
    /// Earlier messages that may still arrive.
    stragglers: FxHashMap<u64, Entry>,
    queues: Vec<QueueEnds>,
    last_of_key: Vec<u64>,
    /// No message before this one is in flight.
    first_in_flight: u64,
    newest_delivered: u64,
    load: Load,
    /// The same counts for each connection on which messages were sent.
    loads: Vec<Load>,
    findings: Findings,
    /// Kept only if the log is to be read back after the run.
    pub ledger: Option<Ledger>,
}

impl LiveAudit {
    pub fn new(guarantees: Guarantees) -> Self {
        Self {
            guarantees,
            entries: VecDeque::new(),
            first: 0,
            stragglers: FxHashMap::default(),
            queues: Vec::new(),
            last_of_key: Vec::new(),
            first_in_flight: 0,
            newest_delivered: 0,
            load: Load::default(),
            loads: Vec::new(),
            findings: Findings::default(),
            ledger: None,
        }
    }

    /// Makes room for this many queues and connections in all.
    pub fn grow(&mut self, queues: usize, connections: usize) {
        self.queues.resize(queues, QueueEnds::default());
        self.last_of_key.resize(queues * self.guarantees.keys, 0);
        self.loads.resize(connections, Load::default());
    }

    /// Returns the message's sequence number. They count up from 0.
    pub fn send(&mut self, target: SendTarget, timing: Timing, now: Nanos) -> u64 {
        self.entries.push_back(Entry {
            since: timing.since,
            sent_at: now,
            lowest_offset: self.queues[target.queue as usize].acked,
            offset: 0,
            target,
            send_status: SendStatus::InFlight,
            is_delivered: false,
            is_measured: timing.is_measured,
        });
        if let Some(ledger) = &mut self.ledger {
            ledger.note_send(target.queue);
        }
        self.load.in_flight += 1;
        self.loads[target.connection as usize].in_flight += 1;
        self.next_sequence() - 1
    }

    pub fn next_sequence(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    /// Records the result of a send; `offset` is used only if the message was stored. Returns
    /// `None` if the send already has a result.
    pub fn answer(
        &mut self,
        sequence: u64,
        send_status: SendStatus,
        offset: u64,
    ) -> Option<Timing> {
        let entry = self.entries.get_mut(sequence.checked_sub(self.first)? as usize)?;
        if entry.send_status != SendStatus::InFlight {
            return None;
        }
        entry.send_status = send_status;
        if let Some(ledger) = &mut self.ledger {
            ledger.note_answer(sequence, send_status, offset);
        }
        let of_connection = &mut self.loads[entry.target.connection as usize];
        self.load.in_flight -= 1;
        of_connection.in_flight -= 1;
        if send_status == SendStatus::Stored {
            if self.guarantees.offsets && offset != NO_OFFSET {
                let has_moved = entry.is_delivered && entry.offset != offset;
                self.findings.reordered += u64::from(has_moved || offset < entry.lowest_offset);
                let ends = &mut self.queues[entry.target.queue as usize];
                ends.acked = ends.acked.max(offset.saturating_add(1));
            }
            entry.offset = offset;
            let awaited = u64::from(self.guarantees.delivery && !entry.is_delivered);
            self.load.awaited += awaited;
            of_connection.awaited += awaited;
        }
        Some(Timing { since: entry.since, is_measured: entry.is_measured })
    }

    /// Makes the latency of a message's delivery count from `now`.
    pub fn restart_clock(&mut self, sequence: u64, now: Nanos) {
        if let Some(entry) = self.entries.get_mut(sequence.wrapping_sub(self.first) as usize) {
            entry.since = now;
        }
    }

    /// Returns the message's timing if this is its first delivery and it is not corrupt.
    pub fn deliver(&mut self, delivery: Delivery) -> Option<Timing> {
        if let Some(ledger) = &mut self.ledger {
            ledger.note_delivery(delivery);
        }
        let sequence = delivery.stamp.sequence;
        let was_sent = sequence < self.next_sequence();
        let mut straggler;
        let entry = match sequence.checked_sub(self.first) {
            Some(index) => self.entries.get_mut(index as usize),
            None => {
                straggler = self.stragglers.remove(&sequence);
                straggler.as_mut()
            }
        };
        let Some(entry) = entry.filter(|entry| !entry.is_delivered) else {
            match delivery.is_intact && was_sent {
                true => self.findings.duplicated += 1,
                false => self.findings.corrupt += 1,
            }
            return None;
        };
        entry.is_delivered = true;
        let is_stored = entry.send_status == SendStatus::Stored;
        self.load.awaited -= u64::from(is_stored);
        self.loads[entry.target.connection as usize].awaited -= u64::from(is_stored);
        self.newest_delivered = self.newest_delivered.max(sequence);

        let has_offset = is_stored && entry.offset != NO_OFFSET;
        let mut is_reordered =
            self.guarantees.offsets && has_offset && entry.offset != delivery.offset;
        entry.offset = delivery.offset;
        let is_misplaced =
            self.guarantees.queue_order && entry.target.queue as usize != delivery.queue;
        if !delivery.is_intact || is_misplaced {
            self.findings.corrupt += 1;
            return None;
        }
        if self.guarantees.queue_order {
            let ends = &mut self.queues[delivery.queue];
            is_reordered |= delivery.offset < ends.delivered;
            ends.delivered = ends.delivered.max(delivery.offset.saturating_add(1));
        }
        // A key's next send does not wait for one that timed out, so that one may come late.
        if self.guarantees.keys > 0 && entry.send_status != SendStatus::Unknown {
            let last = &mut self.last_of_key[entry.target.key as usize];
            is_reordered |= sequence < *last;
            *last = sequence.max(*last);
        }
        self.findings.reordered += u64::from(is_reordered);
        Some(Timing { since: entry.since, is_measured: entry.is_measured })
    }

    /// Drops the oldest messages, up to the first one that still awaits a response or a delivery.
    pub fn forget_settled(&mut self) {
        while let Some(entry) = self.entries.front() {
            let may_arrive = self.guarantees.delivery && !entry.is_delivered;
            let is_overtaken = self.first + STRAGGLER_DISTANCE < self.newest_delivered;
            match entry.send_status {
                SendStatus::InFlight => break,
                SendStatus::Stored if may_arrive && !is_overtaken => break,
                SendStatus::Stored | SendStatus::Unknown if may_arrive => {
                    self.stragglers.insert(self.first, *entry);
                }
                _ => {}
            }
            self.entries.pop_front();
            self.first += 1;
        }
    }

    pub fn is_in_flight(&self, sequence: u64) -> bool {
        let entry = self.entries.get(sequence.wrapping_sub(self.first) as usize);
        entry.is_some_and(|entry| entry.send_status == SendStatus::InFlight)
    }

    /// The oldest message in flight, and when it was sent.
    pub fn oldest_in_flight(&mut self) -> Option<(u64, Nanos)> {
        self.first_in_flight = self.first_in_flight.max(self.first);
        loop {
            let entry = self.entries.get((self.first_in_flight - self.first) as usize)?;
            if entry.send_status == SendStatus::InFlight {
                return Some((self.first_in_flight, entry.sent_at));
            }
            self.first_in_flight += 1;
        }
    }

    /// The messages in flight on a connection.
    pub fn in_flight_on(&self, connection: usize) -> Vec<u64> {
        let is_wanted = |it: &Entry| {
            it.send_status == SendStatus::InFlight && it.target.connection as usize == connection
        };
        let entries = (self.first..).zip(&self.entries);
        entries.filter(|(_, entry)| is_wanted(entry)).map(|(sequence, _)| sequence).collect()
    }

    /// Returns `None` once `forget_settled` has dropped the message.
    pub fn queue_of(&self, sequence: u64) -> Option<usize> {
        let entry = self.entries.get(sequence.wrapping_sub(self.first) as usize);
        Some(entry.or_else(|| self.stragglers.get(&sequence))?.target.queue as usize)
    }

    pub fn load(&self) -> Load {
        self.load
    }

    pub fn load_on(&self, connections: Range<usize>) -> Load {
        self.loads[connections].iter().copied().fold(Load::default(), Load::add)
    }

    pub fn take_findings(&mut self) -> Findings {
        std::mem::take(&mut self.findings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::payload::Stamp;

    const TIMING: Timing = Timing { since: 5, is_measured: true };

    fn audit(mode: Mode, sends: u32) -> LiveAudit {
        let mut audit = LiveAudit::new(Guarantees::of(mode, true, 2));
        audit.grow(2, 2);
        let target = |send: u32| SendTarget { queue: 0, key: send % 2, connection: send % 2 };
        (0..sends).for_each(|send| _ = audit.send(target(send), TIMING, 9));
        audit
    }

    fn at(sequence: u64, offset: u64) -> Delivery {
        Delivery { stamp: Stamp { sender: 1, sequence }, queue: 0, offset, is_intact: true }
    }

    fn only_reordered(reordered: u64) -> Findings {
        Findings { reordered, ..Findings::default() }
    }

    #[test]
    fn sends_in_flight_together_may_be_stored_in_either_order() {
        let mut audit = audit(Mode::Normal, 2);
        audit.answer(1, SendStatus::Stored, 0);
        assert_eq!(audit.deliver(at(1, 0)), Some(TIMING));
        assert_eq!(audit.deliver(at(0, 1)), Some(TIMING));
        audit.answer(0, SendStatus::Stored, 1);

        assert_eq!((audit.load().awaited, audit.take_findings()), (0, Findings::default()));
    }

    #[test]
    fn a_send_stored_before_one_that_was_already_acknowledged_is_reordered() {
        let mut audit = audit(Mode::Normal, 1);
        audit.answer(0, SendStatus::Stored, 7);
        let later = audit.send(SendTarget::default(), TIMING, 9);
        audit.answer(later, SendStatus::Stored, 6);

        assert_eq!(audit.take_findings(), only_reordered(1));
    }

    #[test]
    fn a_delivery_at_another_offset_is_reordered_whether_before_or_after_the_ack() {
        let mut audit = audit(Mode::Normal, 2);
        audit.answer(1, SendStatus::Stored, 1);
        audit.deliver(at(1, 0));
        audit.deliver(at(0, 1));
        audit.answer(0, SendStatus::Stored, 0);

        assert_eq!(audit.take_findings(), only_reordered(2));
    }

    #[test]
    fn falling_offsets_are_reordered_for_a_pull_but_not_for_a_pop() {
        for (mode, reordered) in [(Mode::Normal, 1), (Mode::Timer, 1), (Mode::Pop, 0)] {
            let mut audit = audit(mode, 2);
            audit.deliver(at(1, 1));
            audit.deliver(at(0, 0));
            assert_eq!(audit.take_findings(), only_reordered(reordered), "{mode}");
        }
    }

    #[test]
    fn only_messages_of_one_key_must_keep_their_order() {
        let mut audit = audit(Mode::Fifo, 3);
        audit.deliver(at(2, 0));
        audit.deliver(at(1, 1));
        assert_eq!(audit.take_findings(), only_reordered(0));
        audit.deliver(at(0, 2));
        assert_eq!(audit.take_findings(), only_reordered(1));
    }

    #[test]
    fn a_message_from_another_queue_is_corrupt() {
        let mut audit = audit(Mode::Normal, 1);
        assert_eq!(audit.deliver(Delivery { queue: 1, ..at(0, 0) }), None);
        assert_eq!(audit.take_findings().corrupt, 1);
    }

    #[test]
    fn a_send_that_timed_out_may_arrive_once_and_is_not_missed() {
        let mut audit = audit(Mode::Normal, 2);
        audit.answer(0, SendStatus::Unknown, 0);
        audit.answer(1, SendStatus::Unknown, 0);
        audit.forget_settled();

        assert_eq!(audit.answer(0, SendStatus::Stored, 0), None);
        assert_eq!(audit.deliver(at(0, 0)), Some(TIMING));
        assert_eq!(audit.deliver(at(0, 0)), None);
        assert_eq!((audit.load().awaited, audit.take_findings().duplicated), (0, 1));
    }

    #[test]
    fn a_message_acknowledged_with_no_offset_must_arrive_but_may_do_so_anywhere() {
        let mut audit = audit(Mode::Normal, 1);
        audit.answer(0, SendStatus::Stored, NO_OFFSET);
        assert_eq!(audit.load().awaited, 1);
        let later = audit.send(SendTarget::default(), TIMING, 9);
        audit.answer(later, SendStatus::Stored, 10_001);
        audit.deliver(at(0, 10_000));
        audit.deliver(at(later, 10_001));

        assert_eq!((audit.load().awaited, audit.take_findings()), (0, Findings::default()));
    }

    #[test]
    fn each_connection_has_its_own_load() {
        let mut audit = audit(Mode::Normal, 6);
        [0, 1]
            .into_iter()
            .for_each(|sequence| _ = audit.answer(sequence, SendStatus::Stored, sequence));
        audit.deliver(at(0, 0));

        assert_eq!(audit.in_flight_on(1), [3, 5]);
        assert_eq!(audit.load_on(0..1), Load { in_flight: 2, awaited: 0 });
        assert_eq!(audit.load_on(1..2), Load { in_flight: 2, awaited: 1 });
    }

    #[test]
    fn memory_does_not_grow_behind_a_lost_message() {
        let mut audit = audit(Mode::Normal, 0);
        for sequence in 0..STRAGGLER_DISTANCE + 10 {
            audit.send(SendTarget::default(), TIMING, 9);
            audit.answer(sequence, SendStatus::Stored, sequence);
            if sequence != 3 {
                audit.deliver(at(sequence, sequence));
            }
            audit.forget_settled();
        }

        assert_eq!((audit.entries.len(), audit.stragglers.len(), audit.load().awaited), (0, 1, 1));
    }
}
