//! The cleaner applies retention. It keeps two questions apart.
//!
//! - **What is deleted** is a decision in the log. The cleaner only proposes trims, which the
//!   topics' shards check against their groups and append.
//! - **When the bytes come back** is local work. A sealed file with nothing live is deleted,
//!   wherever it lies. One that is mostly dead is rewritten, and small ones are merged.
//!
//! It has a thread of its own, so a long copy holds up neither the next segment nor a read.

mod accounts;
mod messages;
mod reclaim;
mod rewrite;
mod round;
mod superseded;
mod trims;
mod waits;

pub(super) use messages::{Budget, Usage};
pub use messages::{
    Cause, CleanerAnswer, CleanerInput, CleanerOutput, CleanerQuery, CleanerRequest, Hold,
    LivePositions, Overdue, OverdueTopics, TopicReport, Trim,
};

use super::view::LogView;
use super::{LogFile, ManagerInput, Reader, Room, StoreClock, StoreSettings};
use crate::model::{LogPosition, Now, TopicId};
use accounts::{Accounts, Source};
use round::Round;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use superseded::KeyPass;
use trims::Fit;
use waits::Waits;

const FILES_COUNTED_PER_STEP: usize = 64;
/// A topic is refused once the room for sends is less than this part of its overdue bytes. So the
/// largest backlog stops first, and leaves the most room to the others.
const OVERDUE_PARTS: i64 = 8;
/// Files grow old enough to be merged with no input to say so.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Sleeps, so that the log has the disk to itself for a moment.
pub type Pause<'a> = &'a dyn Fn(Duration);

pub struct Cleaner {
    reader: Reader,
    settings: StoreSettings,
    clock: StoreClock,
    salt_seed: u64,
    view: Arc<LogView>,
    /// It is taken up between rounds, so that the files stay the same during one.
    next_view: Option<Arc<LogView>>,
    budget: Budget,
    accounts: Accounts,
    round: Option<Round>,
    /// Rounds and the work on files take turns, so that neither starves the other.
    is_turn_of_files: bool,
    last_round: Duration,
    age_due: Duration,
    limits_due: Duration,
    fit: Fit,
    overdue: BTreeMap<TopicId, Overdue>,
    waits: Option<Waits>,
    waits_counted_at: Duration,
    are_waits_wanted: bool,
    /// The last count has left files for the next one.
    has_uncounted_waits: bool,
    /// One of the files that the segment manager has yet to take out of the log.
    replacing: Option<LogFile>,
    /// Where the newer checkpoint was when another was last asked for.
    checkpoint_asked_at: Option<LogPosition>,
    key_pass: Option<KeyPass>,
    told_usage: Usage,
    told_overdue: OverdueTopics,
    outputs: Vec<CleanerOutput>,
}

impl Cleaner {
    /// `salt_seed` must be random and secret.
    pub(super) fn new(
        reader: Reader,
        settings: StoreSettings,
        clock: StoreClock,
        salt_seed: u64,
    ) -> Self {
        Self {
            reader,
            settings,
            clock,
            salt_seed,
            view: Arc::default(),
            next_view: None,
            budget: Budget::default(),
            accounts: Accounts::default(),
            round: None,
            is_turn_of_files: false,
            last_round: Duration::ZERO,
            age_due: Duration::ZERO,
            limits_due: Duration::ZERO,
            fit: Fit::Within,
            overdue: BTreeMap::new(),
            waits: None,
            waits_counted_at: Duration::ZERO,
            are_waits_wanted: false,
            has_uncounted_waits: false,
            replacing: None,
            checkpoint_asked_at: None,
            key_pass: None,
            told_usage: Usage::default(),
            told_overdue: OverdueTopics::default(),
            outputs: Vec::new(),
        }
    }

    pub fn handle(&mut self, input: CleanerInput) {
        match input {
            CleanerInput::View(update) => self.next_view = Some(update.0),
            CleanerInput::Budget(budget) => {
                if budget.limit < self.budget.limit && self.fit != Fit::Over {
                    self.limits_due = Duration::ZERO;
                }
                self.budget = budget;
            }
            CleanerInput::TopicChanged(topic) if self.accounts.topics.contains_key(&topic) => {
                self.accounts.stale.insert(topic);
            }
            CleanerInput::TopicChanged(_) => {}
            CleanerInput::ClockOrigin(origin) => self.clock.set_origin(origin),
            CleanerInput::HoldsChanged => self.age_due = Duration::ZERO,
            CleanerInput::Retention(retention) => {
                self.settings.retention = retention;
                (self.age_due, self.limits_due) = (Duration::ZERO, Duration::ZERO);
            }
            CleanerInput::Answer(answer) => {
                self.round.as_mut().expect("only a round asks").add_answer(answer)
            }
        }
    }

    pub fn take_outputs(&mut self) -> impl Iterator<Item = CleanerOutput> {
        self.outputs.drain(..)
    }

    /// A file in which the cleaner has met damage. A member of a replica set can mend it.
    pub fn take_damaged(&mut self) -> Option<PathBuf> {
        self.accounts.files.values_mut().find_map(|file| file.damaged.take())
    }

    /// Does one step, and returns the uptime at which to call again if no input comes. A failure is
    /// logged, and only leaves a file as it is.
    pub fn work(&mut self, now: Now, pause: Pause<'_>) -> Duration {
        let due = self.step(now, pause);
        self.report();
        // A mapping would hold the space of a file that is deleted meanwhile.
        if due > now.uptime || self.replacing.is_some() {
            self.reader.release();
        }
        due.min(now.uptime + LONGEST_SLEEP)
    }

    fn step(&mut self, now: Now, pause: Pause<'_>) -> Duration {
        if self.round.is_some() {
            // The trims go out before anything long begins.
            return if self.advance_round(now) { now.uptime } else { Duration::MAX };
        }
        if let Some(view) = self.next_view.take() {
            self.replacing.take_if(|old| view.file_at(old.id.base) != Some(old));
            self.accounts.follow(&view);
            self.view = view;
        }
        let count_due = self.count_new_files(now);
        if count_due <= now.uptime {
            return count_due;
        }
        if !self.is_over_the_limit() {
            self.fit = Fit::Within;
        }
        if !std::mem::take(&mut self.is_turn_of_files) && self.next_round() <= now.uptime {
            self.start_round(now);
            return now.uptime;
        }
        let mut due = count_due;
        for job in [Self::reclaim, Self::advance_key_pass] {
            // Marks that were made in a file which is being replaced would be lost.
            if self.replacing.is_none() && due > now.uptime {
                due = due.min(job(self, now, pause));
            }
        }
        due.min(self.next_round())
    }

    /// Returns the uptime at which there is more to count.
    fn count_new_files(&mut self, now: Now) -> Duration {
        let uncounted = |accounts: &Accounts| {
            let files = accounts.files.values().filter(|file| !file.is_counted);
            Vec::from_iter(files.map(|file| (file.paused_until, file.file.id.base)))
        };
        let mut source = Source { reader: &mut self.reader, view: &self.view, now: now.uptime };
        let due = uncounted(&self.accounts).into_iter().filter(|file| file.0 <= now.uptime);
        for (_, base) in due.take(FILES_COUNTED_PER_STEP) {
            if let Err(error) = self.accounts.count_file(&mut source, base) {
                self.accounts.note_failure(base, &error, now.uptime);
            }
            self.are_waits_wanted |= self.accounts.files[&base].waits > 0;
            self.limits_due = Duration::ZERO;
        }
        uncounted(&self.accounts).into_iter().min().map_or(Duration::MAX, |file| file.0)
    }

    fn is_over_the_limit(&self) -> bool {
        self.budget.limit.is_some_and(|limit| self.accounts.disk_bytes() > limit.0)
    }

    fn is_over_a_limit(&self) -> bool {
        let on_finished = self.budget.limit_on_finished;
        self.is_over_the_limit()
            || on_finished.is_some_and(|limit| self.accounts.disk_bytes() > limit)
    }

    /// Whether space is needed now, so that nothing is put off or paced.
    fn is_urgent(&self) -> bool {
        self.view.room > Room::Enough || self.is_over_the_limit()
    }

    fn report(&mut self) {
        let waiting_bytes = self.accounts.files.values().map(|file| file.waiting_bytes).sum();
        let usage = Usage { waiting_bytes, is_stuck: self.fit == Fit::Over };
        if std::mem::replace(&mut self.told_usage, usage) != usage {
            self.outputs.push(CleanerOutput::Manager(ManagerInput::Usage(usage)));
        }
        for overdue in self.overdue.values_mut() {
            let least = overdue.bytes as i64 / OVERDUE_PARTS;
            // A backlog of less than a segment is not to blame for a full disk.
            overdue.is_refused = overdue.bytes >= self.settings.segment_bytes.into()
                && self.budget.for_sends.is_some_and(|room| room < least);
        }
        if *self.told_overdue != self.overdue {
            self.told_overdue = Arc::new(self.overdue.clone());
            self.outputs.push(CleanerOutput::EveryShard(CleanerRequest::Overdue(
                self.told_overdue.clone(),
            )));
        }
    }
}
