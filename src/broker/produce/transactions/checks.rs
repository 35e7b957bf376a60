//! Check-backs: asking a live producer of the group how an open transaction ended.
//!
//! A transaction that is due joins its group's backlog. Groups with a backlog take turns, one batch
//! of checks at a time. A group with no producer gets no turn until one joins, so waiting costs
//! nothing and uses up no check. None of this is logged: after a restart, a transaction has all
//! its checks again.

use super::sender::{Choice, choose_producer, without_sender};
use super::service::Transactions;
use crate::broker::access::{Action, Resource};
use crate::broker::catalog::create_read_only_topic;
use crate::broker::membership::{Member, Role};
use crate::broker::produce::timers::CheckBacks;
use crate::broker::usage::Held;
use crate::broker::{Context, Notice};
use crate::model::{LogPosition, TopicId, names};
use crate::runtime::warn_rarely;
use crate::store::Room;
use crate::wire::record::Record;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// How long a gRPC sender has to connect again before a producer like it is asked.
const WAIT_FOR_SENDER: Duration = Duration::from_secs(15);
/// The Java client answers on one thread, and drops checks when 2,000 are waiting.
const BATCH_PAUSE: Duration = Duration::from_millis(20);
const BATCH_CHECKS: usize = 32;
const BATCH_BYTES: u32 = 256 << 10;
/// Those that are set aside take at most one in this many bytes of the memory for what waits.
const SET_ASIDE_SHARE: usize = 16;
const DUE_PER_TICK: usize = 1024;

struct CheckState {
    group: Arc<str>,
    due: Duration,
    checks: u32,
    /// A check has been put off for the sender, which has not been seen since.
    has_waited: bool,
    /// While it is being set aside.
    is_paused: bool,
}

#[derive(Default)]
pub(super) struct Checks {
    progress: BTreeMap<LogPosition, CheckState>,
    schedule: BTreeSet<(Duration, LogPosition)>,
    backlogs: BTreeMap<Arc<str>, BTreeSet<LogPosition>>,
    /// The groups with a backlog that may have a producer, as a queue and as a set.
    queue: VecDeque<Arc<str>>,
    queued: BTreeSet<Arc<str>>,
    /// The answers that the present batch waits for.
    awaited: usize,
    next_batch: Duration,
}

impl Checks {
    pub(super) fn add(&mut self, position: LogPosition, group: Arc<str>, due: Duration) {
        let state = CheckState { group, due, checks: 0, has_waited: false, is_paused: false };
        self.progress.insert(position, state);
        self.schedule.insert((due, position));
    }

    fn schedule(&mut self, position: LogPosition, due: Duration) {
        let Some(progress) = self.progress.get_mut(&position) else { return };
        self.schedule.remove(&(progress.due, position));
        progress.due = due;
        self.schedule.insert((due, position));
    }

    pub(super) fn forget(&mut self, position: LogPosition) {
        if let Some(progress) = self.progress.remove(&position) {
            self.schedule.remove(&(progress.due, position));
            self.leave_backlog(position, &progress.group);
        }
    }

    pub(super) fn pause(&mut self, position: LogPosition, is_paused: bool) {
        self.progress.entry(position).and_modify(|progress| progress.is_paused = is_paused);
    }

    fn leave_backlog(&mut self, position: LogPosition, group: &str) {
        if self.backlogs.get_mut(group).is_some_and(|it| it.remove(&position) && it.is_empty()) {
            self.backlogs.remove(group);
        }
    }

    pub(super) fn enqueue(&mut self, group: &Arc<str>) {
        if self.backlogs.contains_key(group) && self.queued.insert(group.clone()) {
            self.queue.push_back(group.clone());
        }
    }

    fn batch_due(&self) -> Option<Duration> {
        (self.awaited == 0 && !self.queue.is_empty()).then_some(self.next_batch)
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.schedule.first().map(|first| first.0).into_iter().chain(self.batch_due()).min()
    }
}

impl Transactions {
    pub(super) fn check_due(&mut self, cx: &mut Context<'_>) {
        let (now, checks) = (cx.now.uptime, &mut self.checks);
        for _ in 0..DUE_PER_TICK {
            let Some(&(_, position)) = checks.schedule.first().filter(|it| it.0 <= now) else {
                break;
            };
            checks.schedule.pop_first();
            let group = &checks.progress[&position].group.clone();
            checks.backlogs.entry(group.clone()).or_default().insert(position);
            checks.enqueue(group);
        }
        if checks.batch_due().is_some_and(|due| due <= now)
            && let Some(group) = checks.queue.pop_front()
        {
            checks.queued.remove(&group);
            checks.awaited = 1;
            self.find_producers(cx, group);
        }
    }

    fn find_producers(&self, cx: &mut Context<'_>, group: Arc<str>) {
        let home = cx.layout.id;
        cx.tell(cx.layout.shard_of_group(&group), move |services, cx| {
            let members = services.membership.members(Role::Producer, &group);
            let producers: Vec<_> = members.cloned().collect();
            cx.tell(home, move |services, cx| {
                services.transactions.checks.awaited -= 1;
                if !producers.is_empty() {
                    services.transactions.check_batch(cx, &group, &producers);
                }
            });
        });
    }

    fn check_batch(&mut self, cx: &mut Context<'_>, group: &Arc<str>, members: &[Member]) {
        let (now, mut bytes) = (cx.now.uptime, 0);
        let interval = cx.settings.timers.check_backs.interval;
        let mut by_topic = BTreeMap::new();
        for _ in 0..BATCH_CHECKS {
            let checks = &mut self.checks;
            let first = checks.backlogs.get(group).and_then(BTreeSet::first);
            let Some(&position) = first.filter(|_| bytes < BATCH_BYTES) else { break };
            checks.leave_backlog(position, group);
            checks.schedule(position, now + interval);
            checks.next_batch = now + BATCH_PAUSE;
            let Some(half) = cx.state.transactions.unsettled(position) else { continue };
            let producers = by_topic.entry(half.topic);
            let producers = producers.or_insert_with(|| self.producers_of(cx, half.topic, members));
            if producers.is_empty() {
                continue;
            }
            let producers = Arc::clone(producers);
            bytes += half.bytes;
            self.checks.awaited += 1;
            self.read_half(cx, position, move |services, cx, half| {
                services.transactions.checks.awaited -= 1;
                match half {
                    Ok(half) => services.transactions.check(cx, position, &half, &producers),
                    Err(error) => tracing::warn!("cannot check a transaction yet: {error}"),
                }
            });
        }
        self.checks.enqueue(group);
    }

    /// A check holds the message, and anyone may join a producer group. So only a client that may
    /// send to the topic is asked.
    fn producers_of(&self, cx: &Context<'_>, topic: TopicId, members: &[Member]) -> Arc<[Member]> {
        let Some(topic) = cx.catalog.topic_by_id(topic) else { return Arc::default() };
        let may_send = |it: &&Member| {
            cx.settings.access.allows(
                cx.catalog,
                &it.client,
                Action::Pub,
                Resource::Topic(&topic.name),
            )
        };
        members.iter().filter(may_send).cloned().collect()
    }

    fn check(
        &mut self,
        cx: &mut Context<'_>,
        position: LogPosition,
        half: &Record<'_>,
        producers: &[Member],
    ) {
        // On a full disk the answer could not be stored, and the check would be wasted.
        let is_useful =
            self.undecided(cx, position).is_some() && cx.store.room() < Room::NoReleases;
        let progress = self.checks.progress.get(&position);
        let Some(progress) = progress.filter(|it| is_useful && !it.is_paused) else { return };
        let CheckBacks { most, interval, .. } = cx.settings.timers.check_backs;
        // Without room it stays open, so it counts against its sender, and its checks go on.
        let shared = cx.usage.shared();
        let has_room = shared.count(Held::SetAside) * Held::SetAside.bytes()
            < shared.memory_bytes() / SET_ASIDE_SHARE;
        if progress.checks >= most && has_room {
            return match cx.catalog.find_topic(names::UNSETTLED_TOPIC).cloned() {
                Some(aside) => self.set_aside(cx, position, half, &aside),
                // The transaction is due again after one more interval, and moves then.
                None => create_read_only_topic(cx, names::UNSETTLED_TOPIC),
            };
        }
        let (producer, is_stand_in) = match choose_producer(cx, half, producers, progress.checks) {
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
        let checks = &mut self.checks;
        let Some(progress) = checks.progress.get_mut(&position) else { return };
        let had_waited = std::mem::replace(&mut progress.has_waited, is_stand_in);
        if is_stand_in && !had_waited {
            return checks.schedule(position, cx.now.uptime + WAIT_FOR_SENDER.min(interval));
        }
        progress.checks = progress.checks.saturating_add(1);
        let record = Record { properties: &without_sender(half.properties), ..*half }.to_vec();
        cx.notify(producer.client.connection, Notice::CheckTransaction { record });
    }
}
