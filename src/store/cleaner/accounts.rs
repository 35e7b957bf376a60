//! Counts the live bytes of each sealed file, by topic. The counts come from the indexes, and are
//! made again after each start.
//!
//! What the cleaner knows of first offsets and of waiting entries may be out of date. Then it
//! counts too much, and never too little.

use crate::disk::BLOCK_BYTES;
use crate::model::{LogPosition, QueueId, QueueOffset, TopicId};
use crate::store::consume_queue::file::QueueFile;
use crate::store::consume_queue::memory::Run;
use crate::store::view::LogView;
use crate::store::{LogFile, Reader, StoreError, StoreResult, TopicRetention};
use fixedbitset::FixedBitSet;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

/// Each try may read a whole file.
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_secs(60);
pub(super) const PAUSE_AFTER_SHORTAGE: Duration = Duration::from_secs(1);
pub(super) const NO_END: QueueOffset = QueueOffset(u64::MAX);
/// The header pages and the last pages of a file's indexes.
const LEAST_FILE_BYTES: u64 = 7 * BLOCK_BYTES as u64;

/// Reads the indexes of one view.
pub(super) struct Source<'a> {
    pub reader: &'a mut Reader,
    pub view: &'a LogView,
    pub now: Duration,
}

impl Source<'_> {
    pub fn read<T>(
        &mut self,
        file: &LogFile,
        read: impl Fn(&mut QueueFile<'_>) -> StoreResult<T>,
    ) -> StoreResult<T> {
        self.reader.with_queue_file(self.view, file.id, read)
    }
}

pub(super) struct FileAccount {
    pub file: LogFile,
    /// With its indexes.
    pub disk_bytes: u64,
    /// Until it is counted, all of it is taken to be live.
    pub is_counted: bool,
    pub topics: Vec<TopicId>,
    pub message_bytes: u64,
    /// How many of its timers and half messages still wait.
    pub waits: usize,
    pub waiting_bytes: u64,
    pub has_ended_waits: bool,
    /// A limit of the store has taken unfinished messages from it.
    pub has_lost: bool,
    /// By slot, the messages whose key has a newer one.
    pub superseded: FixedBitSet,
    /// Since when it has been worth reclaiming.
    pub sparse_since: Option<Duration>,
    pub paused_until: Duration,
    /// The file or index in which a read has met damage, until the owner has been told.
    pub damaged: Option<PathBuf>,
    /// Trims that leave nothing live in it are on their way, so no rewrite begins before this.
    pub emptied_by: Duration,
}

impl FileAccount {
    pub fn live_bytes(&self) -> u64 {
        if self.is_counted { self.message_bytes + self.waiting_bytes } else { self.disk_bytes }
    }

    /// What a rewrite can shrink: the file without its indexes, its header and its last block's end.
    pub fn body_bytes(&self) -> u64 {
        match self.file.segment() {
            Some(whole) if self.file.freed_from().is_none() => {
                u64::from(whole.size) - BLOCK_BYTES as u64
            }
            Some(_) => u64::from(self.file.used_bytes).saturating_sub(BLOCK_BYTES as u64),
            None => self.file.used_bytes.into(),
        }
    }

    /// Whether at least one part in `parts` is dead, if `live` bytes are not.
    pub fn is_sparse(&self, live: u64, parts: u64) -> bool {
        self.is_counted && self.body_bytes().saturating_sub(live) * parts >= self.body_bytes()
    }

    /// About what it takes once it is rewritten with `live` bytes.
    pub fn rewritten_bytes(&self, live: u64) -> u64 {
        // A compacted file's index also has the place of each message, which adds half.
        let index_bytes = self.disk_bytes - self.file.disk_bytes();
        let places = if self.file.id.is_compacted() { 0 } else { index_bytes / 2 };
        let share = live as f64 / self.body_bytes().max(1) as f64;
        if live == 0 {
            0
        } else {
            ((self.disk_bytes + places) as f64 * share) as u64 + LEAST_FILE_BYTES
        }
    }

    /// Leaves the file alone for a while. Going on would lose what a repair can save.
    pub fn pause(&mut self, error: &StoreError, now: Duration) {
        let is_shortage = matches!(error, StoreError::Disk(error) if error.is_shortage());
        self.paused_until =
            now + if is_shortage { PAUSE_AFTER_SHORTAGE } else { PAUSE_AFTER_DAMAGE };
        self.damaged = error.damaged_file().map(Into::into);
        if !is_shortage {
            tracing::error!("retention leaves a file as it is: {error}");
        }
    }
}

#[derive(Default)]
pub(super) struct TopicAccount {
    pub retention: TopicRetention,
    firsts: Vec<QueueOffset>,
    /// Its live bytes in each file that has some, by the file's base.
    pub files: BTreeMap<LogPosition, u64>,
    pub bytes: u64,
    /// The messages before this position have had their turn to supersede earlier ones.
    pub keys_read_until: LogPosition,
    pub keys_due: Duration,
}

impl TopicAccount {
    pub fn first(&self, queue: QueueId) -> QueueOffset {
        self.firsts.get(queue.0 as usize).copied().unwrap_or_default()
    }
}

/// Tells the live messages of one topic in one file.
#[derive(Clone, Copy)]
pub(super) struct Liveness<'a> {
    topic: &'a TopicAccount,
    superseded: Option<&'a FixedBitSet>,
}

impl Liveness<'_> {
    /// The live messages of the run within a range, each with the index of its slot.
    pub fn of(
        self,
        run: Run,
        range: Range<QueueOffset>,
    ) -> impl Iterator<Item = (QueueOffset, usize)> {
        let kept = run.between(range.start.max(self.topic.first(run.key.queue))..range.end);
        kept.filter(move |found| !self.superseded.is_some_and(|all| all.contains(found.1)))
    }

    pub fn bytes(
        self,
        index: &mut QueueFile<'_>,
        run: Run,
        range: Range<QueueOffset>,
    ) -> StoreResult<u64> {
        let is_whole =
            range.start.max(self.topic.first(run.key.queue)) <= run.first && run.end() <= range.end;
        if is_whole && self.superseded.is_none() {
            return Ok(run.bytes.into());
        }
        self.of(run, range).map(|(_, slot)| Ok(u64::from(index.slot(slot)?.size))).sum()
    }
}

pub(super) const ALL: Range<QueueOffset> = QueueOffset(0)..NO_END;

#[derive(Default)]
pub(super) struct Accounts {
    /// By base.
    pub files: BTreeMap<LogPosition, FileAccount>,
    pub topics: BTreeMap<TopicId, TopicAccount>,
    /// The topics about which their shards must be asked.
    pub stale: BTreeSet<TopicId>,
    pub compacted: BTreeSet<TopicId>,
}

impl Accounts {
    pub fn disk_bytes(&self) -> i64 {
        self.files.values().map(|file| file.disk_bytes as i64).sum()
    }

    pub fn liveness(&self, topic: TopicId, base: LogPosition) -> Liveness<'_> {
        let (topic, superseded) = (&self.topics[&topic], &self.files[&base].superseded);
        // A topic that is no longer compacted keeps what has not been removed yet.
        let applies = topic.retention.is_compacted && !superseded.is_empty();
        Liveness { topic, superseded: applies.then_some(superseded) }
    }

    /// Drops the files that the view lacks, and adds its new ones, uncounted.
    pub fn follow(&mut self, view: &LogView) {
        let is_gone = |it: &&FileAccount| view.file_at(it.file.id.base) != Some(&it.file);
        for base in Vec::from_iter(self.files.values().filter(is_gone).map(|it| it.file.id.base)) {
            self.uncount(base);
            self.files.remove(&base);
        }
        for known in &view.files {
            self.files.entry(known.file.id.base).or_insert_with(|| FileAccount {
                file: known.file,
                disk_bytes: known.disk_bytes(),
                is_counted: false,
                topics: Vec::new(),
                message_bytes: 0,
                waits: 0,
                waiting_bytes: 0,
                has_ended_waits: false,
                has_lost: false,
                superseded: FixedBitSet::new(),
                sparse_since: None,
                paused_until: Duration::ZERO,
                damaged: None,
                emptied_by: Duration::ZERO,
            });
        }
    }

    pub fn file_mut(&mut self, base: LogPosition) -> &mut FileAccount {
        self.files.get_mut(&base).expect("the file has an account")
    }

    fn set_bytes(&mut self, topic: TopicId, base: LogPosition, bytes: u64) {
        let Some(account) = self.topics.get_mut(&topic) else { return };
        let old =
            if bytes > 0 { account.files.insert(base, bytes) } else { account.files.remove(&base) };
        account.bytes = account.bytes + bytes - old.unwrap_or(0);
        let file = self.file_mut(base);
        file.message_bytes = file.message_bytes + bytes - old.unwrap_or(0);
    }

    fn uncount(&mut self, base: LogPosition) {
        for topic in std::mem::take(&mut self.file_mut(base).topics) {
            self.set_bytes(topic, base, 0);
        }
        self.file_mut(base).is_counted = false;
    }

    /// After a failed read, the file is counted again later.
    pub fn note_failure(&mut self, base: LogPosition, error: &StoreError, now: Duration) {
        self.uncount(base);
        self.file_mut(base).pause(error, now);
    }

    fn count_runs(
        &mut self,
        source: &mut Source<'_>,
        base: LogPosition,
        runs: &[Run],
    ) -> StoreResult<()> {
        let Some(topic) = runs.first().map(|run| run.key.topic) else { return Ok(()) };
        let live = self.liveness(topic, base);
        let bytes = match runs.iter().all(|run| live.topic.first(run.key.queue) <= run.first) {
            true if live.superseded.is_none() => runs.iter().map(|run| u64::from(run.bytes)).sum(),
            _ => source.read(&self.files[&base].file, |index| {
                runs.iter().map(|&run| live.bytes(index, run, ALL)).sum()
            })?,
        };
        self.set_bytes(topic, base, bytes);
        Ok(())
    }

    /// Takes all of the file's timers and half messages to be waiting.
    pub fn count_file(&mut self, source: &mut Source<'_>, base: LogPosition) -> StoreResult<()> {
        let (runs, waiting) = source.read(&self.files[&base].file, |index| {
            let runs = (0..index.run_count()).map(|at| index.run(at));
            Ok((runs.collect::<StoreResult<Vec<_>>>()?, index.waiting_places()?))
        })?;
        for runs in runs.chunk_by(|one, next| one.key.topic == next.key.topic) {
            let topic = runs[0].key.topic;
            self.topics.entry(topic).or_insert_with(|| {
                self.stale.insert(topic);
                TopicAccount::default()
            });
            self.file_mut(base).topics.push(topic);
            self.count_runs(source, base, runs)?;
        }
        let file = self.file_mut(base);
        (file.waits, file.is_counted) = (waiting.len(), true);
        file.waiting_bytes = waiting.iter().map(|place| u64::from(place.size)).sum();
        Ok(())
    }

    /// Returns the topic's runs in the file; none after a failure.
    pub fn recount(
        &mut self,
        source: &mut Source<'_>,
        topic: TopicId,
        base: LogPosition,
    ) -> Vec<Run> {
        let runs = source.read(&self.files[&base].file, |index| index.runs_of_topic(topic));
        let counted = runs.and_then(|runs| self.count_runs(source, base, &runs).map(|()| runs));
        counted.inspect_err(|error| self.note_failure(base, error, source.now)).unwrap_or_default()
    }

    /// Returns whether its retention has changed.
    pub fn update_topic(
        &mut self,
        source: &mut Source<'_>,
        topic: TopicId,
        retention: TopicRetention,
        firsts: Vec<QueueOffset>,
    ) -> bool {
        let Some(account) = self.topics.get_mut(&topic) else { return false };
        let queues = (0..).map(QueueId).zip(firsts.iter().copied());
        let mut raised: BTreeMap<_, _> = queues.filter(|it| it.1 != account.first(it.0)).collect();
        let before = std::mem::replace(&mut account.retention, retention);
        account.firsts = firsts;
        if retention.is_compacted {
            self.compacted.insert(topic);
        } else if self.compacted.remove(&topic) {
            // Also a file in which all of its messages were superseded.
            let with_topic = self.files.values().filter(|file| file.topics.contains(&topic));
            for base in Vec::from_iter(with_topic.map(|file| file.file.id.base)) {
                self.recount(source, topic, base);
            }
            return true;
        }
        let mut from = LogPosition(0);
        while !raised.is_empty()
            && let Some((&base, _)) = self.topics[&topic].files.range(from..).next()
        {
            for run in self.recount(source, topic, base) {
                if raised.get(&run.key.queue).is_some_and(|&first| first <= run.end()) {
                    raised.remove(&run.key.queue);
                }
            }
            from = base.plus(1);
        }
        before != retention
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.compacted.remove(&topic);
        for (base, bytes) in self.topics.remove(&topic).unwrap_or_default().files {
            self.file_mut(base).message_bytes -= bytes;
        }
    }

    /// The topic's files that end after a position, each with the topic's live bytes in it.
    pub fn files_after(
        &self,
        topic: TopicId,
        position: LogPosition,
    ) -> impl Iterator<Item = (LogPosition, u64)> {
        let near =
            self.topics.get(&topic).into_iter().flat_map(move |TopicAccount { files, .. }| {
                files.range(..position).next_back().into_iter().chain(files.range(position..))
            });
        near.filter(move |found| self.files[found.0].file.end > position)
            .map(|(&base, &bytes)| (base, bytes))
    }

    /// None unless the topic is compacted.
    pub fn files_with_unread_keys(
        &self,
        topic: TopicId,
    ) -> impl Iterator<Item = (LogPosition, u64)> {
        let compacted = self.topics.get(&topic).filter(|account| account.retention.is_compacted);
        compacted
            .into_iter()
            .flat_map(move |account| self.files_after(topic, account.keys_read_until))
    }

    /// Whether the topic has live messages in the file.
    pub fn has_live(&self, topic: TopicId, base: LogPosition) -> bool {
        self.topics.get(&topic).is_some_and(|account| account.files.contains_key(&base))
    }
}
