//! One member of a replica set, from its start to its stop.

mod changes;
mod joining;
mod reopening;
mod reporting;

use super::context::{Context, TICKS_PER_ELECTION_TIMEOUT};
use super::jobs::UnjoinedStore;
use super::log::Log;
use super::wire::{Body, Head, Message};
use super::{CommandReply, DurableState, MemberId, MemberInput, MemberOutput, MemberSettings};
use crate::disk::Space;
use crate::model::Now;
use crate::store::{Committer, Write};
use fastrand::Rng;
use reopening::{Damage, Store};
use std::collections::BTreeMap;
use std::time::Duration;

/// A clock that is further than this from the majority's would stamp messages and end timers wrongly.
const MOST_CLOCK_SKEW_MILLIS: u64 = 5000;

pub struct Member {
    cx: Context,
    store: Store,
    /// What the folder holds, as long as it belongs to no set.
    unjoined: Option<UnjoinedStore>,
    damage: Option<Damage>,
    /// Damage that a read meets before this uptime is left, since mending has just failed.
    next_mending: Duration,
    /// The id that a member with a damaged store asks the set to admit. It keeps its old one until then.
    new_id: Option<MemberId>,
    waits_in_a_row: u32,
    /// Why the store is closed, for the status.
    trouble: Option<String>,
    /// The command whose change of members has this sequence number.
    command: Option<(u64, CommandReply)>,
    space: Space,
    is_stopping: bool,
    next_tick: Duration,
    ticks: u32,
    has_been_in_step: bool,
    last_led_term: u32,
    elections: u64,
    mended_files: u64,
    /// The status's problems, each with the uptime at which it is to be logged.
    problems: BTreeMap<String, Option<Duration>>,
}

impl Member {
    /// `state` is what the file `replica` holds, or a new one with a random id. `seed` must be random
    /// too. The member starts with its store closed.
    pub fn new(settings: MemberSettings, state: DurableState, seed: u64, now: Now) -> Self {
        Self {
            cx: Context::new(settings, state, Rng::with_seed(seed), now),
            store: Store::Closed { until: Duration::ZERO },
            unjoined: None,
            damage: None,
            next_mending: Duration::ZERO,
            new_id: None,
            waits_in_a_row: 0,
            trouble: None,
            command: None,
            space: Space { used: 0, available: 0 },
            is_stopping: false,
            next_tick: now.uptime,
            ticks: 0,
            has_been_in_step: false,
            last_led_term: 0,
            elections: 0,
            mended_files: 0,
            problems: BTreeMap::new(),
        }
    }

    fn log(&self) -> Option<&Log> {
        if let Store::Open(log) = &self.store { Some(log) } else { None }
    }

    fn leading_log(&self) -> Option<&Log> {
        self.log().filter(|log| log.is_leader())
    }

    fn with_log(&mut self, call: impl FnOnce(&mut Log, &mut Context)) {
        if let Store::Open(log) = &mut self.store {
            call(log, &mut self.cx);
        }
    }

    /// For filling and finishing the writes that `poll_write` gives. `None` while the store is closed,
    /// which it never is with a write in flight.
    pub fn committer(&mut self) -> Option<&mut Committer> {
        if let Store::Open(log) = &mut self.store { Some(&mut log.committer) } else { None }
    }

    fn set_now(&mut self, now: Now) {
        self.cx.now = now;
        self.cx.peers.set_now(now);
    }

    /// `poll_write` must follow one or more of these.
    pub fn handle(&mut self, input: MemberInput, now: Now) {
        self.set_now(now);
        match input {
            MemberInput::Commit(input) => self.with_log(|log, _| log.handle(input)),
            MemberInput::Message(message) => self.receive(message),
            MemberInput::Disconnected(address) => {
                self.cx.peers.disconnect(&address);
                let id = self.cx.peers.known(&address).map(|peer| peer.id);
                self.with_log(|log, _| id.into_iter().for_each(|id| log.suspect(id)));
                self.cx.has_news = true;
            }
            MemberInput::Command(command, reply) => self.take_command(command, reply),
            MemberInput::Saved => self.cx.is_saving = false,
            MemberInput::Read(outcome) => self.with_log(|log, cx| log.finish_read(cx, outcome)),
            MemberInput::Reopened(reopened) => self.take_reopened(*reopened),
            MemberInput::Damaged(path) => self.note_damage(path),
            MemberInput::Space(space) => self.space = space,
            MemberInput::Stopping => {
                (self.is_stopping, self.cx.avoids_leading, self.cx.has_news) = (true, true, true)
            }
        }
    }

    fn receive(&mut self, Message { head, frames }: Message) {
        let Head { set_id, from, address, to, body } = head;
        let state = &self.cx.state;
        if address == self.cx.settings.address || from == state.id {
            return;
        }
        match body {
            Body::Raft(message) if (set_id, to) == (state.set_id, state.id) => {
                self.with_log(|log, cx| log.receive(cx, from, message, frames))
            }
            Body::Report(report)
                if set_id == state.set_id || set_id == 0 || !state.has_joined() =>
            {
                let leader = report.leader.as_ref().filter(|leader| leader.term >= state.term);
                if let Some(running) = leader.map(|leader| leader.running) {
                    self.with_log(|log, cx| log.follow_clock(cx, running));
                }
                self.cx.has_news |=
                    self.cx.peers.hear(address, [set_id, from, to], *report, self.cx.now);
            }
            _ => {}
        }
    }

    /// Does all that is due, and gives the next write if one may start. Call it until it gives none.
    pub fn poll_write(&mut self, now: Now) -> Option<Write> {
        self.set_now(now);
        let is_tick = self.next_tick <= now.uptime;
        if is_tick {
            // Ticks that a pause has skipped are not made up for: the others' messages come first.
            self.next_tick =
                now.uptime + self.cx.settings.election_timeout / TICKS_PER_ELECTION_TIMEOUT;
            self.ticks = self.ticks.wrapping_add(1);
            self.with_log(Log::tick);
        }
        if is_tick || self.cx.has_news {
            self.update_fitness();
            self.found_or_join();
            self.watch_damage();
            self.lead();
        }
        let mut write = None;
        self.with_log(|log, cx| write = log.poll_write(cx));
        self.answer_command();
        self.close_or_reopen();
        if is_tick || self.cx.has_news {
            self.report(is_tick);
        }
        write
    }

    fn update_fitness(&mut self) {
        self.cx.avoids_leading = self.is_stopping
            || self.damage.is_some()
            || self.cx.peers.own_clock_skew_millis().unsigned_abs() > MOST_CLOCK_SKEW_MILLIS
            || self.log().is_none_or(|log| log.closing.is_some() || log.is_disk_stalled(&self.cx));
    }

    pub fn take_outputs(&mut self) -> impl Iterator<Item = MemberOutput> {
        self.cx.outputs.drain(..)
    }

    /// When `poll_write` has work even if no input comes.
    pub fn next_deadline(&self) -> Duration {
        let log = self.log().filter(|log| log.closing.is_none() && !self.cx.is_saving);
        log.and_then(|log| log.committer.next_deadline())
            .map_or(self.next_tick, |due| due.min(self.next_tick))
    }
}
