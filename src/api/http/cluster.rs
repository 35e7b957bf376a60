//! The other brokers, for the console. They are asked in Remoting, so RocketMQ's show too.

use super::reply::{Answer, Content};
use super::request::Request;
use crate::broker::Broker;
use crate::broker::access::Principal;
use crate::broker::admin::lag::ReportedQueue;
use crate::client::{self, ClientError, Incoming};
use crate::cluster::{Cluster, PeerError, host_of};
use crate::wire::codes::request as code;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

const ANSWER_TIME: Duration = Duration::from_secs(2);
const BROKERS_SHOWN: usize = 200;
const DOWN: &str = "it is down, or has not registered";

/// The names and addresses of this broker's cluster. Its own name is among them if it is registered.
pub(super) async fn members(cluster: &Cluster, broker: &Broker) -> Vec<(String, String)> {
    let all = cluster.brokers().await;
    let ours = all.broker_addr_table.values().filter(|it| it.cluster == broker.settings().cluster);
    let masters = ours.filter_map(|it| Some((it.broker_name.clone(), it.master()?.to_owned())));
    masters.take(BROKERS_SHOWN).collect()
}

/// The names and addresses of the brokers that the cluster remembers, and that are not among these.
pub(super) fn missing(broker: &Broker, members: &[(String, String)]) -> Vec<(String, String)> {
    let catalog = broker.catalog();
    let down =
        catalog.known_brokers().filter(|it| members.iter().all(|member| member.0 != it.name));
    let rows = down.map(|it| {
        let address = it.members.first().map(|member| member.address.to_string());
        (it.name.to_string(), address.unwrap_or_default())
    });
    rows.take(BROKERS_SHOWN - members.len()).collect()
}

/// Sends the request to all the brokers at once.
async fn ask_each(
    cluster: &Cluster,
    members: &[(String, String)],
    request: client::Request,
) -> Vec<Result<Incoming, PeerError>> {
    let call =
        |(_, address): &(_, String)| cluster.call_address(address, request.clone(), ANSWER_TIME);
    let mut answers = Vec::new();
    for call in members.iter().map(call).collect::<Vec<_>>() {
        answers.push(call.await);
    }
    answers
}

pub(super) fn read<T>(
    answer: Result<Incoming, PeerError>,
    parse: impl FnOnce(Incoming) -> Result<T, ClientError>,
) -> Result<T, String> {
    let answer = answer.map_err(|error| error.to_string())?;
    answer.success().and_then(parse).map_err(|error| error.to_string())
}

fn figures(status: Incoming) -> Result<Value, ClientError> {
    let table: BTreeMap<String, String> = status.member("table")?;
    let rate = |key: &str| table.get(key)?.split(' ').next()?.parse::<f64>().ok();
    Ok(json!({
        "version": table.get("brokerVersionDesc"),
        "is_draining": table.get("draining").is_some_and(|it| it == "true"),
        "in_per_second": rate("putTps"),
        "out_per_second": rate("getTransferredTps").or(rate("getTransferedTps")),
        "disk_share": rate("commitLogDiskRatio"),
    }))
}

pub(super) async fn show(Request { broker, cluster, state, .. }: Request) -> Answer {
    let (mut name_servers, mut brokers) = (Vec::new(), Vec::new());
    if let Some(cluster) = &cluster {
        name_servers.extend(cluster.registration_statuses().map(|(address, registration)| {
            json!({ "address": address, "is_registered": registration.is_registered, "problem": registration.problem })
        }));
        let members = members(cluster, &broker).await;
        let answers = ask_each(cluster, &members, client::Request::new(code::BROKER_STATUS)).await;
        let addresses: Vec<_> = members.iter().map(|member| &*member.1).collect();
        let ports = cluster.ports(&addresses).await;
        for (((name, address), answer), ports) in members.iter().zip(answers).zip(ports) {
            let figures = read(answer, figures);
            brokers.push(json!({
                "name": name,
                "address": address,
                "console": ports.map(|ports| json!({ "host": host_of(address), "port": ports.http })),
                "problem": figures.as_ref().err(),
                "figures": figures.ok(),
            }));
        }
        for (name, address) in missing(&broker, &members) {
            brokers.push(json!({
                "name": name,
                "address": address,
                "console": null,
                "problem": DOWN,
                "figures": null,
            }));
        }
    }
    Ok(Content::json(&json!({
        "cluster": broker.settings().cluster,
        "broker": broker.settings().broker_name,
        "name_servers": name_servers,
        "brokers": brokers,
        "set": state.set_status().as_deref(),
    })))
}

#[derive(Serialize)]
struct Lag {
    broker: String,
    lag: Option<u64>,
    problem: Option<String>,
}

/// The group's lag, summed over the topics that the caller may read.
fn lag_in(progress: &Incoming, caller: &Principal) -> Result<u64, ClientError> {
    let rows = progress.offset_table::<ReportedQueue>()?.into_iter();
    let readable = rows.filter(|(queue, _)| caller.may_see_lag_in(&queue.topic));
    Ok(readable.filter_map(|(_, queue)| queue.lag()).fold(0, u64::saturating_add))
}

/// A group's lag on each broker. The list is empty without a cluster.
pub(super) async fn lag(Request { broker, cluster, state, caller, query, .. }: Request) -> Answer {
    let group = query.required("group")?;
    let Some(cluster) = cluster else { return Ok(Content::json(&json!([]))) };
    let members = members(&cluster, &broker).await;
    let request = client::Request::new(code::CONSUME_STATS).field("consumerGroup", group);
    let answers = ask_each(&cluster, &members, request).await;
    let down = missing(&broker, &members).into_iter();
    let down = down.map(|(broker, _)| Lag { broker, lag: None, problem: Some(DOWN.into()) });
    let finish = move || {
        let rows = members.into_iter().zip(answers).map(|((broker, _), answer)| {
            let lag = read(answer, |progress| lag_in(&progress, &caller));
            Lag { broker, lag: lag.as_ref().ok().copied(), problem: lag.err() }
        });
        Content::json(&rows.chain(down).collect::<Vec<_>>())
    };
    state.blocking_pool.run(finish).await
}
