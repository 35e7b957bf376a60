//! Check-backs: asking a live producer of the group how an open transaction ended.
//!
//! A transaction that is due joins its group's backlog. Groups with a backlog take turns, one
//! round at a time. A group with no producer leaves the line until one joins, so waiting costs
//! nothing and uses up no check. None of this is logged: a restart gives a transaction its checks
//! again.

use crate::broker::access::{Action, Resource};
use crate::broker::membership::{Client, Role, shard_of_group};
use crate::broker::{ConnectionId, Notice, Shard};
use crate::model::{LogPosition, ShardId, names};
use crate::wire::record::Record;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const MOST_CHECKS: u32 = 15;
/// The Java client answers on one thread, and drops checks when 2,000 are waiting.
const ROUND_PAUSE: Duration = Duration::from_millis(20);
const ROUND_CHECKS: usize = 32;
const ROUND_BYTES: u32 = 256 << 10;
const DUE_PER_TICK: usize = 1024;

#[derive(Default)]
struct Progress {
    due: Duration,
    checks: u32,
}

#[derive(Default)]
pub(super) struct Checks {
    progress: BTreeMap<LogPosition, Progress>,
    schedule: BTreeSet<(Duration, LogPosition)>,
    backlogs: BTreeMap<Arc<str>, BTreeSet<LogPosition>>,
    /// The groups with a backlog that may have a producer, as a line and as a set.
    line: VecDeque<Arc<str>>,
    in_line: BTreeSet<Arc<str>>,
    /// The answers that the present round waits for.
    awaited: usize,
    next_round: Duration,
}

impl Checks {
    pub(super) fn schedule(&mut self, position: LogPosition, due: Duration) {
        let progress = self.progress.entry(position).or_default();
        self.schedule.remove(&(progress.due, position));
        progress.due = due;
        self.schedule.insert((due, position));
    }

    pub(super) fn forget(&mut self, position: LogPosition, group: &str) {
        if let Some(progress) = self.progress.remove(&position) {
            self.schedule.remove(&(progress.due, position));
        }
        self.leave_backlog(position, group);
    }

    fn leave_backlog(&mut self, position: LogPosition, group: &str) {
        if self.backlogs.get_mut(group).is_some_and(|it| it.remove(&position) && it.is_empty()) {
            self.backlogs.remove(group);
        }
    }

    fn get_in_line(&mut self, group: &Arc<str>) {
        if self.backlogs.contains_key(group) && self.in_line.insert(group.clone()) {
            self.line.push_back(group.clone());
        }
    }

    fn round_due(&self) -> Option<Duration> {
        (self.awaited == 0 && !self.line.is_empty()).then_some(self.next_round)
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.schedule.first().map(|first| first.0).into_iter().chain(self.round_due()).min()
    }
}

impl Shard {
    pub(in crate::broker) fn check_transactions(&mut self) {
        let (now, transactions) = (self.now.uptime, &mut self.transactions);
        let checks = &mut transactions.checks;
        for _ in 0..DUE_PER_TICK {
            let Some(&(_, position)) = checks.schedule.first().filter(|it| it.0 <= now) else {
                break;
            };
            checks.schedule.pop_first();
            let group = &transactions.open[&position].group;
            checks.backlogs.entry(group.clone()).or_default().insert(position);
            checks.get_in_line(group);
        }
        if checks.round_due().is_some_and(|due| due <= now)
            && let Some(group) = checks.line.pop_front()
        {
            checks.in_line.remove(&group);
            checks.awaited = 1;
            self.find_producers(group);
        }
    }

    /// On the group's shard, when the group gains a producer.
    pub(in crate::broker) fn resume_checks(&mut self, group: &Arc<str>) {
        for shard in (0..self.shard_count).map(ShardId) {
            let group = group.clone();
            self.tell(shard, move |shard| shard.transactions.checks.get_in_line(&group));
        }
    }

    fn find_producers(&mut self, group: Arc<str>) {
        let asker = self.id;
        self.tell(shard_of_group(&group, self.shard_count), move |shard| {
            let members = shard.membership.members(Role::Producer, &group);
            let producers: Vec<_> = members.map(|member| member.client.clone()).collect();
            shard.tell(asker, move |asker| {
                asker.transactions.checks.awaited -= 1;
                if !producers.is_empty() {
                    asker.run_round(&group, &producers);
                }
            });
        });
    }

    fn run_round(&mut self, group: &Arc<str>, producers: &[Client]) {
        let (now, mut bytes) = (self.now.uptime, 0);
        for _ in 0..ROUND_CHECKS {
            let checks = &mut self.transactions.checks;
            let first = checks.backlogs.get(group).and_then(BTreeSet::first);
            let Some(&position) = first.filter(|_| bytes < ROUND_BYTES) else { break };
            checks.leave_backlog(position, group);
            checks.schedule(position, now + CHECK_INTERVAL);
            checks.next_round = now + ROUND_PAUSE;
            // Each check of one transaction goes to the next producer, in case one cannot answer.
            let turn = crc32fast::hash(&position.0.to_be_bytes()) as usize
                + checks.progress[&position].checks as usize;
            let Some(producer) = self.producer_to_ask(position, producers, turn) else { continue };
            self.transactions.checks.awaited += 1;
            bytes += self.transactions.open[&position].bytes;
            self.read_half(position, move |shard, half| {
                shard.transactions.checks.awaited -= 1;
                match half {
                    Ok(half) => shard.check(position, &half, producer),
                    Err(error) => tracing::warn!("cannot check a transaction yet: {error}"),
                }
            });
        }
        self.transactions.checks.get_in_line(group);
    }

    /// A check holds the message, and anyone may join a producer group. So only a client that may
    /// send to the topic is asked.
    fn producer_to_ask(
        &self,
        position: LogPosition,
        producers: &[Client],
        turn: usize,
    ) -> Option<ConnectionId> {
        let topic = self.catalog.topic_by_id(self.transactions.open[&position].topic)?;
        let (later, first) = producers.split_at(turn % producers.len());
        let may_send =
            |client: &&Client| self.lets(client, Action::Pub, Resource::Topic(&topic.name));
        first.iter().chain(later).find(may_send).map(|client| client.connection)
    }

    fn check(&mut self, position: LogPosition, half: &Record<'_>, producer: ConnectionId) {
        // On a full disk the answer could not be stored, and the check would be wasted.
        let is_useful =
            self.transactions.undecided(position).is_some() && !self.store.is_disk_full();
        let progress = self.transactions.checks.progress.get_mut(&position);
        let Some(progress) = progress.filter(|_| is_useful) else { return };
        if progress.checks < MOST_CHECKS {
            progress.checks += 1;
            self.notify(producer, Notice::CheckTransaction { record: half.to_vec() });
        } else if let Some(aside) = self.catalog.find_topic(names::UNSETTLED_TOPIC).cloned() {
            self.set_aside(position, half, &aside);
        } else {
            // The transaction is due again after one more interval, and moves then.
            self.create_read_only_topic(names::UNSETTLED_TOPIC);
        }
    }
}
