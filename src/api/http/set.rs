//! This member's view of its replica set, and the answer to requests that only the leader serves.

use super::HttpState;
use super::reply::{Answer, Content, Failure};
use super::request::Request;
use crate::config::join_host_port;
use crate::replica::{SetHandle, SetStatus};
use http::StatusCode;
use std::sync::Arc;

impl HttpState {
    /// `None` for a lone broker.
    pub(super) fn set_status(&self) -> Option<Arc<SetStatus>> {
        self.set.as_ref().map(SetHandle::status)
    }
}

pub(super) async fn show(Request { state, .. }: Request) -> Answer {
    let cause = "this broker runs without --peers, so it is in no replica set";
    let status = state.set_status().ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, cause))?;
    Ok(Content::json(&*status))
}

/// Says where to ask instead. The request is not relayed, since its password would go along.
pub(super) fn not_leading(status: &SetStatus) -> Failure {
    let leader = status.leader.as_ref().filter(|_| !status.is_leader());
    let profile = leader.and_then(|leader| status.member(leader)?.profile.as_ref());
    let leader_http = profile.map(|profile| join_host_port(&profile.host, profile.http_port));
    let cause = match &leader_http {
        Some(address) => format!("this member does not lead its replica set; ask {address}"),
        None => "this member does not lead its replica set, and knows of no leader".into(),
    };
    let header = leader_http.map(|address| ("ringmq-leader", address));
    Failure { header, ..Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause) }
}
