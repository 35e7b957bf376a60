//! Remoting clients of a replica set of three real processes.

mod elections;
mod name_servers;
mod relaying;
mod route_aids;
mod routes;
mod stopping;

use ringmq::client::{Connection, Message, Pull, Request, Sent};
use ringmq::wire::codes::request;
use std::time::Duration;
use support::Set;

const TOPIC: &str = "orders";
const GROUP: &str = "billing";

/// A set that has `TOPIC`, with two queues.
fn start_set(flags: &[&str]) -> Set {
    let set = Set::start(3, flags);
    set[set.leader()].connect().create_topic(TOPIC, 2).unwrap();
    set
}

fn held_pull(queue: u32, offset: u64) -> Request {
    let pull = Pull::new(GROUP, TOPIC, queue, offset);
    Request::pull(&Pull { hold: Duration::from_secs(60), ..pull })
}

fn send(body: impl ToString) -> Request {
    Request::send(TOPIC, 0, &Message::new(body.to_string()))
}

fn join(client: &mut Connection, id: &str) {
    client.heartbeat(id, GROUP, &[(TOPIC, "*")]).unwrap();
}

/// Empty also while there is no leader.
fn member_ids(client: &mut Connection) -> Vec<String> {
    let members = Request::new(request::GROUP_MEMBERS).field("consumerGroup", GROUP);
    let answer = client.call(&members).unwrap().success();
    answer.map(|answer| answer.member("consumerIdList").unwrap()).unwrap_or_default()
}

/// Keeps sends in flight until `is_done`, and expects each to be stored once and in order.
/// Returns how many there were.
fn send_until(producer: &mut Connection, queue: u32, is_done: impl Fn() -> bool) -> u64 {
    const IN_FLIGHT: u64 = 16;
    let (mut started, mut acked) = (0, 0);
    let mut opaques = std::collections::VecDeque::new();
    while !is_done() || acked < started {
        while started - acked < IN_FLIGHT && !is_done() {
            let message = Message::new(started.to_string());
            opaques.push_back(producer.start(&Request::send(TOPIC, queue, &message)).unwrap());
            started += 1;
        }
        if let Some(opaque) = opaques.pop_front() {
            let sent = Sent::from_response(producer.response_to(opaque).unwrap()).unwrap();
            assert_eq!(sent.offset, acked);
            acked += 1;
        }
    }
    acked
}
