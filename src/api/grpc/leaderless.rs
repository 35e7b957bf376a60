//! Calls that reach a member which neither leads nor relays their connection. It answers routes from
//! its own catalog. Other calls wait for a leader, and are then refused so that the client repeats them.

use super::call::Call;
use super::member::{HOLD_TIME, Member};
use super::routes;
use super::status::Answer;
use super::stream::{Input, Output};
use crate::replica::{Phase, SetStatus};
use crate::runtime;
use crate::wire::grpc::request::Request;
use crate::wire::grpc::{Code, GrpcCode, Method, framing, metadata};
use bytes::Bytes;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub(super) const NO_LEADER: &str = "this member reaches no leader of its replica set; try again";
/// Shorter than the second that gRPC libraries wait when no address works.
const TURN_AWAY_TIME: Duration = Duration::from_millis(500);
const MOST_TURNED_AWAY: usize = 1024;

/// The clients whose calls this member has just refused while it was cut off from the others. A gRPC
/// library stays with the first address that takes its connection, so their next one is closed, and
/// they try another member. All cores share this, since any may get that connection.
static TURNED_AWAY: Mutex<VecDeque<(IpAddr, Instant)>> = Mutex::new(VecDeque::new());

fn turned_away() -> MutexGuard<'static, VecDeque<(IpAddr, Instant)>> {
    let mut all = TURNED_AWAY.lock().unwrap_or_else(PoisonError::into_inner);
    while all.len() > MOST_TURNED_AWAY
        || all.front().is_some_and(|it| it.1.elapsed() > TURN_AWAY_TIME)
    {
        all.pop_front();
    }
    all
}

pub(super) fn is_turned_away(client: IpAddr) -> bool {
    turned_away().iter().any(|(address, _)| *address == client)
}

/// Whether other members may have a leader that this one knows nothing of.
fn is_cut_off(status: &SetStatus) -> bool {
    let voters = || status.members.iter().filter(|member| member.role.votes());
    let reached = voters().filter(|member| member.is_reachable).count();
    status.phase != Phase::Running || reached * 2 <= voters().count()
}

impl Call {
    /// `held_for` is how long the call has already waited with its connection.
    pub(super) async fn serve_without_leader(
        &self,
        mut input: Input,
        mut output: Output,
        held_for: Duration,
    ) {
        let Some(member) = &self.grpc.member else { return };
        // The request is read, since h2 would hold it outside the memory budget.
        let request = input.whole().await;
        if self.method == Method::QueryRoute
            && let Some(answer) = self.route_from_catalog(member, request).await
        {
            return self.finish(&mut output, answer);
        }
        drop(input);
        let deadline = self.header(metadata::TIMEOUT).and_then(metadata::parse_timeout);
        let hold = deadline.map_or(HOLD_TIME, |time| HOLD_TIME.min(time - time / 6));
        let has_moved =
            runtime::within(hold.saturating_sub(held_for), self.connection.drained()).await;
        let status = member.status();
        if has_moved.is_some() && (status.leader.is_some() || member.is_leading()) {
            return output.refuse_unserved();
        }
        if is_cut_off(&status) {
            turned_away().push_back((self.connection.peer.ip(), Instant::now()));
        }
        // The client's next connection looks for the leader again.
        self.connection.drain();
        output.end(GrpcCode::Unavailable, NO_LEADER);
    }

    /// `None` if only a leader can answer. This member's catalog may be behind, so it never says that a
    /// topic is missing.
    async fn route_from_catalog(
        &self,
        member: &Member,
        request: Answer<Bytes>,
    ) -> Option<Answer<Bytes>> {
        if !matches!(member.status().phase, Phase::Running | Phase::CatchingUp) {
            return None;
        }
        let answer = match self.admit(request.ok()?).await {
            Ok(Request::Route(request)) => routes::route(self, request).await,
            Ok(_) => return None,
            Err(status) => Err(status),
        };
        match answer {
            Ok(route) => Some(self.if_room(framing::encode(&route))),
            Err(status) => (status.code() == Code::Unauthorized).then_some(Err(status)),
        }
    }
}
