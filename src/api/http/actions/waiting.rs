//! Lists and settles a topic's timers and transactions.

use super::say;
use crate::api::http::reply::{Answer, Content, Failure};
use crate::api::http::request::Request;
use crate::broker::access::Action::{Get, Update};
use crate::broker::access::Resource;
use crate::broker::produce::transactions::Outcome;
use crate::broker::waiting::{Settlement, WaitKind};
use crate::model::LogPosition;
use crate::wire::waiting::WaitingQuery;

async fn list(request: Request, kind: WaitKind) -> Answer {
    let query = &request.query;
    request.check(&[Get, Update], Resource::Topic(query.required("topic")?))?;
    let after = query.number("due")?.zip(query.number("position")?);
    let key = query.get("key").map(String::from);
    let (topic, wanted) =
        (request.topic()?, WaitingQuery { key, after, ..WaitingQuery::default() });
    Ok(Content::json(&request.broker.waiting_messages(&topic, kind, &wanted).await?))
}

pub(in crate::api::http) async fn timers(request: Request) -> Answer {
    list(request, WaitKind::Timer).await
}

pub(in crate::api::http) async fn transactions(request: Request) -> Answer {
    list(request, WaitKind::Transaction).await
}

/// The parameter `id` is the message's offset id.
async fn settle(request: Request, settlement: Settlement) -> Answer {
    let Request { broker, query, .. } = &request;
    request.check(&[Update], Resource::Topic(query.required("topic")?))?;
    let (kind, effect, done) = match settlement {
        Settlement::CancelTimer => (WaitKind::Timer, "will never be delivered", "Cancelled"),
        Settlement::EndTransaction(Outcome::Commit) => {
            (WaitKind::Transaction, "will be delivered, whatever its producer did", "Committed")
        }
        Settlement::EndTransaction(Outcome::Rollback) => (
            WaitKind::Transaction,
            "will never be delivered, whatever its producer did",
            "Rolled back",
        ),
    };
    let (topic, id) = (request.topic()?, query.required("id")?);
    let gone = || Failure::bad_request("that message does not wait any more");
    let wanted = WaitingQuery { id: Some(id.into()), ..WaitingQuery::default() };
    let found = broker.waiting_messages(&topic, kind, &wanted).await?.messages;
    let message = found.iter().find(|it| it.offset_id == id).ok_or_else(gone)?;
    if request.is_preview() {
        return say([format!("Message {} {effect}. This cannot be undone.", message.id)]);
    }
    let position = [LogPosition(message.position)];
    let ids = broker.settle_waiting(&request.actor(), &topic, settlement, &position).await?;
    say([format!("{done} message {}.", ids.first().ok_or_else(gone)?)])
}

pub(in crate::api::http) async fn cancel(request: Request) -> Answer {
    settle(request, Settlement::CancelTimer).await
}

pub(in crate::api::http) async fn commit(request: Request) -> Answer {
    settle(request, Settlement::EndTransaction(Outcome::Commit)).await
}

pub(in crate::api::http) async fn roll_back(request: Request) -> Answer {
    settle(request, Settlement::EndTransaction(Outcome::Rollback)).await
}
