//! Assignment by the broker, for push consumers that do not share out queues themselves.

use super::guard::GroupsAndTopics;
use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::broker::assignment::{Assigned, Mode, Strategy};
use crate::wire::bodies::MessageQueue;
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

/// Of either request.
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

fn strategy(name: Option<&str>) -> Result<Strategy, BrokerError> {
    match name {
        None | Some("AVG") => Ok(Strategy::Runs),
        Some("AVG_BY_CIRCLE") => Ok(Strategy::Dealt),
        Some(other) => Err(BrokerError::NotSupported(format!("the strategy {other:.64}"))),
    }
}

pub(super) async fn query(request: Request) -> Answer {
    let (query, broker) = (request.json::<Query>()?, &request.broker);
    let topic = broker.catalog().topic(&query.topic)?;
    let mode = broker.mode(topic.id, &query.consumer_group).await?;
    let ids: Vec<i32> = if query.message_model.as_deref() == Some("BROADCASTING") {
        (0..topic.config.read_queues.cast_signed()).collect()
    } else {
        let strategy = strategy(query.strategy_name.as_deref())?;
        let (group, client) = (&query.consumer_group, &query.client_id);
        match broker.assignment(&topic, group, client, mode, strategy).await? {
            None => return Ok(Response::json(&json!({ "messageQueueAssignments": null }))),
            Some(Assigned::AnyQueue) => vec![-1],
            Some(Assigned::Queues(ids)) => ids.iter().map(|id| id.0.cast_signed()).collect(),
        }
    };
    let mode = if mode == Mode::Pull { ModeName::Pull } else { ModeName::Pop };
    let describe = |queue_id| {
        let (broker_name, topic) = (broker.settings().broker_name.clone(), query.topic.clone());
        json!({ "messageQueue": MessageQueue { broker_name, queue_id, topic }, "mode": mode })
    };
    let assignments: Vec<_> = ids.into_iter().map(describe).collect();
    Ok(Response::json(&json!({ "messageQueueAssignments": assignments })))
}
