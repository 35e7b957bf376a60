//! Producers that go on sending while a test breaks the set, and the audit of their acks.

use super::ask;
use crate::requests::position;
use ringmq::client::{Connection, Message, Pull, Pulled, Request, Sent};
use ringmq::wire::codes::response;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use support::{Member, PATIENCE, Set, wait_until};

const PRODUCERS: u32 = 2;
const PAUSE: Duration = Duration::from_millis(15);
/// It bounds the load of a test that hangs.
const MOST_SENDS: usize = 5_000;

/// One producer's, which has a queue of its own. It sends each number once, whatever the outcome.
#[derive(Clone, Default)]
struct History {
    acks: Vec<(usize, Sent)>,
    failures: Vec<String>,
}

pub struct Load {
    topic: String,
    histories: Vec<Arc<Mutex<History>>>,
    is_stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

fn body(number: usize) -> String {
    format!("{number:0$}", 100 + number * 7919 % 24_000)
}

fn produce(
    (topic, queue): (&str, u32),
    brokers: &[SocketAddr],
    history: &Mutex<History>,
    is_stopping: &AtomicBool,
) {
    let (mut brokers, mut connection) = (brokers.iter().cycle(), None);
    let mut number = 0;
    while number < MOST_SENDS && !is_stopping.load(Relaxed) {
        thread::sleep(PAUSE);
        let Some(client) = &mut connection else {
            connection = Connection::connect(brokers.next().unwrap(), PATIENCE).ok();
            continue;
        };
        match client.send(topic, queue, &Message::new(body(number))) {
            Ok(sent) => history.lock().unwrap().acks.push((number, sent)),
            Err(error) => {
                history.lock().unwrap().failures.push(error.to_string());
                connection = None;
            }
        }
        number += 1;
    }
}

impl Load {
    /// The producers start at the leader, and go on to the next member after each failure. A group
    /// holds their messages against retention.
    pub fn start(set: &Set, topic: &str) -> Self {
        let leader = set.leader();
        ask(&set[leader], &Request::create_topic(topic, PRODUCERS)).success().unwrap();
        let mut brokers = Vec::from_iter(set.members.iter().map(|member| member.broker));
        brokers.rotate_left(leader);
        let (histories, is_stopping, threads) = Default::default();
        let mut load = Self { topic: topic.into(), histories, is_stopping, threads };
        for queue in 0..PRODUCERS {
            let hold = Request::commit_offset("holders", topic, queue, 0);
            ask(&set[leader], &hold).success().unwrap();
            let (topic, brokers) = (topic.to_owned(), brokers.clone());
            let (history, is_stopping) = (Arc::default(), load.is_stopping.clone());
            load.histories.push(Arc::clone(&history));
            let run = move || produce((&topic, queue), &brokers, &history, &is_stopping);
            load.threads.push(thread::spawn(run));
        }
        load
    }

    /// Waits until each producer has this many more acks. About 10 fill a segment.
    pub fn wait_for_acks(&self, more: usize) {
        let count = |history: &Arc<Mutex<History>>| history.lock().unwrap().acks.len();
        let before = Vec::from_iter(self.histories.iter().map(count));
        // One at a time, so that only a stall fails the test, and a slow machine does not.
        for step in 1..=more {
            wait_until("another send is acknowledged", || {
                self.histories.iter().zip(&before).all(|(it, before)| count(it) >= before + step)
            });
        }
    }

    pub fn failures(&self) -> Vec<String> {
        self.histories.iter().flat_map(|it| it.lock().unwrap().failures.clone()).collect()
    }

    pub fn stop(&mut self) {
        self.is_stopping.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }

    /// Each message that is acknowledged by now must be at its offset and position, and no message
    /// may be changed or stored twice.
    pub fn audit(&self, member: &Member) {
        for (queue, history) in (0..).zip(&self.histories) {
            let acks = history.lock().unwrap().acks.clone();
            let stored = self.read(member, queue);
            for (number, sent) in &acks {
                let (found, promised) = (stored.get(sent.offset as usize), position(sent));
                assert_eq!(found, Some(&(*number, promised)), "{sent:?} of {}", self.topic);
            }
            let numbers = BTreeSet::from_iter(stored.iter().map(|found| found.0));
            assert_eq!(numbers.len(), stored.len(), "{} holds a message twice", self.topic);
        }
    }

    /// Each message's number and position.
    fn read(&self, member: &Member, queue: u32) -> Vec<(usize, u64)> {
        let mut stored = Vec::new();
        loop {
            let pull = Pull::new("auditors", &self.topic, queue, stored.len() as u64);
            let answer = ask(member, &Request::pull(&Pull { max_messages: 1024, ..pull }));
            let pulled = Pulled::from_response(answer).unwrap();
            let code = pulled.response.code();
            assert_ne!(code, response::PULL_OFFSET_MOVED, "{} has shrunk", self.topic);
            for record in pulled.response.records().unwrap() {
                let text = str::from_utf8(record.body).unwrap();
                let number = text.trim().parse().unwrap();
                assert!(text == body(number), "message {number} has changed");
                assert_eq!(record.stamp.queue_offset.0, stored.len() as u64, "an offset is gone");
                stored.push((number, record.stamp.position.0));
            }
            assert_eq!(pulled.next_offset, stored.len() as u64, "a pull has skipped messages");
            if pulled.next_offset >= pulled.max_offset {
                return stored;
            }
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_stopping.store(true, Relaxed);
        if thread::panicking() {
            eprintln!("the last failed sends: {:?}", self.failures().rchunks(5).next());
        }
    }
}
