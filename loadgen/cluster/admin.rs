//! The administrative requests before and after a run: topics, groups, offsets and locks.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringmq::client::{ClientError, Connection, Incoming, Request, Tls};
use ringmq::wire::bodies::MessageQueue;
use ringmq::wire::codes::request;
use serde_json::{Value, json};

use super::{Broker, Queue};
use crate::interrupt;
use crate::settings::Settings;

const LOCKS_IN_A_REQUEST: usize = 1000;
/// A short `--timeout` is meant for sends; creating a topic may well take longer.
const MIN_TIMEOUT: Duration = Duration::from_secs(10);
/// What clients call the broker of every logic queue.
const LOGIC_BROKER: &str = "__syslo__global__";

/// Where the reading of a queue begins.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Oldest,
    End,
}

#[derive(Clone)]
pub struct Admin {
    /// As `--server` lists them.
    pub name_servers: String,
    pub topics: Vec<String>,
    /// The number of queues of each topic on each broker.
    pub queues: u32,
    pub timeout: Duration,
    tls: Option<Tls>,
}

impl Admin {
    pub fn new(name_servers: &str, settings: &Settings) -> Self {
        Self {
            name_servers: name_servers.to_owned(),
            topics: (0..settings.topics).map(|index| settings.topic_name(index)).collect(),
            queues: settings.queues as u32,
            timeout: settings.timeout.max(MIN_TIMEOUT),
            tls: settings.tls.clone(),
        }
    }

    pub fn connect_to_name_server(&self, address: &str) -> Result<Connection> {
        self.connect(address, self.tls.as_ref())
    }

    pub fn connect_to(&self, broker: &Broker) -> Result<Connection> {
        self.connect(broker.address, broker.tls.as_ref())
    }

    fn connect(&self, address: impl ToString, tls: Option<&Tls>) -> Result<Connection> {
        let connection = Connection::connect_with(address, self.timeout, tls)?;
        Ok(connection.with_credentials(crate::signing::credentials().cloned()))
    }

    /// Finds out which of the addresses of a broker's host takes connections.
    pub fn resolve_broker(&self, name: &str, listed_address: &str) -> Result<Broker> {
        // The name goes unescaped into requests and onto the terminal.
        let is_plain = !name.contains(|it: char| it.is_control() || "\"\\".contains(it));
        ensure!(is_plain, "the broker {name:?} has a quote or a control character in its name");
        let tls = self.tls.as_ref().map(|tls| tls.for_address(listed_address));
        let connection = self.connect(listed_address, tls.as_ref());
        let address = connection.with_context(|| format!("cannot reach the broker {name}"))?.peer();
        Ok(Broker { name: name.to_owned(), listed_address: listed_address.into(), address, tls })
    }

    pub fn create_topics(&self, broker: &Broker, topics: &[usize]) -> Result<()> {
        let create = |&topic: &usize| Request::create_topic(&self.topics[topic], self.queues);
        self.call_all(broker, "create the topics", topics.iter().map(create))
    }

    pub fn create_group(&self, broker: &Broker, group: &str) -> Result<()> {
        self.call_all(broker, "create the consumer group", [Request::create_group(group)])
    }

    /// This works even after an interrupt, so that a cancelled run leaves no group behind.
    pub fn delete_group(&self, broker: &Broker, group: &str) -> Result<()> {
        self.connect_to(broker)
            .and_then(|mut it| Ok(it.call_ok(&Request::delete_group(group)).map(drop)?))
            .with_context(|| format!("cannot delete the consumer group on {}", broker.name))
    }

    pub fn offsets<'q>(
        &self,
        broker: &Broker,
        queues: impl Iterator<Item = &'q Queue>,
        which: Start,
    ) -> Result<Vec<u64>> {
        let ask = if which == Start::End { Request::max_offset } else { Request::min_offset };
        let requests = queues.map(|queue| ask(&self.topics[queue.topic], queue.id));
        let mut offsets = Vec::new();
        self.call(broker, "read the queues' offsets", requests, |answer| {
            offsets.push(answer.success()?.parse::<i64>("offset")?.max(0) as u64);
            Ok(())
        })?;
        Ok(offsets)
    }

    /// POP starts from a group's committed offsets.
    pub fn commit_starts<'q>(
        &self,
        broker: &Broker,
        group: &str,
        queues: impl Iterator<Item = &'q Queue>,
    ) -> Result<()> {
        let requests = queues.map(|queue| {
            Request::commit_offset(group, &self.topics[queue.topic], queue.id, queue.offsets.start)
        });
        self.call_all(broker, "set the group's offsets", requests)
    }

    /// Takes or renews the queues' locks, and returns how many the client now holds.
    pub fn lock(
        &self,
        broker: &Broker,
        (group, client): (&str, &str),
        queues: &[&Queue],
    ) -> Result<usize> {
        let mut granted = 0;
        let requests = self.lock_requests(request::LOCK_QUEUES, broker, (group, client), queues);
        self.call(broker, "lock the queues", requests, |answer| {
            let body: Value = answer.success()?.json()?;
            granted += body["lockOKMQSet"].as_array().map_or(0, Vec::len);
            Ok(())
        })?;
        Ok(granted)
    }

    pub fn unlock(&self, broker: &Broker, holder: (&str, &str), queues: &[&Queue]) -> Result<()> {
        let requests = self.lock_requests(request::UNLOCK_QUEUES, broker, holder, queues);
        self.call_all(broker, "unlock the queues", requests)
    }

    fn lock_requests(
        &self,
        code: i32,
        broker: &Broker,
        (group, client): (&str, &str),
        queues: &[&Queue],
    ) -> impl Iterator<Item = Request> {
        let name = |queue: &&Queue| MessageQueue {
            broker_name: if queue.is_static { LOGIC_BROKER } else { &broker.name }.to_owned(),
            queue_id: queue.id as i32,
            topic: self.topics[queue.topic].clone(),
        };
        queues.chunks(LOCKS_IN_A_REQUEST).map(move |chunk| {
            let set: Vec<_> = chunk.iter().map(name).collect();
            let body = json!({ "consumerGroup": group, "clientId": client, "mqSet": set });
            Request::new(code).json(&body)
        })
    }

    fn call_all(
        &self,
        broker: &Broker,
        purpose: &str,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<()> {
        self.call(broker, purpose, requests, |answer| answer.success().map(drop))
    }

    /// Opens a new connection each time, since brokers close one that is idle through a long run.
    fn call(
        &self,
        broker: &Broker,
        purpose: &str,
        requests: impl IntoIterator<Item = Request>,
        on_answer: impl FnMut(Incoming) -> Result<(), ClientError>,
    ) -> Result<()> {
        let mut requests = requests.into_iter().peekable();
        if requests.peek().is_none() {
            return Ok(());
        }
        self.connect_to(broker)
            .and_then(|mut connection| call_each(&mut connection, requests, on_answer))
            .with_context(|| format!("cannot {purpose} on {}", broker.name))
    }
}

pub fn call_each(
    connection: &mut Connection,
    requests: impl Iterator<Item = Request>,
    on_answer: impl FnMut(Incoming) -> Result<(), ClientError>,
) -> Result<()> {
    connection.call_each(requests.take_while(|_| !interrupt::is_requested()), on_answer)?;
    ensure!(!interrupt::is_requested(), "interrupted");
    Ok(())
}
