//! Works out which messages to delete: by age, by a topic's size, and to keep the store's limits.

use super::accounts::{Accounts, FileAccount, NO_END, Source};
use super::{Budget, Cause, Hold, Overdue, Trim};
use crate::model::{LogPosition, QueueId, QueueOffset, RunningMillis, TopicId};
use crate::store::consume_queue::file::QueueFile;
use crate::store::{QueueKey, Retention, StoreError, StoreResult};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

/// A file is rewritten when one part in so many is dead: usually, and to avoid a loss or a refusal.
pub(super) const USUAL_PARTS: u64 = 2;
pub(super) const TIGHT_PARTS: u64 = 4;
/// The same, where messages were given up for the room, or only a rewrite lets timers be released.
pub(super) const LAST_RESORT_PARTS: u64 = 64;

type Firsts = BTreeMap<QueueId, QueueOffset>;

#[derive(Default)]
struct TopicPlan {
    finished: Firsts,
    forced: Firsts,
    cause: Option<Cause>,
    freed: u64,
}

impl TopicPlan {
    fn first(&self, queue: QueueId) -> QueueOffset {
        self.finished.get(&queue).max(self.forced.get(&queue)).copied().unwrap_or_default()
    }
}

/// How the store stands against its limit once the trims have taken effect.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Fit {
    #[default]
    Within,
    /// Only if files are rewritten that are less than half dead.
    Tight,
    Over,
}

pub(super) struct Planner<'a> {
    source: Source<'a>,
    accounts: &'a Accounts,
    retention: Retention,
    /// Only these topics may be trimmed.
    holds: &'a BTreeMap<TopicId, Vec<Hold>>,
    plans: BTreeMap<TopicId, TopicPlan>,
    freed_by_file: BTreeMap<LogPosition, u64>,
    forced: BTreeSet<LogPosition>,
    failures: Vec<(LogPosition, StoreError)>,
}

pub(super) struct Planned {
    pub trims: Vec<Trim>,
    /// The files that these leave with nothing live.
    pub emptied: Vec<LogPosition>,
    /// The files that lose messages to a limit of the store.
    pub forced: BTreeSet<LogPosition>,
    /// The files whose indexes could not be read.
    pub failures: Vec<(LogPosition, StoreError)>,
}

pub(super) fn has_reached(age: Duration, file: &FileAccount, now: RunningMillis) -> bool {
    i128::from(now) - i128::from(file.file.sealed_running) >= age.as_millis().cast_signed()
}

impl<'a> Planner<'a> {
    pub fn new(
        source: Source<'a>,
        accounts: &'a Accounts,
        retention: Retention,
        holds: &'a BTreeMap<TopicId, Vec<Hold>>,
    ) -> Self {
        let (plans, freed_by_file, forced, failures) = Default::default();
        Self { source, accounts, retention, holds, plans, freed_by_file, forced, failures }
    }

    pub fn finish(self) -> Planned {
        let emptied =
            self.freed_by_file.keys().copied().filter(|&base| self.live_bytes(base) == 0).collect();
        let trim = |(topic, plan): (TopicId, TopicPlan)| Trim {
            topic,
            finished: plan.finished.into_iter().collect(),
            forced: plan.cause.map(|cause| (cause, plan.forced.into_iter().collect())),
        };
        let plans = self.plans.into_iter().filter(|plan| plan.1.freed > 0);
        Planned {
            trims: plans.map(trim).collect(),
            emptied,
            forced: self.forced,
            failures: self.failures,
        }
    }

    /// Plans to delete the topic's oldest messages in one file, until `wanted` bytes are freed.
    /// Without a cause, it takes only finished ones.
    fn trim(&mut self, topic: TopicId, base: LogPosition, cause: Option<Cause>, wanted: u64) {
        let Some(holds) = self.holds.get(&topic) else { return };
        let (plan, live) =
            (self.plans.entry(topic).or_default(), self.accounts.liveness(topic, base));
        let choose = |index: &mut QueueFile<'_>| -> StoreResult<(Firsts, u64)> {
            let (mut ranges, mut bytes) = (Vec::new(), 0);
            for run in index.runs_of_topic(topic)? {
                let queue = run.key.queue;
                let held = holds.iter().filter(|_| cause.is_none()).map(|hold| (hold.from)(queue));
                let range = plan.first(queue).max(run.first)..held.fold(run.end(), Ord::min);
                if !range.is_empty() {
                    bytes += live.bytes(index, run, range.clone())?;
                    ranges.push((run, range));
                }
            }
            if bytes <= wanted {
                return Ok((
                    ranges.iter().map(|(run, range)| (run.key.queue, range.end)).collect(),
                    bytes,
                ));
            }
            let mut messages = Vec::new();
            for (run, range) in ranges {
                for (offset, slot) in live.of(run, range) {
                    let slot = index.slot(slot)?;
                    messages.push((slot.position, run.key.queue, offset, slot.size));
                }
            }
            messages.sort_unstable();
            let (mut firsts, mut bytes) = (Firsts::new(), 0);
            for (_, queue, offset, size) in messages {
                if bytes < wanted {
                    firsts.insert(queue, offset.plus(1));
                    bytes += u64::from(size);
                }
            }
            Ok((firsts, bytes))
        };
        match self.source.read(&self.accounts.files[&base].file, choose) {
            Ok((_, 0)) => {}
            Ok((firsts, bytes)) => {
                if cause.is_some() { &mut plan.forced } else { &mut plan.finished }.extend(firsts);
                (plan.cause, plan.freed) = (cause.or(plan.cause), plan.freed + bytes);
                *self.freed_by_file.entry(base).or_default() += bytes;
            }
            Err(error) => self.failures.push((base, error)),
        }
    }

    fn files_of(
        &self,
        topic: TopicId,
    ) -> impl Iterator<Item = (LogPosition, &'a FileAccount)> + use<'a> {
        let accounts = self.accounts;
        let bases =
            accounts.topics.get(&topic).into_iter().flat_map(|account| account.files.keys());
        bases.map(move |base| (*base, &accounts.files[base]))
    }

    /// A compacted topic's newest files may be nearly all superseded, so they count only once their
    /// keys have been read. Or a flood on one key would push out the only value of another.
    fn bytes_left(&self, topic: TopicId) -> u64 {
        let freed = self.plans.get(&topic).map_or(0, |plan| plan.freed);
        let unread: u64 = self.accounts.files_with_unread_keys(topic).map(|file| file.1).sum();
        self.accounts.topics.get(&topic).map_or(0, |it| it.bytes.saturating_sub(freed + unread))
    }

    /// Applies the topic's age and size. Returns what it then keeps beyond its age.
    pub fn expire(&mut self, topic: TopicId, now: RunningMillis) -> Overdue {
        let Some(own) = self.accounts.topics.get(&topic).map(|account| account.retention) else {
            return Overdue::default();
        };
        let (age, unconsumed_age) = (own.age_under(&self.retention), self.retention.unconsumed_age);
        let is_old = |file| age.is_some_and(|age| has_reached(age, file, now));
        let old: Vec<_> = self.files_of(topic).take_while(|found| is_old(found.1)).collect();
        for &(base, file) in &old {
            let is_forced = unconsumed_age.is_some_and(|age| has_reached(age, file, now));
            self.trim(topic, base, is_forced.then_some(Cause::UnconsumedAge), u64::MAX);
        }
        for cause in [None, Some(Cause::TopicSize)] {
            for (base, _) in self.files_of(topic) {
                match self.bytes_left(topic).saturating_sub(own.bytes.unwrap_or(u64::MAX)) {
                    0 => break,
                    excess => self.trim(topic, base, cause, excess),
                }
            }
        }
        self.overdue(topic, &old)
    }

    fn overdue(&mut self, topic: TopicId, old: &[(LogPosition, &FileAccount)]) -> Overdue {
        let holds = self.holds.get(&topic).map_or(&[][..], Vec::as_slice);
        let plan = self.plans.entry(topic).or_default();
        // The last is for what any of the groups holds.
        let mut totals = vec![0; holds.len() + 1];
        for &(base, file) in old.iter().filter(|_| !holds.is_empty()) {
            let live = self.accounts.liveness(topic, base);
            let counted = self.source.read(&file.file, |index| {
                let mut totals = totals.clone();
                for run in index.runs_of_topic(topic)? {
                    let QueueKey { queue, .. } = run.key;
                    let held = || holds.iter().map(|hold| (hold.from)(queue));
                    for (total, from) in totals.iter_mut().zip(held().chain(held().min())) {
                        *total += live.bytes(index, run, from.max(plan.first(queue))..NO_END)?;
                    }
                }
                Ok(totals)
            });
            match counted {
                Ok(counted) => totals = counted,
                Err(error) => self.failures.push((base, error)),
            }
        }
        let bytes = totals.pop().unwrap_or_default();
        let groups = holds.iter().map(|hold| hold.group.clone()).zip(totals);
        let mut groups: Vec<_> = groups.filter(|group| group.1 > 0).collect();
        groups.sort_by_key(|group| Reverse(group.1));
        Overdue { bytes, groups, is_refused: false }
    }

    fn live_bytes(&self, base: LogPosition) -> u64 {
        let freed = self.freed_by_file.get(&base).copied().unwrap_or(0);
        self.accounts.files[&base].live_bytes().saturating_sub(freed)
    }

    /// What a file will take once it has this much left, and has been reclaimed.
    fn cost_with(&self, file: &FileAccount, live: u64, parts: u64) -> i64 {
        let has_lost = file.has_lost || self.forced.contains(&file.file.id.base);
        let parts = if has_lost { LAST_RESORT_PARTS } else { parts };
        let is_reclaimed =
            file.is_sparse(live, parts) && (live == 0 || file.paused_until <= self.source.now);
        (if is_reclaimed {
            file.rewritten_bytes(live).min(file.disk_bytes)
        } else {
            file.disk_bytes
        }) as i64
    }

    /// The same, once the trims have taken effect.
    fn cost(&self, base: LogPosition, parts: u64) -> i64 {
        self.cost_with(&self.accounts.files[&base], self.live_bytes(base), parts)
    }

    fn total_cost(&self, parts: u64) -> i64 {
        self.accounts.files.keys().map(|&base| self.cost(base, parts)).sum()
    }

    /// Returns by how much that lowers the total cost.
    fn trim_file(
        &mut self,
        topic: TopicId,
        base: LogPosition,
        cause: Option<Cause>,
        parts: u64,
    ) -> i64 {
        let before = self.cost(base, parts);
        self.forced.extend(cause.map(|_| base));
        self.trim(topic, base, cause, u64::MAX);
        before - self.cost(base, parts)
    }

    /// Finished messages go first, the oldest of all topics. Then go unfinished ones, and those of
    /// topics that have asked for more than the broker's retention. That step waits until the
    /// accounts are exact.
    pub fn keep_limits(&mut self, budget: &Budget, is_exact: bool) -> Fit {
        let limits = budget.limit.map(|limit| limit.0).into_iter().chain(budget.limit_on_finished);
        let (lowest, accounts) = (limits.fold(i64::MAX, i64::min), self.accounts);
        let mut total = self.total_cost(USUAL_PARTS);
        let broker = self.retention;
        let may_go_early = |topic: &&TopicId| {
            let age = accounts.topics.get(topic).and_then(|it| it.retention.age_under(&broker));
            age.is_some_and(|age| age <= broker.age)
        };
        // Whole files at a time, so that what is left of one need not be copied.
        for (&base, file) in &accounts.files {
            if total <= lowest {
                break;
            }
            for &topic in
                file.topics.iter().filter(may_go_early).filter(|&&it| accounts.has_live(it, base))
            {
                total -= self.trim_file(topic, base, None, USUAL_PARTS);
            }
        }
        match budget.limit {
            Some((limit, cause)) if total > limit && is_exact => self.force(limit, cause),
            Some((limit, _)) if total > limit => Fit::Tight,
            _ => Fit::Within,
        }
    }

    /// Takes the oldest messages of whichever topic holds most.
    fn force(&mut self, limit: i64, cause: Cause) -> Fit {
        let least = |file: &FileAccount| self.cost_with(file, file.waiting_bytes, TIGHT_PARTS);
        // Then no message is given up in vain.
        if self.accounts.files.values().map(least).sum::<i64>() > limit {
            return Fit::Over;
        }
        // As in `bytes_left`. The log waits until those keys have been read.
        let mut unread = BTreeMap::new();
        for (base, bytes) in
            self.accounts.compacted.iter().flat_map(|&it| self.accounts.files_with_unread_keys(it))
        {
            *unread.entry(base).or_insert(0) += bytes;
        }
        let hoped_for = |(&base, &bytes): (&LogPosition, &u64)| {
            let (file, live) = (&self.accounts.files[&base], self.live_bytes(base));
            self.cost(base, TIGHT_PARTS)
                - self.cost_with(file, live.saturating_sub(bytes), TIGHT_PARTS)
        };
        let mut total = self.total_cost(TIGHT_PARTS) - unread.iter().map(hoped_for).sum::<i64>();
        let entry = |planner: &Self, topic, from| (planner.bytes_left(topic), topic, from);
        let mut largest: BinaryHeap<_> =
            self.holds.keys().map(|&it| entry(self, it, LogPosition(0))).collect();
        while total > limit {
            let Some((1.., topic, from)) = largest.pop() else { return Fit::Over };
            if let Some((&base, _)) = self.accounts.topics[&topic].files.range(from..).next() {
                total -= self.trim_file(topic, base, Some(cause), TIGHT_PARTS);
                largest.push(entry(self, topic, base.plus(1)));
            }
        }
        Fit::Tight
    }
}
