//! The console's first page: the broker as a whole, and its last minutes.

use super::machine::Usage;
use super::reply::{Answer, Content};
use super::request::Request;
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::config::ServeConfig;
use crate::model::names;
use serde::Serialize;
use serde_json::{Value, json};

/// Where clients connect. A port of 0 was chosen by the system at the start.
#[derive(Serialize)]
pub(super) struct Endpoints {
    /// `None` unless the operator has named one.
    host: Option<String>,
    namesrv_port: u16,
    grpc_port: u16,
}

impl Endpoints {
    pub fn of(config: &ServeConfig) -> Self {
        let advertised = config.shared_address.as_ref().or(config.advertise.as_ref());
        let host = advertised.map(|address| address.host.clone());
        Self { host, namesrv_port: config.namesrv_port, grpc_port: config.grpc_port }
    }
}

/// The figures that a follower in a replica set does not have.
async fn served(broker: &Broker) -> BrokerResult<Value> {
    let topics = broker.catalog().topics().len();
    let of_tools = names::TOOL_GROUPS.into_iter().chain([names::REPLAY_GROUP]);
    let of_tools = of_tools.filter(|name| broker.catalog().find_group(name).is_some()).count();
    let groups = broker.catalog().groups().len() - of_tools;
    Ok(json!({
        "topics": topics,
        "groups": groups,
        "timers": broker.waiting_timers().await?,
        "open_transactions": broker.open_transactions().await?,
        "is_disk_full": broker.is_disk_full().await?,
    }))
}

/// The parameter `after` is the time of the last sample that the caller has.
pub(super) async fn show(Request { broker, cluster, state, query, .. }: Request) -> Answer {
    let after = query.number("after")?.unwrap_or(0);
    let mut overview = match served(&broker).await {
        Err(BrokerError::NotLeading) => json!({}),
        other => other?,
    };
    overview["version"] = env!("CARGO_PKG_VERSION").into();
    overview["cluster"] = json!(broker.settings().cluster);
    overview["broker"] = json!(broker.settings().broker_name);
    overview["now"] = broker.now().wall.into();
    overview["uptime_seconds"] = broker.now().uptime.as_secs().into();
    overview["cores"] = state.metrics.cores.len().into();
    overview["endpoints"] = json!(state.endpoints);
    let name_servers = cluster.iter().flat_map(|it| it.registration_statuses());
    overview["name_servers"] = name_servers.map(|(address, _)| address).collect();
    overview["set"] = json!(state.set_status().as_deref());
    let (metrics, layout) = (state.metrics.clone(), state.layout.clone());
    let finish = move || {
        overview["usage"] = json!(Usage::measure(&layout));
        overview["samples"] = json!(metrics.history.after(after));
        Content::json(&overview)
    };
    state.blocking_pool.run(finish).await
}
