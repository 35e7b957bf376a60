//! `/healthz` and `/readyz`.

use super::reply::{Answer, Content, Failure, TEXT};
use crate::broker::{Broker, BrokerError};
use crate::cluster::Cluster;
use crate::runtime;
use crate::store::Refusal;
use http::StatusCode;
use std::time::Duration;

const ANSWER_TIME: Duration = Duration::from_secs(5);

async fn in_time<T>(check: impl Future<Output = Result<T, BrokerError>>, what: &str) -> Answer {
    let cause = || format!("{what} has not answered for {} s", ANSWER_TIME.as_secs());
    let outcome = runtime::within(ANSWER_TIME, check).await;
    outcome.ok_or_else(|| Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause()))??;
    Ok(Content { kind: TEXT, body: "ok\n".into() })
}

/// Checks that every core answers. It does not wait for the disk, since a restart would not cure a
/// slow one.
pub(super) async fn is_alive(broker: &Broker) -> Answer {
    in_time(broker.is_disk_full(), "a core").await
}

pub(super) async fn is_ready(
    broker: &Broker,
    cluster: Option<&Cluster>,
    is_stopping: bool,
) -> Answer {
    if is_stopping {
        return Err(BrokerError::Stopping.into());
    }
    if cluster.is_some_and(Cluster::is_name_taken) {
        let cause = "another broker has this one's name; give each its own --broker-name";
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause));
    }
    let log_answers = async {
        match broker.wait_for_all_appends().await {
            // A full disk counts as ready, since consumers must still get through to drain it.
            Err(BrokerError::Refused(Refusal::DiskFull)) => Ok(()),
            other => other,
        }
    };
    in_time(log_answers, "the log").await
}
