//! Check-backs: asking a live producer of the group how an open transaction ended.
//!
//! A transaction that is due joins its group's backlog. Groups with a backlog take turns, one
//! round at a time. A group with no producer leaves the line until one joins, so waiting costs
//! nothing and uses up no check. None of this is logged: a restart gives a transaction its checks
//! again.

use super::sender::{Choice, without_sender};
use crate::broker::access::{Action, Resource};
use crate::broker::membership::{Member, Role, shard_of_group};
use crate::broker::produce::timers::CheckBacks;
use crate::broker::{Notice, Shard};
use crate::model::{LogPosition, ShardId, TopicId, names};
use crate::runtime::warn_rarely;
use crate::wire::record::Record;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// How long a gRPC sender has to connect again before a producer like it is asked.
const WAIT_FOR_SENDER: Duration = Duration::from_secs(15);
/// The Java client answers on one thread, and drops checks when 2,000 are waiting.
const ROUND_PAUSE: Duration = Duration::from_millis(20);
const ROUND_CHECKS: usize = 32;
const ROUND_BYTES: u32 = 256 << 10;
const DUE_PER_TICK: usize = 1024;

#[derive(Default)]
struct Progress {
    due: Duration,
    checks: u32,
    /// A check has been put off for the sender, which has not been seen since.
    has_waited: bool,
    /// While it is being set aside.
    is_paused: bool,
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

    pub(super) fn pause(&mut self, position: LogPosition, is_paused: bool) {
        self.progress.entry(position).and_modify(|progress| progress.is_paused = is_paused);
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
            let producers: Vec<_> = members.cloned().collect();
            shard.tell(asker, move |asker| {
                asker.transactions.checks.awaited -= 1;
                if !producers.is_empty() {
                    asker.run_round(&group, &producers);
                }
            });
        });
    }

    fn run_round(&mut self, group: &Arc<str>, members: &[Member]) {
        let (now, mut bytes) = (self.now.uptime, 0);
        let interval = self.settings.timers.check_backs.interval;
        let mut by_topic = BTreeMap::new();
        for _ in 0..ROUND_CHECKS {
            let checks = &mut self.transactions.checks;
            let first = checks.backlogs.get(group).and_then(BTreeSet::first);
            let Some(&position) = first.filter(|_| bytes < ROUND_BYTES) else { break };
            checks.leave_backlog(position, group);
            checks.schedule(position, now + interval);
            checks.next_round = now + ROUND_PAUSE;
            let half = &self.transactions.open[&position];
            let producers = by_topic.entry(half.topic);
            let producers = producers.or_insert_with(|| self.producers_of(half.topic, members));
            if producers.is_empty() {
                continue;
            }
            let producers = Arc::clone(producers);
            bytes += half.bytes;
            self.transactions.checks.awaited += 1;
            self.read_half(position, move |shard, half| {
                shard.transactions.checks.awaited -= 1;
                match half {
                    Ok(half) => shard.check(position, &half, &producers),
                    Err(error) => tracing::warn!("cannot check a transaction yet: {error}"),
                }
            });
        }
        self.transactions.checks.get_in_line(group);
    }

    /// A check holds the message, and anyone may join a producer group. So only a client that may
    /// send to the topic is asked.
    fn producers_of(&self, topic: TopicId, members: &[Member]) -> Arc<[Member]> {
        let Some(topic) = self.catalog.topic_by_id(topic) else { return Arc::default() };
        let may_send =
            |it: &&Member| self.lets(&it.client, Action::Pub, Resource::Topic(&topic.name));
        members.iter().filter(may_send).cloned().collect()
    }

    fn check(&mut self, position: LogPosition, half: &Record<'_>, producers: &[Member]) {
        // On a full disk the answer could not be stored, and the check would be wasted.
        let is_useful =
            self.transactions.undecided(position).is_some() && !self.store.is_disk_full();
        let progress = self.transactions.checks.progress.get(&position);
        let Some(progress) = progress.filter(|it| is_useful && !it.is_paused) else { return };
        let CheckBacks { most, interval, .. } = self.settings.timers.check_backs;
        if progress.checks >= most && self.transactions.has_room_aside() {
            return match self.catalog.find_topic(names::UNSETTLED_TOPIC).cloned() {
                Some(aside) => self.set_aside(position, half, &aside),
                // The transaction is due again after one more interval, and moves then.
                None => self.create_read_only_topic(names::UNSETTLED_TOPIC),
            };
        }
        let (producer, is_stand_in) = match self.choose_producer(half, producers, progress.checks) {
            Choice::Ask(producer) => (producer, false),
            Choice::StandIn(producer) => (producer, true),
            Choice::Nobody => {
                return warn_rarely!(
                    topic = ?half.topic, %position,
                    "a transaction waits for a producer of its sender's application; those that \
                     are connected differ in user, language or topics"
                );
            }
        };
        let checks = &mut self.transactions.checks;
        let Some(progress) = checks.progress.get_mut(&position) else { return };
        let had_waited = std::mem::replace(&mut progress.has_waited, is_stand_in);
        if is_stand_in && !had_waited {
            return checks.schedule(position, self.now.uptime + WAIT_FOR_SENDER.min(interval));
        }
        progress.checks = progress.checks.saturating_add(1);
        let record = Record { properties: &without_sender(half.properties), ..*half }.to_vec();
        self.notify(producer.client.connection, Notice::CheckTransaction { record });
    }
}
