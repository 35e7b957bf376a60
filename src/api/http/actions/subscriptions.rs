//! Changes how a group takes one topic, on all brokers: whether it pops, and whether it holds messages
//! past their retention.

use super::groups::change;
use super::others::Others;
use super::say;
use super::topics::brokers_of;
use crate::api::http::reply::{Answer, Failure};
use crate::api::http::request::Request;
use crate::broker::BrokerError;
use crate::broker::audit::Action;
use crate::broker::consume::assignment::Mode;
use crate::client;
use crate::wire::codes::{request as code, response};
use serde_json::json;

/// The parameter `mode` is `POP` or `PULL`.
pub(in crate::api::http) async fn set_mode(request: Request) -> Answer {
    let (group, topic) = request.group_and_topic()?;
    request.refuse_preview()?;
    topic.check_takes_mode()?;
    let word = request.query.required("mode")?;
    let mode = match word {
        "POP" => Mode::Pop { shared_with: 0 },
        "PULL" => Mode::Pull,
        _ => return Err(Failure::bad_request("the mode must be POP or PULL")),
    };
    let mut others = Others::of(&request).await;
    let holders = brokers_of(others.holders(&topic.name).await?);
    let set = async {
        let body = json!({ "topic": topic.name, "consumerGroup": group, "mode": word });
        for other in &holders {
            others.change(other, client::Request::new(code::SET_REQUEST_MODE).json(&body)).await?;
        }
        Ok(request.broker.set_mode(&topic, &group, mode).await?)
    };
    let detail = format!("topic={} mode={word}", topic.name);
    others.audited(change(Action::SetMode, &group).with(detail), set).await?;
    let (name, places) = (&topic.name, others.places(&holders));
    let done = format!("Group {group} takes topic {name} in {word} mode{places}.");
    say([done].into_iter().chain(others.notes(false)))
}

pub(in crate::api::http) async fn release(request: Request) -> Answer {
    let ((group, topic), mut others) = (request.group_and_topic()?, Others::of(&request).await);
    let (name, holders) = (&topic.name, brokers_of(others.holders(&topic.name).await?));
    let places = others.places(&holders);
    if request.is_preview() {
        let loss = format!(
            "Retention will delete the old messages of topic {name}{places}, although group {group} has \
             not consumed them. This cannot be undone."
        );
        return say([loss].into_iter().chain(others.notes(false)));
    }
    let release = async {
        let mut outcome = request.broker.release_hold(topic.id, group.clone()).await;
        if !matches!(outcome, Ok(()) | Err(BrokerError::NotFound(_))) {
            return Ok(outcome?);
        }
        let call = client::Request::new(code::RELEASE_HOLD).field("consumerGroup", &group);
        for other in &holders {
            let answer = others.ask(other, call.clone().field("topic", name)).await?;
            // Apache RocketMQ has no holds.
            if ![response::NOT_FOUND, response::NOT_SUPPORTED].contains(&answer.code()) {
                answer.success().map_err(|error| other.failure(error))?;
                outcome = Ok(());
            }
        }
        Ok(outcome?)
    };
    let change = change(Action::ReleaseHold, &group).with(format_args!("topic={name}"));
    request.audited(change, release).await?;
    let done = format!("Released the hold of group {group} on topic {name}{places}.");
    say([done].into_iter().chain(others.notes(false)))
}
