//! ringmq's own requests that list and settle timers and transactions.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::broker::produce::transactions::Outcome;
use crate::broker::waiting::{Settlement, WaitKind};
use crate::model::LogPosition;

pub(super) async fn topics(request: Request) -> Answer {
    let kind = match request.text("kind")? {
        "timer" => WaitKind::Timer,
        "transaction" => WaitKind::Transaction,
        _ => {
            return Err(
                BrokerError::BadParameter("kind must be timer or transaction".into()).into()
            );
        }
    };
    Ok(Response::json(&request.broker.topics_that_wait(kind).await?))
}

async fn list(request: &Request, kind: WaitKind) -> Answer {
    let (topic, query) = (request.topic()?, request.json()?);
    Ok(Response::json(&request.broker.waiting_messages(&topic, kind, &query).await?))
}

pub(super) async fn list_timers(request: Request) -> Answer {
    list(&request, WaitKind::Timer).await
}

pub(super) async fn list_transactions(request: Request) -> Answer {
    list(&request, WaitKind::Transaction).await
}

/// The body lists positions, and the answer the ids of those that were settled.
async fn settle(request: &Request, settlement: Settlement) -> Answer {
    let (topic, positions) = (request.topic()?, request.json::<Vec<LogPosition>>()?);
    let ids =
        request.broker.settle_waiting(&request.actor(), &topic, settlement, &positions).await?;
    Ok(Response::json(&ids))
}

pub(super) async fn cancel_timers(request: Request) -> Answer {
    settle(&request, Settlement::CancelTimer).await
}

pub(super) async fn settle_transactions(request: Request) -> Answer {
    let outcome = if request.required("commits")? { Outcome::Commit } else { Outcome::Rollback };
    settle(&request, Settlement::EndTransaction(outcome)).await
}
