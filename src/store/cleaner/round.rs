//! A round asks the shards about some topics, brings the accounts up to date, and proposes trims.

use super::accounts::{Source, TopicAccount};
use super::trims::{Fit, Planned, Planner, has_reached};
use super::waits::Waits;
use super::{Cleaner, CleanerAnswer, CleanerOutput, CleanerQuery, CleanerRequest, TopicReport};
use crate::model::{Now, TopicId};
use crate::store::settings::SEALS_PER_AGE;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Bounds what one message costs a shard.
const TOPICS_PER_MESSAGE: usize = 256;
/// Gives the trims of one round the time to be committed.
const PAUSE: Duration = Duration::from_millis(10);
/// For a store that is over a limit, and in which a round has found nothing to delete.
const PAUSE_IN_VAIN: Duration = Duration::from_millis(500);
/// A round may open the index of every file that is held, so it comes less often where many are.
const PAUSE_PER_FILE: Duration = Duration::from_micros(500);
const TIME_TO_COMMIT: Duration = Duration::from_secs(1);
const SHORTEST_AGE_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_AGE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Round {
    topics: Vec<TopicId>,
    /// How many of them have been asked about.
    asked: usize,
    awaited: usize,
    reports: BTreeMap<TopicId, TopicReport>,
    waits: Option<Waits>,
    /// The topics whose own age or size is applied.
    expiring: Vec<TopicId>,
    /// Whether it covers all topics, as the limits need.
    is_for_limits: bool,
}

impl Round {
    pub fn add_answer(&mut self, answer: CleanerAnswer) {
        self.awaited -= 1;
        self.reports.extend(answer.topics.into_iter().map(|report| (report.topic, report)));
        if let Some(waits) = &mut self.waits {
            waits.positions.extend(answer.waits);
        }
    }
}

impl Cleaner {
    /// The uptime at which the next round is due.
    pub(super) fn next_round(&self) -> Duration {
        let for_stale = (!self.accounts.stale.is_empty()).then_some(Duration::ZERO);
        let for_limits = self.is_over_a_limit().then_some(self.limits_due);
        let for_age = (!self.accounts.topics.is_empty()).then_some(self.age_due);
        let first = [for_stale, for_limits, for_age, self.waits_due()].into_iter().flatten().min();
        first.map_or(Duration::MAX, |first| first.max(self.last_round + PAUSE))
    }

    fn pause_for_files(&self) -> Duration {
        PAUSE_PER_FILE.saturating_mul(self.accounts.files.len().try_into().unwrap_or(u32::MAX))
    }

    /// The topics that have reached their age or size, and those that had when last seen.
    fn take_expiring(&mut self, now: Now) -> Vec<TopicId> {
        let (broker, running) = (self.settings.retention, self.clock.running(now));
        let age_of = |account: &TopicAccount| account.retention.age_under(&broker);
        let shortest = self.accounts.topics.values().filter_map(age_of).fold(broker.age, Ord::min);
        let longest = if self.is_urgent() { Duration::from_secs(1) } else { LONGEST_AGE_INTERVAL };
        self.age_due = now.uptime
            + (shortest / (2 * SEALS_PER_AGE)).clamp(SHORTEST_AGE_INTERVAL, longest)
            + self.pause_for_files();

        let empty = self.accounts.topics.iter().filter(|(topic, account)| {
            account.files.is_empty() && !self.accounts.compacted.contains(topic)
        });
        Vec::from_iter(empty.map(|it| *it.0))
            .into_iter()
            .for_each(|it| self.accounts.remove_topic(it));
        self.overdue.retain(|topic, _| self.accounts.topics.contains_key(topic));
        let is_due = |(topic, account): &(&TopicId, &TopicAccount)| {
            let oldest = account.files.keys().next().map(|base| &self.accounts.files[base]);
            age_of(account).zip(oldest).is_some_and(|(age, file)| has_reached(age, file, running))
                || account.retention.bytes.is_some_and(|limit| account.bytes > limit)
                || self.overdue.contains_key(topic)
        };
        self.accounts.topics.iter().filter(is_due).map(|found| *found.0).collect()
    }

    pub(super) fn start_round(&mut self, now: Now) {
        let expiring =
            if self.age_due <= now.uptime { self.take_expiring(now) } else { Vec::new() };
        let is_for_limits = self.is_over_a_limit() && self.limits_due <= now.uptime;
        let mut topics = std::mem::take(&mut self.accounts.stale);
        topics.extend(&expiring);
        topics.extend(self.accounts.topics.keys().filter(|_| is_for_limits));
        // Ended waits that are not counted yet would make a limit take messages in their place.
        let is_count_needed = is_for_limits && self.are_waits_wanted;
        let wants_waits = self.waits_due().is_some_and(|due| due <= now.uptime || is_count_needed);
        self.round = Some(Round {
            topics: topics.into_iter().collect(),
            asked: 0,
            awaited: 0,
            reports: BTreeMap::new(),
            waits: wants_waits.then(|| Waits::new(self.view.indexed_until())),
            expiring,
            is_for_limits,
        });
        self.ask(wants_waits);
    }

    /// Returns whether there was anything left to ask.
    fn ask(&mut self, wants_waits: bool) -> bool {
        let Some(round) = &mut self.round else { return false };
        let topics =
            Vec::from_iter(round.topics[round.asked..].iter().take(TOPICS_PER_MESSAGE).copied());
        if topics.is_empty() && !wants_waits {
            return false;
        }
        (round.asked, round.awaited) = (round.asked + topics.len(), self.settings.shards);
        let query = Arc::new(CleanerQuery { topics, wants_waits });
        self.outputs.push(CleanerOutput::EveryShard(CleanerRequest::Query(query)));
        true
    }

    /// Returns whether the round is over.
    pub(super) fn advance_round(&mut self, now: Now) -> bool {
        if self.round.as_ref().is_some_and(|round| round.awaited > 0) || self.ask(false) {
            return false;
        }
        if let Some(round) = self.round.take() {
            self.finish_round(round, now);
        }
        true
    }

    fn finish_round(&mut self, mut round: Round, now: Now) {
        round.waits.into_iter().for_each(|waits| self.count_waits(waits, now));
        let mut source = Source { reader: &mut self.reader, view: &self.view, now: now.uptime };
        let mut holds = BTreeMap::new();
        for topic in round.topics {
            let Some(report) = round.reports.remove(&topic) else {
                self.accounts.remove_topic(topic);
                self.overdue.remove(&topic);
                continue;
            };
            if self.accounts.update_topic(&mut source, topic, report.retention, report.firsts) {
                self.age_due = now.uptime;
            }
            holds.extend(report.holds.map(|held| (topic, held)));
        }

        let mut planner = Planner::new(source, &self.accounts, self.settings.retention, &holds);
        for topic in round.expiring {
            match planner.expire(topic, self.clock.running(now)) {
                overdue if overdue.bytes > 0 => self.overdue.insert(topic, overdue),
                _ => self.overdue.remove(&topic),
            };
        }
        if round.is_for_limits {
            self.fit = planner.keep_limits(&self.budget, !self.has_uncounted_waits);
        }
        let Planned { trims, emptied, forced, failures } = planner.finish();
        forced.into_iter().for_each(|base| self.accounts.file_mut(base).has_lost = true);
        emptied
            .into_iter()
            .for_each(|base| self.accounts.file_mut(base).emptied_by = now.uptime + TIME_TO_COMMIT);
        if round.is_for_limits {
            let is_in_vain = trims.is_empty() || self.fit == Fit::Over;
            self.limits_due = now.uptime
                + if is_in_vain { PAUSE_IN_VAIN + self.pause_for_files() } else { PAUSE };
        }
        for (base, error) in failures {
            self.accounts.note_failure(base, &error, now.uptime);
        }
        let mut trims = trims.into_iter().peekable();
        while trims.peek().is_some() {
            let part = trims.by_ref().take(TOPICS_PER_MESSAGE).collect();
            self.outputs.push(CleanerOutput::EveryShard(CleanerRequest::Trims(part)));
        }
        (self.last_round, self.is_turn_of_files) = (now.uptime, true);
    }
}
