//! `/healthz` and `/readyz`.

use super::Http;
use super::reply::{Answer, Content, Failure, TEXT};
use crate::broker::BrokerError;
use crate::cluster::Cluster;
use crate::replica::{Phase, SetStatus};
use crate::runtime;
use crate::store::Refusal;
use http::StatusCode;
use std::time::Duration;

const ANSWER_TIME: Duration = Duration::from_secs(5);
/// Several times the longest pause between two probes of an executor.
const RECENT_PROBE: Duration = Duration::from_secs(1);
const PROBE_CHECK_INTERVAL: Duration = Duration::from_millis(50);

fn ok() -> Answer {
    Ok(Content { kind: TEXT, body: "ok\n".into() })
}

fn unavailable(cause: impl Into<String>) -> Failure {
    Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause)
}

async fn in_time<T>(check: impl Future<Output = Result<T, BrokerError>>, what: &str) -> Answer {
    let cause = || format!("{what} has not answered for {} s", ANSWER_TIME.as_secs());
    runtime::within(ANSWER_TIME, check).await.ok_or_else(|| unavailable(cause()))??;
    ok()
}

/// Anyone may ask, so this names no address.
fn why_not_ready(status: &SetStatus) -> &'static str {
    match status.phase {
        _ if status.is_stopping => "this member is stopping",
        Phase::Founding => "this member waits for the other founders of its replica set",
        Phase::Joining => "this member waits to be admitted to its replica set",
        Phase::Copying => "this member is copying the store of another",
        Phase::Mending => "this member is mending its store from the others",
        Phase::CatchingUp if status.leader.is_some() => "this member is catching up",
        Phase::CatchingUp | Phase::Running => "the replica set has no leader",
    }
}

impl Http {
    /// Checks that every core answers. It waits neither for the disk nor for other members, since
    /// a restart would cure neither.
    pub(super) async fn is_alive(&self) -> Answer {
        if self.state.set.is_none() {
            return in_time(self.broker.is_disk_full(), "a core").await;
        }
        // A follower's shards take no questions, so the probes for stalls stand in for one.
        let since = self.broker.now().uptime.saturating_sub(RECENT_PROBE);
        let all_answer = async {
            while self.state.metrics.cores.iter().any(|core| core.probed_at() < since) {
                runtime::sleep(PROBE_CHECK_INTERVAL).await;
            }
            Ok(())
        };
        in_time(all_answer, "a core").await
    }

    pub(super) async fn is_ready(&self) -> Answer {
        if self.shutdown.has_begun() {
            return Err(BrokerError::Stopping.into());
        }
        if self.cluster.as_ref().is_some_and(Cluster::is_name_taken) {
            let cause = "another broker has this one's name; give each its own --broker-name";
            return Err(unavailable(cause));
        }
        match self.state.set_status() {
            Some(status) if !status.is_ready() => return Err(unavailable(why_not_ready(&status))),
            // It relays to the leader.
            Some(status) if !status.is_leader() => return ok(),
            _ => {}
        }
        if self.cluster.as_ref().is_some_and(Cluster::is_catching_up) {
            return Err(unavailable("the broker is catching up with its cluster's definitions"));
        }
        let log_answers = async {
            match self.broker.wait_for_all_appends().await {
                // A full disk counts as ready, since consumers must still get through to drain it.
                Err(BrokerError::Refused(Refusal::DiskFull)) => Ok(()),
                other => other,
            }
        };
        in_time(log_answers, "the log").await
    }
}
