//! What the clients have been told, and so what the broker must hold.

use super::waits::Wait;
use crate::harness::{Message, Stored};
use ringmq::broker::consume::pop::Receipt;
use ringmq::model::{LogPosition, QueueOffset, TopicId, UnixMillis};
use ringmq::wire::properties::{KEYS, TAGS};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

/// Tells apart the topics that have had one name. It is kept in a topic's `sys_flag`.
pub type Life = i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageStatus {
    /// Not answered: it may be stored, once.
    Open,
    /// A client has learnt its place, at this uptime.
    Stored(QueueOffset, LogPosition, Duration),
    /// Refused, or found absent after a crash. It must never appear.
    Absent,
}

pub struct Tracked {
    /// Its body starts with its number in the model.
    pub message: Message,
    pub life: Life,
    pub sent_at: UnixMillis,
    /// The number of the first message of its batch.
    pub batch: usize,
    pub status: MessageStatus,
    /// Of a timed or a transactional message, which gets its place later.
    pub wait: Option<Wait>,
    /// It has been sent again, to a topic that de-duplicates.
    pub is_repeated: bool,
    pub is_ack_asked: bool,
    /// When a consumer's ack was answered, and how many had been before.
    pub acked: Option<(Duration, u64)>,
}

/// A setting that one client at a time changes.
#[derive(Debug)]
pub struct Register<T> {
    /// Oldest first, each with the time of its ack.
    values: Vec<(Option<T>, Option<Duration>)>,
    is_busy: bool,
}

impl<T> Default for Register<T> {
    fn default() -> Self {
        Self { values: vec![(None, Some(Duration::ZERO))], is_busy: false }
    }
}

impl<T: Copy + Debug + PartialEq> Register<T> {
    /// Returns false, and does nothing, while another change is in flight.
    pub fn begin(&mut self, value: Option<T>) -> bool {
        let is_free = !std::mem::replace(&mut self.is_busy, true);
        self.values.extend(is_free.then_some((value, None)));
        is_free
    }

    pub fn acknowledge(&mut self, now: Duration) {
        self.values.last_mut().unwrap().1 = Some(now);
        self.is_busy = false;
    }

    pub fn refuse(&mut self) {
        self.values.pop();
        self.is_busy = false;
    }

    /// The change was not acknowledged, and may yet take effect.
    pub fn leave_open(&mut self) {
        self.is_busy = false;
    }

    fn doubt_after(&mut self, time: Duration) {
        self.values.iter_mut().for_each(|value| value.1 = value.1.filter(|&at| at <= time));
    }

    /// With nothing in flight, the value is the last acknowledged one or one that followed it.
    pub fn observe(&mut self, found: Option<T>, what: impl Debug) {
        let sure = self.values.iter().rposition(|value| value.1.is_some()).unwrap();
        let Some(at) = self.values[sure..].iter().rposition(|value| value.0 == found) else {
            panic!("{what:?} is {found:?}, but {:?} was acknowledged", self.values[sure].0);
        };
        self.values.truncate(sure + at + 1);
    }

    fn take_as_synced(&mut self) {
        self.values = vec![(self.values.last().unwrap().0, Some(Duration::ZERO))];
        self.is_busy = false;
    }
}

#[derive(Default)]
pub struct Model {
    pub messages: Vec<Tracked>,
    pub topics: BTreeMap<&'static str, Register<Life>>,
    pub last_life: Life,
    /// By topic, queue and group.
    pub offsets: BTreeMap<(Life, i64, &'static str), Register<QueueOffset>>,
    /// Set from a stop until the next audit: the uptime up to which acks survive a power cut.
    pub synced_until: Option<Duration>,
    /// Of the messages that have been popped, each with its number.
    pub receipts: Vec<(usize, TopicId, Receipt)>,
    pub acks: u64,
    /// The disk has been full or has erred in this life, so requests may be refused.
    pub is_disk_troubled: bool,
    /// Requests now go to a member of a set that does not know of its successor.
    pub is_leader_deposed: bool,
    pub has_limit: bool,
    /// The sum of the wall clock's steps.
    pub clock_error: i64,
    /// How often each kind of event has occurred.
    pub event_counts: BTreeMap<&'static str, u64>,
}

impl Model {
    pub fn count(&mut self, event: &'static str) {
        *self.event_counts.entry(event).or_default() += 1;
    }

    pub fn doubt_the_unsynced(&mut self) {
        let Some(time) = self.synced_until else { return };
        for tracked in &mut self.messages {
            if matches!(tracked.status, MessageStatus::Stored(.., at) if at > time) {
                tracked.status = MessageStatus::Open;
            }
            tracked.acked.take_if(|acked| acked.0 > time);
            tracked.wait.iter_mut().for_each(|wait| wait.doubt_after(time));
        }
        self.topics.values_mut().for_each(|register| register.doubt_after(time));
        self.offsets.values_mut().for_each(|register| register.doubt_after(time));
    }

    pub fn undelivered_timers(&self) -> BTreeSet<usize> {
        let is_undelivered = |&number: &usize| {
            let Tracked { status, wait, .. } = &self.messages[number];
            *status == MessageStatus::Open && wait.as_ref().is_some_and(|wait| wait.due.is_some())
        };
        (0..self.messages.len()).filter(is_undelivered).collect()
    }

    /// Recovery syncs all that it keeps, so what the first audit finds is there for good. But the
    /// timers in `undelivered` may have been delivered since.
    pub fn take_as_synced(&mut self, undelivered: &BTreeSet<usize>) {
        for (number, tracked) in self.messages.iter_mut().enumerate() {
            tracked.status = match tracked.status {
                status if undelivered.contains(&number) => status,
                MessageStatus::Stored(offset, position, _) => {
                    MessageStatus::Stored(offset, position, Duration::ZERO)
                }
                MessageStatus::Open if tracked.wait.is_some() => MessageStatus::Open,
                MessageStatus::Open | MessageStatus::Absent => MessageStatus::Absent,
            };
            tracked.acked.iter_mut().for_each(|acked| acked.0 = Duration::ZERO);
            tracked.wait.iter_mut().for_each(Wait::take_as_synced);
        }
        self.topics.values_mut().for_each(Register::take_as_synced);
        self.offsets.values_mut().for_each(Register::take_as_synced);
    }

    pub fn place(&mut self, number: usize, offset: QueueOffset, at: LogPosition, now: Duration) {
        let status = &mut self.messages[number].status;
        match *status {
            MessageStatus::Open => *status = MessageStatus::Stored(offset, at, now),
            MessageStatus::Absent => {
                panic!("message {number} was refused or absent, and is at {offset}")
            }
            MessageStatus::Stored(known, known_at, _) => assert_eq!(
                (offset, at),
                (known, known_at),
                "message {number} was acknowledged in another place"
            ),
        }
    }

    /// Checks a record that a read of this topic has returned. Returns the message's number.
    pub fn observe(&mut self, stored: &Stored, life: Life, now: Duration) -> usize {
        let number: usize = stored.text().split(':').next().unwrap().parse().unwrap();
        let (record, tracked) = (stored.record(), &self.messages[number]);
        let sent = &tracked.message;
        assert_eq!((tracked.life, sent.queue), (life, record.queue.0.into()));
        assert!(record.body == sent.body && record.topic == sent.topic, "{stored:?} has changed");
        for name in [TAGS, KEYS] {
            assert_eq!(
                record.property(name),
                ringmq::wire::properties::get(&sent.properties, name)
            );
        }
        tracked.wait.iter().for_each(|wait| wait.check_delivery(stored));
        self.place(number, stored.offset(), stored.position(), now);
        number
    }
}
