//! What the test suites share: a real broker or replica set to start, a stand-in for a name server,
//! helpers for a client, and the [`simulation`] of a whole broker on one thread.

pub mod guarded;
mod member;
mod name_server;
mod old_store;
mod paths;
mod seccomp;
mod server;
mod set;
pub mod simulation;
pub mod small_disk;
pub mod static_topic;

pub use member::Member;
pub use name_server::{NameServer, wait_until_remembered};
pub use old_store::start_on_store;
pub use paths::scratch_folder;
pub use seccomp::install_filter;
pub use server::{Server, command, paths_under};
pub use set::{Network, Set};

use ringmq::client::{Connection, Incoming, Message, Pull, Request};
use ringmq::wire::codes::response;
use ringmq::wire::header::Encoding;
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::RocketMq];

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn bodies(response: &Incoming) -> Vec<String> {
    let records = response.records().unwrap();
    records.iter().map(|record| String::from_utf8_lossy(record.body).into()).collect()
}

pub fn position_of(offset_id: &str) -> u64 {
    ringmq::wire::offset_id::position_of(offset_id).unwrap().0
}

pub fn by_key(topic: &str, key: &str) -> Request {
    Request::new(ringmq::wire::codes::request::QUERY_BY_KEY)
        .field("topic", topic)
        .field("key", key)
        .field("maxNum", 32)
        .field("beginTimestamp", 0)
        .field("endTimestamp", i64::MAX)
}

pub trait Client {
    /// Pipelines them all, and expects success.
    fn send_all(&mut self, topic: &str, queue: u32, messages: impl Iterator<Item = Message>);
    /// The bodies from offset 0 to the end.
    fn read_queue(&mut self, topic: &str, queue: u32) -> Vec<String>;
    fn number(&mut self, request: &Request, field: &str) -> i64;
    /// The remark must hold `cause`.
    fn assert_refused(&mut self, request: &Request, code: i32, cause: &str);
}

impl Client for Connection {
    fn send_all(&mut self, topic: &str, queue: u32, messages: impl Iterator<Item = Message>) {
        let requests = messages.map(|message| Request::send(topic, queue, &message));
        self.call_each(requests, |response| response.success().map(drop)).unwrap();
    }

    fn read_queue(&mut self, topic: &str, queue: u32) -> Vec<String> {
        let mut all = Vec::new();
        loop {
            let pull = Pull::new("readers", topic, queue, all.len() as u64);
            let pulled = self.pull(&Pull { max_messages: 1024, ..pull }).unwrap().response;
            if pulled.code() == response::PULL_NOTHING_NEW {
                return all;
            }
            let records = pulled.records().unwrap();
            assert_eq!(records[0].stamp.queue_offset.0, pull.offset);
            all.extend(bodies(&pulled));
        }
    }

    fn number(&mut self, request: &Request, field: &str) -> i64 {
        self.call_ok(request).unwrap().parse(field).unwrap()
    }

    #[track_caller]
    fn assert_refused(&mut self, request: &Request, code: i32, cause: &str) {
        let response = self.call(request).unwrap();
        let (found, remark) = (response.code(), response.remark());
        assert!(
            found == code && remark.contains(cause),
            "{found} {remark:?}, not {code} {cause:?}"
        );
    }
}
