//! The console's first page: the broker as a whole, and its last minutes.

use super::machine::Usage;
use super::reply::{Answer, Content};
use super::request::Request;
use serde_json::json;

/// The parameter `after` is the time of the last sample that the caller has.
pub(super) async fn show(Request { broker, state, query, .. }: Request) -> Answer {
    let after = query.number("after")?.unwrap_or(0);
    let (topics, groups) = (broker.catalog().topics().len(), broker.catalog().groups().len());
    let mut overview = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "cluster": broker.settings().cluster,
        "broker": broker.settings().broker_name,
        "now": broker.now().wall,
        "uptime_seconds": broker.now().uptime.as_secs(),
        "cores": state.metrics.cores.len(),
        "topics": topics,
        "groups": groups,
        "timers": broker.waiting_timers().await?,
        "open_transactions": broker.open_transactions().await?,
        "is_disk_full": broker.is_disk_full().await?,
    });
    let (metrics, layout) = (state.metrics.clone(), state.layout.clone());
    let finish = move || {
        overview["usage"] = json!(Usage::measure(&layout));
        overview["samples"] = json!(metrics.history.after(after));
        Content::json(&overview)
    };
    state.blocking_pool.run(finish).await
}
