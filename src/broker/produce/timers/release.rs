//! Moves timers into their queues as they fall due.
//!
//! A timer's record is read a little ahead of its time, so that the disk adds no lateness. Reads
//! go one at a time and in order, which keeps equal times in order. Each stage has a bound, so a
//! million timers that fall due at once leave room for other sends. At each stage the
//! topics take turns.
//!
//! Nothing here is logged: a timer waits until its release or its recall is applied.

use super::block::Timer;
use super::due::without_user;
use super::turns::Turns;
use crate::broker::{BrokerError, BrokerResult, Context, NewEntry};
use crate::model::{LogPosition, TopicId, UnixMillis};
use crate::store::{Entry, EntryKind, Envelope, Origin, Plan, Refusal, Room};
use bytes::Bytes;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const READ_AHEAD_MILLIS: i64 = 100;
const READ: Volume = Volume { timers: 256, bytes: 256 << 10 };
const LOADED: Volume = Volume { timers: 4096, bytes: 2 << 20 };
const APPENDED_PER_TICK: Volume = Volume { timers: 128, bytes: 128 << 10 };
/// A plain send may queue behind this much from each shard.
const APPENDING: Volume = Volume { timers: 1024, bytes: 512 << 10 };
/// One topic has at least this many timers in its turn.
const LEAST_PER_TURN: usize = 16;
/// The wall clock may jump forward at any moment.
const LONGEST_SLEEP_MILLIS: i64 = 1_000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);
/// After this many, the timers behind the one that fails go first.
const FAILED_READS: u32 = 50;
const RETRY_SKIPPED_AFTER: Duration = Duration::from_secs(60);
const RETRY_DOUBTED_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
struct Volume {
    timers: usize,
    bytes: usize,
}

impl Volume {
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
    to_read: Turns,
    taken: BTreeMap<LogPosition, Stage>,
    is_reading: bool,
    /// The topics that a read was cut short before, each with the number of that read.
    unreached: BTreeMap<TopicId, u64>,
    reads: u64,
    /// The timer at which the last read has failed.
    failed_at: Option<LogPosition>,
    failed_reads: u32,
    paused_until: Duration,
    /// No release is appended before this, because the log has refused one.
    refused_until: Duration,
    loaded: BTreeMap<(TopicId, Timer), Bytes>,
    /// By topic, its first loaded timer.
    to_append: Turns,
    /// No loaded timer is due later.
    loaded_until: UnixMillis,
    loaded_volume: Volume,
    appending: Volume,
    topics_with_skipped: BTreeSet<TopicId>,
    retry_skipped_at: Option<Duration>,
}

impl Releases {
    /// Makes sure that the topic's timers from this one on get their turn.
    pub(super) fn schedule_from(&mut self, topic: TopicId, timer: Timer) {
        if self.to_read.head(topic).is_none_or(|head| timer < head) {
            self.to_read.set_head(topic, Some(timer));
        }
    }

    /// Its timers that are taken already end as refused appends.
    pub(super) fn remove_topic(&mut self, topic: TopicId) {
        self.to_read.set_head(topic, None);
        self.topics_with_skipped.remove(&topic);
        self.unreached.remove(&topic);
    }

    fn load(&mut self, topic: TopicId, timer: Timer, entry: Bytes) {
        self.taken.insert(timer.position, Stage::Loaded);
        self.loaded_volume.add(entry.len());
        self.loaded_until = self.loaded_until.max(timer.due);
        self.loaded.insert((topic, timer), entry);
        if self.to_append.head(topic).is_none_or(|head| timer < head) {
            self.to_append.set_head(topic, Some(timer));
        }
    }

    fn unload(&mut self, topic: TopicId, timer: Timer) -> Option<Bytes> {
        let entry = self.loaded.remove(&(topic, timer))?;
        self.loaded_volume.subtract(entry.len());
        let first = self.loaded.range((topic, Timer::MIN)..=(topic, Timer::MAX)).next();
        self.to_append.set_head(topic, first.map(|(key, _)| key.1));
        Some(entry)
    }

    /// Claims the timer for one release or recall. Returns false if another has.
    pub(super) fn begin_settling(&mut self, topic: TopicId, timer: Timer) -> bool {
        self.unload(topic, timer);
        self.taken.insert(timer.position, Stage::Settling) != Some(Stage::Settling)
    }

    pub(super) fn is_settling(&self, timer: Timer) -> bool {
        self.taken.get(&timer.position) == Some(&Stage::Settling)
    }

    pub(super) fn forget(&mut self, timer: Timer) {
        self.taken.remove(&timer.position);
    }

    pub(super) fn give_back(&mut self, topic: TopicId, timer: Timer) {
        self.forget(timer);
        self.schedule_from(topic, timer);
    }

    /// Of the timers whose release has not begun.
    pub(super) fn first_due(&self) -> Option<UnixMillis> {
        self.to_read.first_due().into_iter().chain(self.to_append.first_due()).min()
    }

    /// The due time of the next timer to read, if there is room to.
    fn next_to_read(&self) -> Option<UnixMillis> {
        self.to_read.next_due().filter(|_| !self.is_reading && self.loaded_volume.is_below(LOADED))
    }

    fn next_to_append(&self) -> Option<UnixMillis> {
        self.to_append.next_due().filter(|_| self.appending.is_below(APPENDING))
    }
}

impl Releases {
    /// The last of the reserve is for acks and administration, so releases wait then. They
    /// are not sent to be refused: a later one might then pass an earlier one.
    fn may_release(&self, cx: &Context<'_>) -> bool {
        !cx.is_stopping && cx.store.room() < Room::NoReleases && !cx.store.is_log_full()
    }

    pub(super) fn may_append(&self, cx: &Context<'_>) -> bool {
        self.may_release(cx) && self.appending.is_below(APPENDING)
    }

    pub(super) fn next_deadline(&self, cx: &Context<'_>) -> Option<Duration> {
        let uptime_at = |wall: UnixMillis| {
            let wait = wall.saturating_sub(cx.now.wall).clamp(0, LONGEST_SLEEP_MILLIS);
            cx.now.uptime + Duration::from_millis(wait.unsigned_abs())
        };
        // At half the distance, so that one read takes all that falls due in the other half.
        let read = self
            .next_to_read()
            .map(|due| uptime_at(due.saturating_sub(READ_AHEAD_MILLIS / 2)).max(self.paused_until));
        let append = self.next_to_append().map(|due| uptime_at(due).max(self.refused_until));
        let deadlines = [read, append, self.retry_skipped_at];
        deadlines.into_iter().flatten().min().filter(|_| self.may_release(cx))
    }

    pub(super) fn release_due(&mut self, cx: &mut Context<'_>) {
        if !self.may_release(cx) {
            return;
        }
        let now = cx.now;
        if self.retry_skipped_at.take_if(|at| *at <= now.uptime).is_some() {
            for topic in std::mem::take(&mut self.topics_with_skipped) {
                self.schedule_from(topic, Timer::MIN);
            }
        }
        // After the clock has gone back, these would keep earlier timers from being read.
        let horizon = now.wall.saturating_add(READ_AHEAD_MILLIS);
        if self.loaded_until > horizon {
            self.loaded_until = horizon;
            let early = self.loaded.keys().filter(|key| key.1.due > horizon);
            for (topic, timer) in early.copied().collect::<Vec<_>>() {
                self.unload(topic, timer);
                self.give_back(topic, timer);
            }
        }
        let is_near = |due| due <= now.wall.saturating_add(READ_AHEAD_MILLIS / 2);
        if self.paused_until <= now.uptime && self.next_to_read().is_some_and(is_near) {
            self.read_timers(cx, horizon);
        }
        self.append_due_timers(cx);
    }

    fn take_timers(&mut self, cx: &Context<'_>, horizon: UnixMillis) -> Vec<(TopicId, Timer)> {
        let waiting = &cx.state.timers.waiting;
        let (doubted, mut batch) = (cx.store.clock().skipped_times(cx.now), Vec::new());
        let is_older_than_step = |timer: Timer| Some(timer.position) < cx.store.doubted_at();
        let mut passes_left = LOADED.timers;
        let topics = self.to_read.line_up(horizon);
        let per_turn = (READ.timers / topics.max(1)).max(LEAST_PER_TURN);
        for _ in 0..topics.min(READ.timers) {
            let has_room = batch.len() < READ.timers && passes_left > 0;
            let Some((topic, head)) = has_room.then(|| self.to_read.take_turn(horizon)).flatten()
            else {
                break;
            };
            let (start, end) = (batch.len(), READ.timers.min(batch.len() + per_turn));
            let mut new_head = None;
            for timer in waiting.from(topic, head) {
                if self.taken.contains_key(&timer.position) {
                    continue;
                }
                if let Some(times) = doubted.as_ref().filter(|times| times.contains(&timer.due)) {
                    // The clock may be wrong. Those that are due by either time go on as usual.
                    let later = Timer { due: times.end().saturating_add(1), ..Timer::MIN };
                    new_head = waiting.from(topic, later).next();
                    self.retry_doubted(cx, topic);
                    break;
                }
                if timer.due > horizon || batch.len() == end || passes_left == 0 {
                    new_head = Some(timer);
                    break;
                }
                // The doubted clock runs on, into the times of more timers that were set before.
                if doubted.as_ref().is_some_and(|it| timer.due > *it.end())
                    && is_older_than_step(timer)
                {
                    self.retry_doubted(cx, topic);
                    passes_left -= 1;
                    continue;
                }
                self.taken.insert(timer.position, Stage::Reading);
                batch.push((batch.len() - start, topic, timer));
            }
            self.to_read.set_head(topic, new_head);
        }
        // A read may be cut short. So each topic's first timer comes before any topic's second, the
        // topics that have been left out longest come first, and those with a backlog last.
        let left_out = |topic| self.unreached.get(&topic).copied().unwrap_or(u64::MAX);
        batch.sort_unstable_by_key(|&(rank, topic, timer)| (rank, left_out(topic), Reverse(timer)));
        batch.into_iter().map(|(_, topic, timer)| (topic, timer)).collect()
    }

    fn retry_doubted(&mut self, cx: &Context<'_>, topic: TopicId) {
        self.topics_with_skipped.insert(topic);
        let again = cx.now.uptime + RETRY_DOUBTED_AFTER;
        self.retry_skipped_at = Some(self.retry_skipped_at.map_or(again, |at| at.min(again)));
    }

    fn read_timers(&mut self, cx: &mut Context<'_>, horizon: UnixMillis) {
        let batch = self.take_timers(cx, horizon);
        let positions = batch.iter().map(|taken| taken.1.position).collect();
        let plan = match cx.store.entries_at(positions, READ.bytes) {
            // At once, or a later timer that is loaded already would be released first.
            Plan::Ready(entries) => return self.load_timers(cx, batch, Ok(entries)),
            plan => plan,
        };
        self.is_reading = true;
        cx.read(plan, |services, cx, entries| {
            services.timers.releases.is_reading = false;
            services.timers.releases.load_timers(cx, batch, entries);
        });
    }

    fn load_timers(
        &mut self,
        cx: &Context<'_>,
        batch: Vec<(TopicId, Timer)>,
        entries: BrokerResult<Vec<Option<Bytes>>>,
    ) {
        let has_failed = entries.is_err();
        let entries = match entries {
            Ok(entries) => entries,
            Err(BrokerError::ReadFailed(_)) if self.failed_reads >= FAILED_READS => vec![None],
            Err(_) => Vec::new(),
        };
        if let Some((_, first)) = batch.first().filter(|_| entries.is_empty()) {
            self.failed_at = Some(first.position);
            self.failed_reads = self.failed_reads.saturating_add(1);
            self.paused_until = cx.now.uptime + PAUSE_AFTER_FAILURE;
        } else if has_failed {
            // The count stays, so a run of unreadable timers is waited for only once. And the next
            // try must not begin before this one has got past them.
            self.retry_skipped_at = Some(cx.now.uptime + RETRY_SKIPPED_AFTER);
        } else if !self.is_failure_ahead(&batch[entries.len().min(batch.len())..]) {
            (self.failed_at, self.failed_reads) = (None, 0);
        }
        self.reads += 1;
        for (topic, _) in batch.iter().skip(entries.len()) {
            self.unreached.entry(*topic).or_insert(self.reads);
        }
        for (topic, _) in batch.iter().take(entries.len()) {
            self.unreached.remove(topic);
        }
        let mut entries = entries.into_iter();
        for (topic, timer) in batch {
            let entry = entries.next();
            if self.taken.get(&timer.position) != Some(&Stage::Reading) {
                continue;
            }
            match entry {
                Some(Some(entry)) => self.load(topic, timer, entry),
                Some(None) => self.skip_timer(cx, topic, timer, "its record cannot be read"),
                None => self.give_back(topic, timer),
            }
        }
    }

    /// Other topics' timers may be read well while one timer fails each time.
    fn is_failure_ahead(&self, unread: &[(TopicId, Timer)]) -> bool {
        unread.iter().any(|(_, timer)| Some(timer.position) == self.failed_at)
    }

    /// Leaves a timer waiting, for a later try, without holding back the others.
    fn skip_timer(&mut self, cx: &Context<'_>, topic: TopicId, timer: Timer, cause: &str) {
        self.forget(timer);
        if let Some(known) = cx.catalog.topic_by_id(topic)
            && self.topics_with_skipped.insert(topic)
        {
            let (topic, position) = (&known.name, timer.position.0);
            tracing::error!(?topic, position, "a due timer goes on waiting: {cause}");
            self.retry_skipped_at.get_or_insert(cx.now.uptime + RETRY_SKIPPED_AFTER);
        }
    }

    fn append_due_timers(&mut self, cx: &mut Context<'_>) {
        let mut appended = Volume::default();
        let (now, is_refused) = (cx.now.wall, self.refused_until > cx.now.uptime);
        let has_room = |releases: &Self, appended: Volume| {
            !is_refused
                && appended.is_below(APPENDED_PER_TICK)
                && releases.appending.is_below(APPENDING)
        };
        while has_room(self, appended)
            && self.to_append.line_up(now) > 0
            && let Some((topic, _)) = self.to_append.take_turn(now)
        {
            for _ in 0..LEAST_PER_TURN {
                let head = self.to_append.head(topic);
                let head = head.filter(|head| head.due <= now && has_room(self, appended));
                let Some((timer, entry)) = head.and_then(|it| Some((it, self.unload(topic, it)?)))
                else {
                    break;
                };
                appended.add(entry.len());
                self.append_release(cx, topic, timer, &entry);
            }
        }
    }

    pub(super) fn append_release(
        &mut self,
        cx: &mut Context<'_>,
        topic: TopicId,
        timer: Timer,
        entry: &Bytes,
    ) {
        let Some(mut record) = Entry::first(entry).and_then(|entry| entry.record()) else {
            return self.skip_timer(cx, topic, timer, "its record is malformed");
        };
        if let Some(topic) = cx.catalog.topic_by_id(topic) {
            record.queue = topic.readable_queue(record.queue);
        }
        let properties = without_user(record.properties);
        (record.half_position, record.properties) = (LogPosition(0), &properties);
        let (bytes, was_set_ahead) = (entry.len(), timer.due > cx.now.wall);
        self.begin_settling(topic, timer);
        self.appending.add(bytes);
        let envelope = Envelope { kind: EntryKind::MESSAGE, topic, settles: Some(timer.position) };
        // The send was accepted, so a topic that has since been closed to writes still takes it.
        let (release, kept) = (NewEntry::Record(envelope, record), entry.clone());
        cx.append(Origin::Broker, &[release], move |services, cx, outcome| {
            services.timers.releases.appending.subtract(bytes);
            if was_set_ahead && outcome.is_err() {
                services.timers.set_ahead.try_again(cx, timer.position);
            }
            match outcome {
                // Either way the timer is gone: a dispatch comes before the outcomes that follow.
                Ok(_) | Err(Refusal::NoTopic) => services.timers.releases.forget(timer),
                // The topic lost the queue while the release was on its way.
                Err(Refusal::NoQueue(_)) => services.timers.releases.give_back(topic, timer),
                // The view that says so is on its way, and holds back the next try. The timer
                // stays loaded, or the later ones that are would pass it.
                Err(Refusal::DiskFull) => {
                    services.timers.releases.refused_until = cx.now.uptime + PAUSE_AFTER_FAILURE;
                    services.timers.releases.load(topic, timer, kept)
                }
                // Such as `TooLarge`, after a restart with smaller segments.
                Err(refusal) => {
                    services.timers.releases.skip_timer(cx, topic, timer, &refusal.to_string())
                }
            }
        });
    }
}
