//! The requests of the features that the client has no constructor for.

use ringmq::client::{Connection, Message, Request, Sent};
use ringmq::wire::codes::request;
use ringmq::wire::record::sys_flag;
use serde_json::json;
use support::position_of;

pub const PRODUCERS: &str = "checkout";

pub fn deduplicating_topic(topic: &str) -> Request {
    Request::create_topic(topic, 1).field("attributes", "+dedup.window=3600s")
}

pub fn keyed(body: &str) -> Message {
    Message::new(body).property("UNIQ_KEY", body.trim())
}

pub fn half(topic: &str, body: &str) -> Request {
    let message = keyed(body).property("TRAN_MSG", true).property("PGROUP", PRODUCERS);
    Request::send(topic, 0, &message).field("f", sys_flag::PREPARED)
}

pub fn position(sent: &Sent) -> u64 {
    position_of(&sent.offset_id)
}

pub fn end_transaction(position: u64, key: &str, commits: bool) -> Request {
    Request::new(request::END_TRANSACTION)
        .field("commitOrRollback", if commits { sys_flag::COMMIT } else { sys_flag::ROLLBACK })
        .field("commitLogOffset", position)
        .field("producerGroup", PRODUCERS)
        .field("msgId", key.trim())
}

fn of_queue(code: i32, group: &str, topic: &str) -> Request {
    Request::new(code).field("consumerGroup", group).field("topic", topic).field("queueId", 0)
}

pub fn pop(group: &str, topic: &str, count: usize) -> Request {
    of_queue(request::POP, group, topic).field("maxMsgNums", count).field("invisibleTime", 1000)
}

pub fn ack(group: &str, topic: &str, popped_at: i64, offset: u64) -> Request {
    let handle = format!("0 {popped_at} 1000 0");
    of_queue(request::ACK, group, topic).field("offset", offset).field("extraInfo", handle)
}

/// Whether the client holds the first queue afterwards.
pub fn lock(connection: &mut Connection, group: &str, client: &str, topic: &str) -> bool {
    let queue = json!({ "topic": topic, "brokerName": "broker-a", "queueId": 0 });
    let claim = json!({ "consumerGroup": group, "clientId": client, "mqSet": [queue] });
    let answer = connection.call_ok(&Request::new(request::LOCK_QUEUES).json(&claim)).unwrap();
    answer.json::<serde_json::Value>().unwrap()["lockOKMQSet"] == json!([queue])
}

pub fn create_user(name: &str, secret: &str) -> Request {
    Request::new(request::CREATE_USER).field("username", name).json(&json!({ "password": secret }))
}
