//! What a member has last heard from each of the others.

use super::wire::{LeaderReport, Report};
use super::{Address, MemberId};
use crate::model::Now;
use std::collections::BTreeMap;
use std::time::Duration;

/// Newcomers and removed members are heard too, but only a few.
const MOST_PEERS: usize = 32;

pub(super) struct Peer {
    pub id: MemberId,
    pub set_id: u64,
    /// The id under which it knows this member.
    pub knows_us_as: MemberId,
    pub report: Report,
    pub clock_skew_millis: i64,
    heard_at: Duration,
    is_connected: bool,
}

pub(super) struct Peers {
    all: BTreeMap<Address, Peer>,
    election_timeout: Duration,
    now: Duration,
}

impl Peers {
    pub fn new(election_timeout: Duration) -> Self {
        Self { all: BTreeMap::new(), election_timeout, now: Duration::ZERO }
    }

    pub fn set_now(&mut self, now: Now) {
        self.now = now.uptime;
    }

    /// Returns whether the others should see the change at once.
    pub fn hear(
        &mut self,
        address: Address,
        [set_id, id, knows_us_as]: [u64; 3],
        report: Report,
        now: Now,
    ) -> bool {
        let summary = |id, it: &Report| {
            (id, it.phase, it.is_stopping, it.leader.as_ref().map(|it| (it.term, it.is_serving)))
        };
        let before = self.reachable(&address).map(|known| summary(known.id, &known.report));
        let is_news = before != Some(summary(id, &report));
        if self.all.len() >= MOST_PEERS {
            let oldest = self.all.values().map(|peer| peer.heard_at).min();
            self.all.retain(|_, peer| Some(peer.heard_at) > oldest);
        }
        let (clock_skew_millis, heard_at) = (report.wall.saturating_sub(now.wall), now.uptime);
        let peer = Peer {
            id,
            set_id,
            knows_us_as,
            report,
            clock_skew_millis,
            heard_at,
            is_connected: true,
        };
        self.all.insert(address, peer);
        is_news
    }

    pub fn disconnect(&mut self, address: &str) {
        self.all.get_mut(address).into_iter().for_each(|peer| peer.is_connected = false);
    }

    /// However long ago it was heard.
    pub fn known(&self, address: &str) -> Option<&Peer> {
        self.all.get(address)
    }

    fn is_heard_within(&self, peer: &Peer, time: Duration) -> bool {
        peer.is_connected && self.now < peer.heard_at + time
    }

    pub fn reachable(&self, address: &str) -> Option<&Peer> {
        self.known(address).filter(|peer| self.is_heard_within(peer, 2 * self.election_timeout))
    }

    pub fn all_reachable(&self) -> impl Iterator<Item = (&Address, &Peer)> {
        self.all.iter().filter(|(address, _)| self.reachable(address).is_some())
    }

    pub fn address_of(&self, id: MemberId) -> Option<&Address> {
        self.all.iter().find(|(_, peer)| peer.id == id).map(|found| found.0)
    }

    /// The one with the highest term, if that is not below `least_term`.
    pub fn leader(&self, least_term: u32) -> Option<(&Address, &LeaderReport)> {
        let heard =
            self.all.iter().filter(|(_, peer)| self.is_heard_within(peer, self.election_timeout));
        let leaders =
            heard.filter_map(|(address, peer)| Some((address, peer.report.leader.as_ref()?)));
        leaders.max_by_key(|leader| leader.1.term).filter(|leader| leader.1.term >= least_term)
    }

    /// How far this member's clock is ahead of the middle one. Two clocks have no majority.
    pub fn own_clock_skew_millis(&self) -> i64 {
        let others = self.all_reachable().map(|(_, peer)| peer.clock_skew_millis);
        let mut skews = Vec::from_iter(others.chain([0]));
        skews.sort_unstable();
        let middle = [skews[(skews.len() - 1) / 2], skews[skews.len() / 2]];
        middle.into_iter().min_by_key(|skew| skew.unsigned_abs()).unwrap_or(0).saturating_neg()
    }
}
