//! A transaction's outcome, and the check-back that asks for one.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::Broker;
use crate::broker::produce::transactions::{EndTransaction, Outcome, Sender};
use crate::model::LogPosition;
use crate::wire::codes::response as code;
use crate::wire::frame::FrameWriter;
use crate::wire::header::Header;
use crate::wire::record::{Record, sys_flag};
use crate::wire::{offset_id, properties, signature};

/// Under access control, returns a half message's properties with its sender's user added. Returns
/// `None` for other sends. The send's signature must have been checked.
pub(super) fn with_sender(broker: &Broker, header: &Header, text: &str) -> Option<String> {
    let is_half = || {
        let mark = properties::get(text, properties::TRANSACTIONAL);
        mark.is_some_and(|mark| mark.eq_ignore_ascii_case("true"))
    };
    (broker.has_access_control() && is_half())
        .then(|| Sender { user: header.field(signature::ACCESS_KEY), grpc: None }.added_to(text))
}

pub(super) async fn end(request: Request) -> Answer {
    let outcome = match request.required("commitOrRollback")? {
        sys_flag::COMMIT => Outcome::Commit,
        sys_flag::ROLLBACK => Outcome::Rollback,
        // The producer does not know yet, so the transaction stays open.
        0 => return Ok(Response::success()),
        other => {
            let remark = format!("commitOrRollback is {other}; it must be 8, 12 or 0");
            return Err(Response::new(code::INVALID_PARAMETER, remark));
        }
    };
    // A client that made no unique key knows the broker's only as the transaction id.
    let transaction_id = request.header.field("transactionId").filter(|id| !id.is_empty());
    let end = EndTransaction {
        position: LogPosition(request.required("commitLogOffset")?),
        group: request.text("producerGroup")?,
        unique_key: transaction_id.map_or_else(|| request.text("msgId"), Ok)?,
        topic: request.header.field("topic"),
        outcome,
    };
    request.broker.end_transaction(end).await?;
    Ok(Response::success())
}

pub(super) fn write_check(frame: FrameWriter<'_>, broker_name: &str, record: &[u8]) {
    let half = Record::decode(record).expect("the broker has encoded it");
    let unique_key = half.property(properties::UNIQUE_KEY).unwrap_or_default();
    frame
        .number("commitLogOffset", half.stamp.position.0)
        .number("tranStateTableOffset", half.stamp.queue_offset.0)
        .field("msgId", unique_key)
        .field("transactionId", unique_key)
        .field("offsetMsgId", &offset_id::text(half.store_host, half.stamp.position))
        .field("topic", half.topic)
        .field("bname", broker_name)
        .finish(record);
}
