//! Serves the pops that wait at a desk, oldest first, whenever it may have something for them.

use super::ledger::Change;
use super::line::Waiting;
use super::round::Pick;
use super::{DeskKey, IN_FLIGHT_PER_GROUP, IN_FLIGHT_PER_SHARD, MAX_HOLD, queue_key};
use super::{PopOptions, PopRequest, Popped};
use crate::broker::{BrokerError, BrokerResult, ConnectionId, Reply, Shard};
use crate::model::{QueueId, TopicId};
use crate::store::{Found, Plan, QueueKey};
use std::time::Duration;

const WAITING_PER_DESK: usize = 16_384;
const WAITING_PER_SHARD: usize = 200_000;
/// The queues of a topic count once for each group that pops it.
const QUEUES_PER_SHARD: usize = 1_000_000;
const ROUNDS_PER_TURN: usize = 4;
const DESKS_PER_TICK: usize = 16;
/// How long past its hold a pop may go on through messages that its filter refuses.
const SCAN_GRACE: Duration = Duration::from_millis(500);

impl Shard {
    pub(super) fn pop(
        &mut self,
        topic: TopicId,
        request: PopRequest,
        terms: PopOptions,
        reply: Reply<Popped>,
    ) {
        let key = (topic, request.group.clone());
        let asked = (self.now.uptime + request.hold.min(MAX_HOLD)).as_nanos();
        let deadline =
            Duration::from_nanos(asked.next_multiple_of(terms.slack.as_nanos().max(1)) as u64);
        let admitted = self.admit_pop(&key, &request);
        if let Err(error) = admitted.and_then(|()| self.note_pop_filter(&key, &request, deadline)) {
            return reply.send(self, Err(error));
        }
        self.pops.pops_so_far += 1;
        let number = self.pops.pops_so_far;
        self.pops.waiting.insert((request.connection, number), key.clone());
        self.pops.open_desk(&key).waiting.put(Waiting { request, terms, number, deadline, reply });
        self.serve_desk(&key);
    }

    fn admit_pop(&mut self, key: &DeskKey, request: &PopRequest) -> BrokerResult<()> {
        self.check_topic_exists(key.0)?;
        self.check_log_has_room()?;
        let limit = |what, limit| Err(BrokerError::Limit { what, limit });
        if self.pops.waiting.len() >= WAITING_PER_SHARD {
            return limit("waiting pops on one core", WAITING_PER_SHARD);
        }
        if self.pops.desk(key).is_some_and(|desk| desk.waiting.len() >= WAITING_PER_DESK) {
            return limit("waiting pops of one group on one topic", WAITING_PER_DESK);
        }
        self.survey(key, request.starts_at_newest)
    }

    /// Brings the desk in line with the number of the topic's read queues.
    fn survey(&mut self, key: &DeskKey, starts_at_newest: bool) -> BrokerResult<()> {
        let count = self.catalog.topic_by_id(key.0).map_or(0, |topic| topic.config.read_queues);
        let known = self.pops.desk(key).map(|desk| desk.surveyed);
        if known == Some(count) {
            return Ok(());
        }
        let known = known.unwrap_or(0);
        let total = self.pops.surveyed - known as usize + count as usize;
        if total > QUEUES_PER_SHARD {
            let what = "popped queues on one core";
            return Err(BrokerError::Limit { what, limit: QUEUES_PER_SHARD });
        }
        self.pops.surveyed = total;
        let desk = self.pops.open_desk(key);
        desk.surveyed = count;
        desk.ready.split_off(&QueueId(count));
        for id in (known..count).map(QueueId) {
            let range = self.store.range(queue_key(key, id));
            // An empty queue gets an offset too, or after a restart the group would seem new to it.
            // A start that a helper must look for is left to the first pop that comes to the queue.
            if self.offsets.get(&key.1, queue_key(key, id)).is_none()
                && let Plan::Ready(start) = self.first_popped_offset(key, id, starts_at_newest)
            {
                self.decide_pop(key, id, Change::Start(start));
            }
            if range.end.0 > 0 {
                self.pops.open_desk(key).mark_ready(id);
            }
        }
        Ok(())
    }

    fn serve_desk(&mut self, key: &DeskKey) {
        let now = self.now.uptime;
        self.schedule_desk(key, None);
        if self.pops.desk(key).is_none_or(|desk| desk.is_reading) {
            return;
        }
        self.expire_pop_filters(key);
        self.log_whether_filters_differ(key);
        let has_room = self.pops.room_in_flight(key) > 0;
        let desk = self.pops.open_desk(key);
        desk.time_out(now);
        if has_room {
            std::mem::take(&mut desk.stalled).into_iter().for_each(|id| desk.mark_ready(id));
        }
        let (mut from, mut rounds) = (0, 0);
        while let Some(waiting) = self.pops.open_desk(key).take_candidate(from) {
            if rounds == ROUNDS_PER_TURN || self.pops.has_scanned {
                self.pops.open_desk(key).waiting.put(waiting);
                return self.schedule_desk(key, Some(now));
            }
            from = waiting.number;
            let Some(round) = self.plan_round(key, &waiting) else {
                from += 1;
                if waiting.deadline <= now {
                    self.answer_empty_pop(key, waiting);
                } else {
                    self.pops.open_desk(key).waiting.put(waiting);
                }
                continue;
            };
            rounds += 1;
            // What this pop passes over may free a message for an older one with another filter.
            if self.pops.open_desk(key).filters.differ {
                from = 0;
            }
            match round.into_read() {
                (picks, Plan::Ready(found)) => self.finish_round(key, waiting, &picks, found),
                (picks, plan) => return self.read_round(key.clone(), waiting, picks, plan),
            }
        }
        let due = if self.is_stopping { Duration::MAX } else { now };
        while let Some(waiting) = self.pops.open_desk(key).waiting.take_due(due) {
            self.answer_empty_pop(key, waiting);
        }
        let next_number = self.pops.pops_so_far + 1;
        let desk = self.pops.open_desk(key);
        desk.first_unexamined = next_number;
        let times = [desk.waiting.next_deadline(), desk.next_timeout(), desk.filters.next_expiry()];
        let next = times.into_iter().flatten().min();
        self.schedule_desk(key, next);
    }

    fn read_round(
        &mut self,
        key: DeskKey,
        waiting: Waiting,
        picks: Vec<Pick>,
        plan: Plan<Vec<Found>>,
    ) {
        self.pops.open_desk(&key).is_reading = true;
        self.read(plan, move |shard, found| {
            // The topic or the group may have been deleted meanwhile.
            let Some(desk) = shard.pops.desk(&key) else {
                return shard.answer_pop(waiting, Ok(Popped::default()));
            };
            desk.is_reading = false;
            match found {
                Ok(found) => shard.finish_round(&key, waiting, &picks, found),
                // The next round learns the queue's new start.
                Err(BrokerError::Expired) => shard.finish_round(&key, waiting, &[], Vec::new()),
                Err(error) => shard.answer_pop(waiting, Err(error)),
            }
            shard.serve_desk(&key);
        });
    }

    /// Answers the pop, or puts it back in line.
    fn finish_round(&mut self, key: &DeskKey, waiting: Waiting, picks: &[Pick], found: Vec<Found>) {
        let popped = self.hand_out(key, &waiting, picks, found);
        if waiting.terms.is_leased {
            self.lease(key, &popped, (waiting.request.connection, waiting.terms.number));
        }
        // Its member has changed its filter, or has gone while a helper read.
        let is_gone = self.pops.open_desk(key).filters.set_of(&waiting.request.filter) == 0;
        let is_late = self.now.uptime >= waiting.deadline + SCAN_GRACE;
        let may_go_on = !is_late && !is_gone && !self.is_stopping;
        if popped.messages.is_empty() && may_go_on {
            let desk = self.pops.open_desk(key);
            // What it was to be given again may have changed while a helper read it.
            if picks.iter().any(|pick| matches!(pick, Pick::Repeated(..))) {
                desk.first_unexamined = desk.first_unexamined.min(waiting.number);
            }
            desk.waiting.put(waiting);
        } else if !popped.messages.iter().any(|message| message.is_ordered) {
            self.answer_pop(waiting, Ok(popped));
        } else {
            let queues = &mut self.pops.open_desk(key).queues;
            for message in &popped.messages {
                if let Some(queue) = queues.get_mut(&message.receipt.queue) {
                    let taker = (waiting.request.connection, waiting.terms.number);
                    queue.note_taker(message.receipt.offset, taker);
                }
            }
            // A restart that forgot this batch would give its messages a second holder.
            self.log_pops(key, |shard, stored| shard.answer_pop(waiting, stored.and(Ok(popped))));
        }
    }

    fn explain_empty_pop(&mut self, key: &DeskKey) -> BrokerResult<Popped> {
        if self.pops.open_desk(key).in_flight >= IN_FLIGHT_PER_GROUP {
            let what = "unacknowledged messages of one group on one topic";
            return Err(BrokerError::Limit { what, limit: IN_FLIGHT_PER_GROUP });
        }
        if self.pops.in_flight >= IN_FLIGHT_PER_SHARD {
            let what = "unacknowledged messages on one core";
            return Err(BrokerError::Limit { what, limit: IN_FLIGHT_PER_SHARD });
        }
        Ok(Popped::default())
    }

    fn answer_empty_pop(&mut self, key: &DeskKey, waiting: Waiting) {
        let answer = self.explain_empty_pop(key);
        self.answer_pop(waiting, answer);
    }

    fn answer_pop(&mut self, waiting: Waiting, answer: BrokerResult<Popped>) {
        self.pops.waiting.remove(&(waiting.request.connection, waiting.number));
        waiting.reply.send(self, answer);
    }

    pub(super) fn cancel_pop(&mut self, key: &DeskKey, from: ConnectionId, terms: PopOptions) {
        if let Some(waiting) = self.pops.desk(key).and_then(|it| it.waiting.take_named(from, terms))
        {
            self.answer_pop(waiting, Ok(Popped::default()));
        }
    }

    fn schedule_desk(&mut self, key: &DeskKey, at: Option<Duration>) {
        let Some(desk) = self.pops.desk(key) else { return };
        let at = at.filter(|_| !desk.waiting.is_empty());
        let old = std::mem::replace(&mut desk.served_next, at);
        if old != at {
            old.map(|old| self.pops.agenda.remove(&(old, key.clone())));
            self.pops.agenda.extend(at.map(|at| (at, key.clone())));
        }
    }

    /// Has the next tick serve the desk, unless an earlier one is to.
    pub(super) fn wake_desk(&mut self, key: &DeskKey) {
        let planned = self.pops.desk(key).and_then(|desk| desk.served_next);
        self.schedule_desk(key, Some(planned.unwrap_or(Duration::MAX).min(self.now.uptime)));
    }

    pub(in crate::broker) fn wake_pops(&mut self, grown: QueueKey) {
        let Some(desks) = self.pops.desks.get_mut(&grown.topic) else { return };
        let mut awaited = Vec::new();
        for (group, desk) in desks {
            desk.mark_ready(grown.queue);
            if !desk.waiting.is_empty() {
                awaited.push((grown.topic, group.clone()));
            }
        }
        for key in awaited {
            // The queue may be new. If it is over the limit, the next pop is told.
            self.survey(&key, false).ok();
            self.wake_desk(&key);
        }
    }

    pub(in crate::broker) fn serve_due_pops(&mut self) {
        let due = self.pops.agenda.iter().take_while(|first| first.0 <= self.now.uptime);
        for (_, key) in due.take(DESKS_PER_TICK).cloned().collect::<Vec<_>>() {
            if self.pops.has_scanned {
                break;
            }
            self.serve_desk(&key);
        }
        self.pops.has_scanned = false;
        self.sweep_pops();
        self.log_due_pops();
    }

    /// Answers a connection's pops with nothing: no one may be there to take a message.
    pub(in crate::broker) fn release_pops_of(&mut self, connection: ConnectionId) {
        let theirs = self.pops.waiting.range((connection, 0)..=(connection, u64::MAX));
        self.release_pops(theirs.map(|(id, key)| (id.1, key.clone())).collect());
        self.forget_pop_filters_of(connection);
    }

    fn release_pops(&mut self, pops: Vec<(u64, DeskKey)>) {
        for (number, key) in pops {
            if let Some(waiting) = self.pops.desk(&key).and_then(|desk| desk.waiting.take(number)) {
                self.answer_pop(waiting, Ok(Popped::default()));
            }
        }
    }

    pub(in crate::broker) fn stop_pops(&mut self) {
        self.release_pops(self.pops.waiting.iter().map(|(id, key)| (id.1, key.clone())).collect());
        self.log_pops_of_desks(usize::MAX);
    }

    /// Drops the state of the chosen topics and groups.
    pub(in crate::broker) fn forget_pops(&mut self, is_chosen: impl Fn(TopicId, &str) -> bool) {
        let (pops, mut released) = (&mut self.pops, Vec::new());
        pops.journal.remove(|key| is_chosen(key.0, &key.1));
        pops.agenda.retain(|(_, key)| !is_chosen(key.0, &key.1));
        pops.filter_uses.retain(|(_, key, _)| !is_chosen(key.0, &key.1));
        pops.desks.retain(|&topic, desks| {
            desks.retain(|group, desk| {
                let is_chosen = is_chosen(topic, group);
                if is_chosen {
                    pops.in_flight -= desk.in_flight;
                    pops.held_back -= desk.held_back;
                    pops.surveyed -= desk.surveyed as usize;
                    released.extend(desk.waiting.take_all());
                }
                !is_chosen
            });
            !desks.is_empty()
        });
        released.into_iter().for_each(|waiting| self.answer_pop(waiting, Ok(Popped::default())));
    }
}
