//! The part of a member that outlives its store, and that its log is lent.

use super::peers::Peers;
use super::wire::{Body, Head, Message};
use super::{Address, DurableState, Job, MemberId, MemberOutput, MemberSettings};
use crate::model::{Now, Tenure};
use crate::store::Frame;
use fastrand::Rng;
use std::time::Duration;

pub(super) const TICKS_PER_ELECTION_TIMEOUT: u32 = 20;

pub(super) struct Context {
    pub settings: MemberSettings,
    /// After a change, call `mark_changed`.
    pub state: DurableState,
    is_state_changed: bool,
    pub is_saving: bool,
    pub peers: Peers,
    pub now: Now,
    pub rng: Rng,
    pub tenure: Tenure,
    pub read_tickets: u64,
    /// See `Report::avoids_leading`.
    pub avoids_leading: bool,
    /// The others and the status should hear of a change now, and not at the next tick.
    pub has_news: bool,
    pub outputs: Vec<MemberOutput>,
}

impl Context {
    pub fn new(settings: MemberSettings, state: DurableState, rng: Rng, now: Now) -> Self {
        Self {
            peers: Peers::new(settings.election_timeout),
            settings,
            state,
            is_state_changed: false,
            is_saving: false,
            now,
            rng,
            tenure: Tenure::default(),
            read_tickets: 0,
            avoids_leading: false,
            has_news: true,
            outputs: Vec::new(),
        }
    }

    /// The uptime that lies this many election timeouts ahead.
    pub fn after_timeouts(&self, count: u32) -> Duration {
        self.now.uptime + self.settings.election_timeout * count
    }

    pub fn mark_changed(&mut self) {
        (self.is_state_changed, self.has_news) = (true, true);
    }

    /// Starts to save the state if it has changed. Until this returns true, nothing may be written,
    /// committed or told to Raft's peers.
    pub fn is_state_saved(&mut self) -> bool {
        if self.is_state_changed && !self.is_saving {
            (self.is_state_changed, self.is_saving) = (false, true);
            self.outputs.push(MemberOutput::Job(Job::Save(Box::new(self.state.clone()))));
        }
        !self.is_saving
    }

    pub fn send(
        &mut self,
        address: Address,
        [from, to]: [MemberId; 2],
        body: Body,
        frames: Vec<Frame>,
    ) {
        let head = Head {
            set_id: self.state.set_id,
            from,
            address: self.settings.address.clone(),
            to,
            body,
        };
        self.outputs.push(MemberOutput::Send(address, Message { head, frames }));
    }

    /// A member whose list is behind must still answer a leader that is not on it.
    pub fn send_to_id(&mut self, to: MemberId, body: Body, frames: Vec<Frame>) {
        let listed = self.state.membership.find(to).map(|member| &member.address);
        if let Some(address) = listed.or_else(|| self.peers.address_of(to)).cloned() {
            self.send(address, [self.state.id, to], body, frames);
        }
    }
}
