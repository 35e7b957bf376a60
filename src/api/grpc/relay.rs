//! Finds the leader for a new connection of a member, and ends a relay when it must.
//!
//! The client's TLS ends here. Its HTTP/2 passes through unread, so the leader serves it as it does
//! its own clients.

use super::budget::CONNECTION_BYTES;
use super::connection::{Connection, Path};
use super::member::{HOLD_TIME, Member};
use super::pipe::Pipes;
use super::{Grpc, leaderless, note_refusal};
use crate::api::budget::ConnectionPermit;
use crate::peer::{Purpose, RelayHeader, RelayProtocol};
use crate::replica::Address;
use crate::runtime::{self, Stream, TLS_SESSION_MEMORY, warn_rarely};
use crate::wire::grpc::relayed::ACCEPTED;
use futures_lite::FutureExt;
use std::future::poll_fn;
use std::os::fd::AsFd;
use std::task::Poll;
use std::time::Duration;

const REDIAL_PAUSE: Duration = Duration::from_millis(100);
/// A former leader may still be sending its last answers, so its relays end only once it is quiet.
/// While no other leads, it may be in the middle of a hand-over, and gets longer.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const QUIET_CHECKS_WITH_NEW_LEADER: u32 = 2;
const QUIET_CHECKS_WITH_NO_LEADER: u32 = 15;
/// A client that does not take those last answers is not waited for longer than this.
const MOST_CHECKS: u32 = 50;

enum Found {
    /// This member leads, or none does.
    Nobody,
    Leader(Address, Stream),
    /// The connection is closed, or this member stops.
    Unwanted,
}

enum Event {
    Ended,
    MustReset,
    StatusChanged,
}

async fn open_link(member: &Member, leader: &str, header: RelayHeader) -> Option<Stream> {
    let link = member.dialer.dial(leader, Purpose::Relay(header)).await.ok()?;
    let mut answer = [0];
    link.read_exact(&mut answer).await.ok()?;
    (answer == [ACCEPTED]).then_some(link)
}

/// A relay has a second socket, and may have a second TLS session.
fn reserve_link(member: &Member, permit: &mut ConnectionPermit) -> bool {
    let bytes = CONNECTION_BYTES + if member.dialer.is_tls() { TLS_SESSION_MEMORY } else { 0 };
    permit.descriptor.grow_to(2) && permit.memory.as_mut().is_some_and(|it| it.grow_to(bytes))
}

impl Grpc {
    /// Gives the stream back if this member is to answer its calls. Otherwise it returns when the
    /// connection has ended.
    pub(super) async fn relay_if_needed(
        &self,
        member: &Member,
        connection: &Connection,
        client: Stream,
        permit: &mut ConnectionPermit,
    ) -> Option<Stream> {
        if member.is_leading() {
            return Some(client);
        } else if member.status().leader.is_none()
            && leaderless::is_turned_away(connection.peer.ip())
        {
            return None;
        } else if !reserve_link(member, permit) {
            note_refusal();
            return None;
        }
        match self.find_leader(member, connection, client.is_tls()).await {
            Found::Nobody => return Some(client),
            Found::Leader(leader, link) => {
                let (open, share) =
                    (permit.descriptor.pool().used(), self.budget.memory.socket_bytes);
                runtime::size_socket_buffers(link.socket().as_fd(), open, share);
                self.relay(member, connection, client, (leader, link)).await;
            }
            Found::Unwanted => {}
        }
        None
    }

    /// Holds the connection during an election. The client has not been sent HTTP/2's settings yet, so
    /// it keeps its calls back, and none of them fails.
    async fn find_leader(&self, member: &Member, connection: &Connection, is_tls: bool) -> Found {
        let (client, dialled) = (connection.peer, connection.local);
        let header = RelayHeader { protocol: RelayProtocol::Grpc, client, dialled, is_tls };
        let other_leader = || {
            let status = member.status();
            status.leader.clone().filter(|_| !status.is_leader())
        };
        let is_unwanted = || connection.is_closed() || self.shutdown.has_begun();
        let search = async {
            while !member.is_leading() && !is_unwanted() {
                let Some(leader) = other_leader() else {
                    connection.wake_driver.wait().await;
                    continue;
                };
                let dial = async {
                    loop {
                        if let Some(link) = open_link(member, &leader, header).await {
                            return Some(link);
                        }
                        runtime::sleep(REDIAL_PAUSE).await;
                    }
                };
                let outdated = async {
                    while other_leader().as_ref() == Some(&leader) && !is_unwanted() {
                        connection.wake_driver.wait().await;
                    }
                    None
                };
                if let Some(link) = dial.or(outdated).await {
                    return Found::Leader(leader, link);
                }
            }
            if is_unwanted() { Found::Unwanted } else { Found::Nobody }
        };
        let patience = if other_leader().is_some() { HOLD_TIME } else { member.hold_time_left() };
        runtime::within(patience, search).await.unwrap_or_else(|| {
            if let Some(leader) = other_leader() {
                warn_rarely!("cannot relay gRPC clients: the leader {leader:?} takes none");
            }
            connection.held_for.set(patience);
            Found::Nobody
        })
    }

    /// Passes bytes both ways until one end closes, or `leader` has lost the lead.
    async fn relay(
        &self,
        member: &Member,
        connection: &Connection,
        client: Stream,
        (leader, link): (Address, Stream),
    ) {
        connection.path.set(Path::Relayed);
        let mut pipes = Pipes::new(client, link);
        let (mut checks, mut quiet_checks) = (0, 0);
        loop {
            let now_leading = member.status().leader.clone();
            let run = self.run_pipes(connection, &mut pipes);
            let event = if now_leading.as_ref() == Some(&leader) {
                (checks, quiet_checks) = (0, 0);
                Some(run.await)
            } else {
                runtime::within(CHECK_INTERVAL, run).await
            };
            match event {
                Some(Event::Ended) => return pipes.close().await,
                Some(Event::MustReset) => return pipes.reset(),
                Some(Event::StatusChanged) => continue,
                None => checks += 1,
            }
            quiet_checks = if pipes.has_leader_been_quiet() { quiet_checks + 1 } else { 0 };
            let most_quiet_checks = match now_leading {
                Some(_) => QUIET_CHECKS_WITH_NEW_LEADER,
                None => QUIET_CHECKS_WITH_NO_LEADER,
            };
            if quiet_checks >= most_quiet_checks || checks >= MOST_CHECKS {
                return pipes.reset();
            }
        }
    }

    async fn run_pipes(&self, connection: &Connection, pipes: &mut Pipes) -> Event {
        loop {
            let turn = poll_fn(|context| {
                let has_news = connection.wake_driver.poll(context).is_ready();
                if connection.is_closed() {
                    return Poll::Ready(Some(Event::MustReset));
                }
                if self.shutdown.has_begun() {
                    pipes.ask_to_drain();
                }
                let turn = pipes.poll_turn(context, &self.spares);
                if turn.has_heard_client {
                    connection.last_heard.set(self.broker.now().uptime);
                }
                match turn {
                    _ if turn.has_ended => Poll::Ready(Some(Event::Ended)),
                    _ if has_news => Poll::Ready(Some(Event::StatusChanged)),
                    _ if turn.is_cut_short => Poll::Ready(None),
                    _ => Poll::Pending,
                }
            });
            match turn.await {
                Some(event) => return event,
                None => runtime::yield_now().await,
            }
        }
    }
}
