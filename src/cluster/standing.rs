//! How a member of a replica set registers: the leader as id 0, and the others as slaves.

use super::host_of;
use crate::config::join_host_port;
use crate::replica::{MemberStatus, Phase, SetHandle, SetStatus};
use std::time::{Duration, Instant};

/// A former leader stays id 0 for this long while no other is known. It holds requests meanwhile, and
/// a producer that found no id 0 in its route would fail its sends.
const ELECTION_TIME: Duration = Duration::from_millis(2500);

#[derive(Clone)]
pub struct SetSettings {
    pub handle: SetHandle,
    /// Only the leader registers, since a name server knows a broker by its address.
    pub has_shared_address: bool,
}

/// The default is a lone broker's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Standing {
    pub broker_id: u64,
    /// A name server keeps the broker with the higher one, which shuts out an old leader.
    pub term: u64,
}

/// It keeps its number while others come and go from the routes.
pub(super) fn slave_id(status: &SetStatus) -> Option<u64> {
    let mut numbered = (1..).zip(&status.members);
    numbered.find(|(_, member)| member.address == status.address).map(|(id, _)| id)
}

/// Whether the broker that is registered at `address` is a member of this set.
pub(super) fn is_member(status: &SetStatus, address: &str) -> bool {
    let has_it = |member: &MemberStatus| match &member.profile {
        Some(profile) => join_host_port(&profile.host, profile.broker_port) == address,
        None => host_of(&member.address) == host_of(address),
    };
    status.members.iter().any(has_it)
}

pub(super) struct StandingWatch {
    set: Option<SetSettings>,
    /// When it was last seen to lead, and in which term.
    last_led: Option<(Instant, u64)>,
}

impl StandingWatch {
    pub fn new(set: Option<SetSettings>) -> Self {
        Self { set, last_led: None }
    }

    /// `None` while this member is not to be registered.
    pub fn read(&mut self, now: Instant) -> Option<Standing> {
        let Some(set) = &self.set else { return Some(Standing::default()) };
        let status = set.handle.status();
        if !matches!(status.phase, Phase::CatchingUp | Phase::Running) {
            return None;
        }
        if status.is_leader() {
            self.last_led = Some((now, status.term));
        } else {
            self.last_led.take_if(|led| status.leader.is_some() || led.0 + ELECTION_TIME <= now);
        }
        match self.last_led {
            Some((_, term)) => Some(Standing { broker_id: 0, term }),
            None if status.is_stopping || set.has_shared_address => None,
            None => Some(Standing { broker_id: slave_id(&status)?, term: status.term }),
        }
    }
}
