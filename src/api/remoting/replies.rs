//! RocketMQ's request and reply: receives a replier's send, and delivers it to the requester.

use super::caller::Caller;
use super::request::Request;
use super::response::Response;
use super::send::{self, SendFields};
use crate::api::budget::RequestClass;
use crate::broker::produce::send::Ticket;
use crate::runtime;
use crate::wire::codes::request as code;
use crate::wire::frame::FrameWriter;
use crate::wire::record::Record;

pub(super) fn is_reply(request_code: i32) -> bool {
    matches!(request_code, code::SEND_REPLY | code::SEND_REPLY_SHORT)
}

/// The reply is answered like any send, through its ticket.
pub(super) fn start(request: Request, frame_bytes: usize, is_one_way: bool) {
    let caller = Caller::of(&request.header);
    let ticket = send::ticket(&request.session, &request.header, caller, is_one_way, frame_bytes);
    request.session.take_credit(RequestClass::Sends, ticket.credit as usize);
    runtime::spawn(async move {
        if let Err(failure) = send_reply(&request, ticket).await
            && !request.session.has_lost_sends()
        {
            failure.send(&request.session, caller);
            request.session.return_credit(RequestClass::Sends, ticket.credit as usize);
        }
    });
}

async fn send_reply(request: &Request, ticket: Ticket) -> Result<(), Response> {
    let Request { broker, session, header, body, .. } = request;
    let reply = SendFields::of(header).request(broker, session, header, body, ticket.user)?;
    broker.auto_create_topic(reply.topic, Some(1)).await?;
    Ok(broker.send_reply(&reply, ticket).await?)
}

pub(super) fn write_delivery(frame: FrameWriter<'_>, record: &[u8]) {
    let reply = Record::decode(record).expect("the broker has encoded it");
    frame
        // Clients insist on these three, and use none of them.
        .field("producerGroup", "CLIENT_INNER_PRODUCER")
        .field("defaultTopic", reply.topic)
        .number("defaultTopicQueueNums", 1)
        .field("topic", reply.topic)
        .number("queueId", reply.queue.0)
        .number("sysFlag", reply.sys_flag)
        .number("flag", reply.user_flag)
        .number("reconsumeTimes", reply.reconsume_count)
        .number("bornTimestamp", reply.born_time)
        .number("storeTimestamp", reply.stamp.store_time)
        .field("bornHost", &reply.born_host.to_string())
        .field("storeHost", &reply.store_host.to_string())
        .field("properties", reply.properties)
        .finish(reply.body);
}
