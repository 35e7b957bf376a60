//! What a member does between the signal to stop and the stop: it hands over, leaves the routes, and
//! relays for its clients until they have left.

use crate::config::ServeConfig;
use crate::replica::{MemberInput, Role, SetHandle, SetStatus};
use crate::server::channels::{Channels, CommitMessage};
use crate::server::housekeeping::Housekeeping;
use crate::server::shard_driver::Control;
use flume::Sender;
use std::time::{Duration, Instant};

/// A hand-over takes milliseconds, and one that fails is tried again within this many.
const TIMEOUTS_FOR_HAND_OVER: u32 = 6;
const ANSWER_TIME: Duration = Duration::from_millis(50);

/// A second signal ends it at once.
pub(in crate::server) fn leave(
    config: &ServeConfig,
    set: &SetHandle,
    channels: &Channels,
    housekeeping: &mut Housekeeping<'_>,
) {
    let started = Instant::now();
    channels.to_commit(CommitMessage::Member(Box::new(MemberInput::Stopping)));
    let has_handed_over = || {
        let status = set.status();
        let leads = status.member(&status.address).is_some_and(|own| own.role == Role::Leader);
        let has_successor = has_successor(&status);
        let is_late = started.elapsed() >= config.election_timeout * TIMEOUTS_FOR_HAND_OVER;
        (status.is_stopping && (!has_successor || (!leads && status.leader.is_some()))) || is_late
    };
    if housekeeping.run_until(has_handed_over) {
        wait_for_clients(config, set, housekeeping, started);
    }
}

/// Returns early if no leader is in sight, since there is then nobody to relay to.
fn wait_for_clients(
    config: &ServeConfig,
    set: &SetHandle,
    housekeeping: &mut Housekeeping<'_>,
    started: Instant,
) {
    let (cores, mut last_led) = (housekeeping.cores, started);
    if has_successor(&set.status()) && has_clients(cores) {
        let grace = config.stop_grace;
        tracing::info!(
            "relaying for up to {grace:?}, until clients have moved; signal again to stop now"
        );
    }
    housekeeping.run_until(|| {
        let status = set.status();
        let has_leader = status.leader.is_some() && !status.is_leader();
        if has_leader {
            last_led = Instant::now();
        }
        let is_electing = has_successor(&status)
            && last_led.elapsed() < config.election_timeout * TIMEOUTS_FOR_HAND_OVER;
        !(has_leader || is_electing)
            || started.elapsed() >= config.stop_grace
            || !has_clients(cores)
    });
}

fn has_successor(status: &SetStatus) -> bool {
    let mut others = status.members.iter().filter(|it| it.address != status.address);
    others.any(|it| it.role.votes() && it.is_reachable && !it.is_stopping)
}

/// A core that is too busy to answer counts as having some.
fn has_clients(cores: &[Sender<Control>]) -> bool {
    let (answer, answers) = flume::bounded(cores.len());
    cores.iter().for_each(|core| drop(core.send(Control::HasClients(answer.clone()))));
    cores.iter().any(|_| answers.recv_timeout(ANSWER_TIME).unwrap_or(true))
}
