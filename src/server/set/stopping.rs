//! What a member does between the signal to stop and the stop: it hands over, leaves the routes, and
//! relays for its clients until they have left.

use crate::config::ServeConfig;
use crate::replica::{MemberInput, Role, SetHandle};
use crate::server::channels::{Channels, CommitMessage};
use crate::server::housekeeping::Housekeeping;
use crate::server::listen::Acceptor;
use std::time::Instant;

/// A hand-over takes milliseconds, and one that fails is tried again within this many.
const TIMEOUTS_FOR_HAND_OVER: u32 = 6;

/// A second signal ends it at once.
pub(in crate::server) fn leave(
    config: &ServeConfig,
    set: &SetHandle,
    channels: &Channels,
    acceptor: &Acceptor,
    housekeeping: &mut Housekeeping<'_>,
) {
    let started = Instant::now();
    channels.to_commit(CommitMessage::Member(Box::new(MemberInput::Stopping)));
    let has_handed_over = || {
        let status = set.status();
        let leads = status.member(&status.address).is_some_and(|own| own.role == Role::Leader);
        let mut others = status.members.iter().filter(|it| it.address != status.address);
        let has_successor = others.any(|it| it.role.votes() && it.is_reachable && !it.is_stopping);
        let is_late = started.elapsed() >= config.election_timeout * TIMEOUTS_FOR_HAND_OVER;
        (status.is_stopping && (!has_successor || (!leads && status.leader.is_some()))) || is_late
    };
    if housekeeping.run_until(has_handed_over) {
        wait_for_clients(config, set, acceptor, housekeeping, started);
    }
}

fn wait_for_clients(
    config: &ServeConfig,
    set: &SetHandle,
    acceptor: &Acceptor,
    housekeeping: &mut Housekeeping<'_>,
    started: Instant,
) {
    housekeeping.run_until(|| {
        let status = set.status();
        let can_relay = status.leader.is_some() && !status.is_leader();
        !can_relay || acceptor.open_connections() == 0 || started.elapsed() >= config.stop_grace
    });
}
