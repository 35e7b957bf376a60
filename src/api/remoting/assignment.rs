//! Assignment by the broker, for push consumers that do not share out queues themselves.

use super::request::{GroupsAndTopics, Request};
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::broker::consume::assignment::{Assigned, Mode, Strategy};
use crate::model::limits;
use crate::wire::bodies::{MessageQueue, PERM_READ};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum ModeName {
    #[default]
    Pull,
    Pop,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SetMode {
    topic: String,
    consumer_group: String,
    #[serde(default)]
    mode: ModeName,
    #[serde(default)]
    pop_share_queue_num: i32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Query {
    topic: String,
    consumer_group: String,
    client_id: String,
    strategy_name: Option<String>,
    message_model: Option<String>,
}

/// Reads the body of either request, since both name the group and the topic in the same fields.
pub(super) fn group_and_topic(request: &Request) -> GroupsAndTopics {
    let SetMode { consumer_group, topic, .. } = request.json()?;
    Ok(vec![(consumer_group, topic)])
}

pub(super) async fn set_mode(request: Request) -> Answer {
    let body: SetMode = request.json()?;
    let topic = request.broker.catalog().topic(&body.topic)?;
    let mode = match body.mode {
        ModeName::Pull => Mode::Pull,
        ModeName::Pop => Mode::Pop { shared_with: body.pop_share_queue_num.max(0).cast_unsigned() },
    };
    request.broker.set_mode(&topic, &body.consumer_group, mode).await?;
    Ok(Response::success())
}

/// The optional field `topic` is ringmq's addition. It limits the answer to one topic.
pub(super) async fn all_modes(request: Request) -> Answer {
    let only = request.header.field("topic").map(|_| request.topic()).transpose()?;
    let modes = request.broker.modes(only.map(|topic| topic.id)).await?;
    let (catalog, mut table) = (request.broker.catalog(), json!({}));
    for (id, group, mode) in modes {
        if let (Some(topic), Mode::Pop { shared_with }) = (catalog.topic_by_id(id), mode) {
            table[&*topic.name][&*group] = json!({
                "topic": topic.name, "consumerGroup": group, "mode": ModeName::Pop, "popShareQueueNum": shared_with,
            });
        }
    }
    Ok(Response::json(&json!({ "messageRequestModeMap": table })))
}

fn strategy(name: Option<&str>) -> Result<Strategy, BrokerError> {
    match name {
        None | Some("AVG") => Ok(Strategy::Runs),
        Some("AVG_BY_CIRCLE") => Ok(Strategy::Dealt),
        Some(other) => Err(BrokerError::NotSupported(format!("the strategy {other:.64}"))),
    }
}

/// Each broker's readable queues, in the order in which every broker and client sorts them.
async fn readable_queues(request: &Request, topic: &str) -> Result<Vec<(String, u32)>, Response> {
    let route = request.route(topic).await?;
    if !route.topic_queue_mapping_by_broker.is_empty() {
        let what = format!("assigning queues on the broker for the static topic {topic:?}");
        return Err(BrokerError::NotSupported(what).into());
    }
    let readable = route.queue_datas.into_iter().filter(|data| data.perm & PERM_READ != 0);
    let counts = readable.map(|data| (data.broker_name, data.read_queue_nums));
    let counts: Vec<_> = counts.filter(|(_, count)| *count > 0).collect();
    let limit = limits::QUEUES_PER_TOPIC as usize;
    match counts.iter().map(|(_, count)| *count as usize).sum::<usize>() > limit {
        true => Err(BrokerError::Limit { what: "queues in an assignment", limit }.into()),
        false => Ok(counts),
    }
}

pub(super) async fn query(request: Request) -> Answer {
    let (query, broker) = (request.json::<Query>()?, &request.broker);
    let topic = broker.catalog().topic(&query.topic)?;
    let mode = broker.mode(topic.id, &query.consumer_group).await?;
    let brokers = readable_queues(&request, &topic.name).await?;
    let all = brokers.iter().flat_map(|(name, count)| (0..*count as i32).map(move |id| (name, id)));
    let all: Vec<_> = all.collect();
    let assigned = if query.message_model.as_deref() == Some("BROADCASTING") {
        all
    } else {
        let strategy = strategy(query.strategy_name.as_deref())?;
        let (group, client) = (&query.consumer_group, (request.requester(), &*query.client_id));
        match broker.assignment(all.len() as u32, group, client, mode, strategy).await? {
            None => return Ok(Response::json(&json!({ "messageQueueAssignments": null }))),
            Some(Assigned::AnyQueue) => brokers.iter().map(|(name, _)| (name, -1)).collect(),
            Some(Assigned::Queues(indexes)) => {
                indexes.iter().map(|it| all[it.0 as usize]).collect()
            }
        }
    };
    let mode = if mode == Mode::Pull { ModeName::Pull } else { ModeName::Pop };
    let describe = |(broker_name, queue_id): (&String, i32)| {
        let (broker_name, topic) = (broker_name.clone(), query.topic.clone());
        json!({ "messageQueue": MessageQueue { broker_name, queue_id, topic }, "mode": mode })
    };
    let assignments: Vec<_> = assigned.into_iter().map(describe).collect();
    Ok(Response::json(&json!({ "messageQueueAssignments": assignments })))
}
