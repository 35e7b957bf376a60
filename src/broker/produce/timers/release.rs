//! Moves timers into their queues as they fall due.
//!
//! A timer's record is read a little ahead of its time, so that the disk adds no lateness. Reads
//! go one at a time and in order, which keeps equal times in order. Each stage has a bound, so a
//! million timers that fall due at once leave room for other sends.
//!
//! Nothing here is logged: a timer waits until its release or its recall is applied.

use super::Timer;
use crate::broker::{BrokerError, BrokerResult, NewEntry, Shard};
use crate::model::{LogPosition, TopicId, UnixMillis};
use crate::store::{Entry, EntryKind, Envelope, Origin, Refusal};
use bytes::Bytes;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const READ_AHEAD_MILLIS: i64 = 100;
const READ: Load = Load { timers: 256, bytes: 256 << 10 };
const LOADED: Load = Load { timers: 4096, bytes: 2 << 20 };
const APPENDED_PER_TICK: Load = Load { timers: 128, bytes: 128 << 10 };
/// A plain send may queue behind this much from each shard.
const APPENDING: Load = Load { timers: 1024, bytes: 512 << 10 };
/// The wall clock may jump forward at any moment.
const LONGEST_SLEEP_MILLIS: i64 = 1_000;
const PAUSE_AFTER_FAILED_READ: Duration = Duration::from_millis(20);
/// After this many, the timers behind the one that fails go first.
const FAILED_READS: u32 = 50;
const RETRY_SKIPPED_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
struct Load {
    timers: usize,
    bytes: usize,
}

impl Load {
    fn is_below(self, limit: Self) -> bool {
        self.timers < limit.timers && self.bytes < limit.bytes
    }

    fn add(&mut self, bytes: usize) {
        (self.timers, self.bytes) = (self.timers + 1, self.bytes + bytes);
    }

    fn subtract(&mut self, bytes: usize) {
        (self.timers, self.bytes) = (self.timers - 1, self.bytes - bytes);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Reading,
    Loaded,
    /// Its release or its recall is on the way to the log.
    Settling,
}

#[derive(Default)]
pub(super) struct Releases {
    /// By topic: every timer before this one is taken or skipped.
    heads: BTreeMap<TopicId, Timer>,
    heads_by_time: BTreeSet<(Timer, TopicId)>,
    taken: BTreeMap<LogPosition, Stage>,
    is_reading: bool,
    failed_reads: u32,
    paused_until: Duration,
    loaded: BTreeMap<Timer, (TopicId, Bytes)>,
    loaded_load: Load,
    appending: Load,
    topics_with_skipped: BTreeSet<TopicId>,
    retry_skipped_at: Option<Duration>,
}

impl Releases {
    /// Makes sure that the topic's timers from this one on get their turn.
    pub(super) fn look_at(&mut self, topic: TopicId, timer: Timer) {
        if self.heads.get(&topic).is_none_or(|&head| timer < head) {
            self.set_head(topic, Some(timer));
        }
    }

    fn set_head(&mut self, topic: TopicId, head: Option<Timer>) {
        if let Some(old) = self.heads.remove(&topic) {
            self.heads_by_time.remove(&(old, topic));
        }
        if let Some(head) = head {
            self.heads.insert(topic, head);
            self.heads_by_time.insert((head, topic));
        }
    }

    /// Its timers that are taken already end as refused appends.
    pub(super) fn remove_topic(&mut self, topic: TopicId) {
        self.set_head(topic, None);
        self.topics_with_skipped.remove(&topic);
    }

    fn unload(&mut self, timer: Timer) -> Option<(TopicId, Bytes)> {
        self.loaded.remove(&timer).inspect(|loaded| self.loaded_load.subtract(loaded.1.len()))
    }

    /// Claims the timer for one release or recall. Returns false if another has.
    pub(super) fn begin_settling(&mut self, timer: Timer) -> bool {
        self.unload(timer);
        self.taken.insert(timer.position, Stage::Settling) != Some(Stage::Settling)
    }

    pub(super) fn let_go(&mut self, timer: Timer) {
        self.taken.remove(&timer.position);
    }

    pub(super) fn give_back(&mut self, topic: TopicId, timer: Timer) {
        self.let_go(timer);
        self.look_at(topic, timer);
    }

    /// Of the timers whose release has not begun.
    pub(super) fn first_due(&self) -> Option<UnixMillis> {
        let heads = self.heads_by_time.first().map(|head| &head.0);
        heads.into_iter().chain(self.loaded.keys().next()).map(|timer| timer.due).min()
    }

    /// The due time of the next timer to read, if there is room to.
    fn next_to_read(&self) -> Option<UnixMillis> {
        let has_room = !self.is_reading && self.loaded_load.is_below(LOADED);
        self.heads_by_time.first().filter(|_| has_room).map(|head| head.0.due)
    }

    fn next_to_append(&self) -> Option<Timer> {
        self.loaded.keys().next().copied().filter(|_| self.appending.is_below(APPENDING))
    }
}

impl Shard {
    /// A full disk holds releases back, since the reserve is for acks and administration. They
    /// are not sent to be refused: a later one might then pass an earlier one.
    fn may_release(&self) -> bool {
        !self.is_stopping && !self.store.is_disk_full()
    }

    pub(super) fn next_release_deadline(&self) -> Option<Duration> {
        let releases = &self.timers.releases;
        let uptime_at = |wall: UnixMillis| {
            let wait = wall.saturating_sub(self.now.wall).clamp(0, LONGEST_SLEEP_MILLIS);
            self.now.uptime + Duration::from_millis(wait.unsigned_abs())
        };
        // At half the distance, so that one read takes all that falls due in the other half.
        let read = releases.next_to_read().map(|due| {
            uptime_at(due.saturating_sub(READ_AHEAD_MILLIS / 2)).max(releases.paused_until)
        });
        let append = releases.next_to_append().map(|timer| uptime_at(timer.due));
        let deadlines = [read, append, releases.retry_skipped_at];
        deadlines.into_iter().flatten().min().filter(|_| self.may_release())
    }

    pub(super) fn release_timers(&mut self) {
        if !self.may_release() {
            return;
        }
        let (releases, now) = (&mut self.timers.releases, self.now);
        if releases.retry_skipped_at.take_if(|at| *at <= now.uptime).is_some() {
            for topic in std::mem::take(&mut releases.topics_with_skipped) {
                releases.look_at(topic, Timer::MIN);
            }
        }
        // After the clock has gone back, these would keep earlier timers from being read.
        let horizon = now.wall.saturating_add(READ_AHEAD_MILLIS);
        while let Some(&last) = releases.loaded.keys().next_back().filter(|last| last.due > horizon)
            && let Some((topic, _)) = releases.unload(last)
        {
            releases.give_back(topic, last);
        }
        let is_near = |due| due <= now.wall.saturating_add(READ_AHEAD_MILLIS / 2);
        if releases.paused_until <= now.uptime && releases.next_to_read().is_some_and(is_near) {
            self.read_timers(horizon);
        }
        self.append_due_timers();
    }

    fn take_timers(&mut self, horizon: UnixMillis) -> Vec<(TopicId, Timer)> {
        let (waiting, releases) = (&self.timers.waiting, &mut self.timers.releases);
        let mut batch = Vec::new();
        for _ in 0..READ.timers {
            let head = releases.heads_by_time.first().filter(|head| head.0.due <= horizon);
            let Some(&(head, topic)) = head.filter(|_| batch.len() < READ.timers) else { break };
            let mut new_head = None;
            for timer in waiting.from(topic, head) {
                if releases.taken.contains_key(&timer.position) {
                    continue;
                }
                if timer.due > horizon || batch.len() == READ.timers {
                    new_head = Some(timer);
                    break;
                }
                releases.taken.insert(timer.position, Stage::Reading);
                batch.push((topic, timer));
            }
            releases.set_head(topic, new_head);
        }
        // A read may be cut short, and then the most urgent should be in it.
        batch.sort_unstable_by_key(|taken| taken.1);
        batch
    }

    fn read_timers(&mut self, horizon: UnixMillis) {
        let batch = self.take_timers(horizon);
        let positions = batch.iter().map(|taken| taken.1.position).collect();
        self.timers.releases.is_reading = true;
        self.read(self.store.entries_at(positions, READ.bytes), |shard, entries| {
            shard.timers.releases.is_reading = false;
            shard.load_timers(batch, entries);
        });
    }

    fn load_timers(
        &mut self,
        batch: Vec<(TopicId, Timer)>,
        entries: BrokerResult<Vec<Option<Bytes>>>,
    ) {
        let releases = &mut self.timers.releases;
        let has_failed = entries.is_err();
        let entries = match entries {
            Ok(entries) => entries,
            Err(BrokerError::ReadFailed(_)) if releases.failed_reads >= FAILED_READS => vec![None],
            // After `Expired`, the next view has the parked file.
            Err(_) => Vec::new(),
        };
        if entries.is_empty() && !batch.is_empty() {
            releases.failed_reads = releases.failed_reads.saturating_add(1);
            releases.paused_until = self.now.uptime + PAUSE_AFTER_FAILED_READ;
        } else if has_failed {
            // The count stays, so a run of unreadable timers is waited for only once. And the next
            // try must not begin before this one has got past them.
            releases.retry_skipped_at = Some(self.now.uptime + RETRY_SKIPPED_AFTER);
        } else {
            releases.failed_reads = 0;
        }
        let mut entries = entries.into_iter();
        for (topic, timer) in batch {
            let (entry, releases) = (entries.next(), &mut self.timers.releases);
            if releases.taken.get(&timer.position) != Some(&Stage::Reading) {
                continue;
            }
            match entry {
                Some(Some(entry)) => {
                    releases.taken.insert(timer.position, Stage::Loaded);
                    releases.loaded_load.add(entry.len());
                    releases.loaded.insert(timer, (topic, entry));
                }
                Some(None) => self.skip_timer(topic, timer, "its record cannot be read"),
                None => releases.give_back(topic, timer),
            }
        }
    }

    /// Leaves a timer waiting, for a later try, without holding back the others.
    fn skip_timer(&mut self, topic: TopicId, timer: Timer, cause: &str) {
        let releases = &mut self.timers.releases;
        releases.let_go(timer);
        if let Some(known) = self.catalog.topic_by_id(topic)
            && releases.topics_with_skipped.insert(topic)
        {
            let (topic, position) = (&known.name, timer.position.0);
            tracing::error!(?topic, position, "a due timer goes on waiting: {cause}");
            releases.retry_skipped_at.get_or_insert(self.now.uptime + RETRY_SKIPPED_AFTER);
        }
    }

    fn append_due_timers(&mut self) {
        let mut appended = Load::default();
        while appended.is_below(APPENDED_PER_TICK)
            && let Some(timer) = self.timers.releases.next_to_append()
            && timer.due <= self.now.wall
            && let Some((topic, entry)) = self.timers.releases.unload(timer)
        {
            appended.add(entry.len());
            self.append_release(topic, timer, &entry);
        }
    }

    fn append_release(&mut self, topic: TopicId, timer: Timer, entry: &[u8]) {
        let Some(mut record) = Entry::first(entry).and_then(|entry| entry.record()) else {
            return self.skip_timer(topic, timer, "its record is malformed");
        };
        if let Some(topic) = self.catalog.topic_by_id(topic) {
            record.queue = topic.readable_queue(record.queue);
        }
        let bytes = entry.len();
        self.timers.releases.begin_settling(timer);
        self.timers.releases.appending.add(bytes);
        let envelope = Envelope { kind: EntryKind::MESSAGE, topic, settles: Some(timer.position) };
        // The send was accepted, so a topic that has since been closed to writes still takes it.
        let release = NewEntry::Record(envelope, record);
        self.append(Origin::Broker, None, &[release], move |shard, outcome| {
            shard.timers.releases.appending.subtract(bytes);
            match outcome {
                // Either way the timer is gone: a dispatch comes before the outcomes that follow.
                Ok(_) | Err(Refusal::NoTopic) => shard.timers.releases.let_go(timer),
                // The topic lost the queue while the release was on its way.
                Err(Refusal::NoQueue(_)) => shard.timers.releases.give_back(topic, timer),
                // Such as `TooLarge`, after a restart with smaller segments.
                Err(refusal) => shard.skip_timer(topic, timer, &refusal.to_string()),
            }
        });
    }
}
