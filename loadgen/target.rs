//! The broker under test, and the administration around a run: topics, offsets and locks.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringmq::client::{ClientError, Connection, Incoming, Request, Tls};
use ringmq::wire::bodies::{MASTER_ID, MessageQueue, Route};
use ringmq::wire::codes::{request, response};
use serde_json::{Value, json};

use crate::engine::Queue;
use crate::interrupt;
use crate::settings::{Protocol, Settings};

const LOCKS_IN_A_REQUEST: usize = 1000;
const DEFAULT_GRPC_PORT: u16 = 8081;

pub struct Broker {
    pub name: String,
    pub address: SocketAddr,
    pub grpc_address: SocketAddr,
    /// It expects the name that the route gave.
    pub tls: Option<Tls>,
}

pub struct Target {
    name_server: String,
    tls: Option<Tls>,
    pub broker: Broker,
    pub topics: Vec<String>,
    queues_per_topic: u32,
    timeout: Duration,
}

impl Target {
    /// Of a cluster, only the first broker by name is driven.
    pub fn find(
        name_server: &str,
        grpc_endpoint: Option<&str>,
        settings: &Settings,
    ) -> Result<Self> {
        // A short --timeout is meant for sends; creating a topic may well take longer.
        let timeout = settings.timeout.max(Duration::from_secs(10));
        let brokers =
            signed(Connection::connect_with(name_server, timeout, settings.tls.as_ref())?)
                .brokers()
                .with_context(|| {
                    let hint = match settings.protocol {
                        Protocol::Remoting => "",
                        Protocol::Grpc => " (a gRPC port goes in --grpc-endpoint)",
                    };
                    format!("cannot list the brokers of the name server {name_server}{hint}")
                })?;
        let (name, address) = brokers
            .into_iter()
            .find_map(|mut it| Some((it.broker_name, it.broker_addrs.remove(MASTER_ID)?)))
            .with_context(|| format!("the name server {name_server} knows no master broker"))?;
        let tls = settings.tls.as_ref().map(|tls| tls.for_address(&address));
        let address = Connection::connect_with(address, timeout, tls.as_ref())
            .with_context(|| format!("cannot reach the broker {name}"))?
            .peer();
        let grpc_address = match grpc_endpoint {
            Some(endpoint) => resolve(endpoint)
                .with_context(|| format!("cannot find the --grpc-endpoint {endpoint}"))?,
            None => SocketAddr::new(address.ip(), DEFAULT_GRPC_PORT),
        };
        Ok(Self {
            name_server: name_server.to_owned(),
            broker: Broker { name, address, grpc_address, tls },
            tls: settings.tls.clone(),
            topics: (0..settings.topics).map(|index| settings.topic_name(index)).collect(),
            queues_per_topic: settings.queues as u32,
            timeout,
        })
    }

    fn connect(&self, address: impl ToString) -> Result<Connection, ClientError> {
        let address = address.to_string();
        let tls = if address == self.name_server { &self.tls } else { &self.broker.tls };
        Connection::connect_with(address, self.timeout, tls.as_ref()).map(signed)
    }

    /// The topics that do not exist with enough queues.
    pub fn missing_topics(&self) -> Result<Vec<&str>> {
        let (mut topics, mut missing) = (self.topics.iter(), Vec::new());
        let requests = self.topics.iter().map(|topic| Request::route(topic));
        self.call_each(&self.name_server, requests, |answer| {
            let route = match answer.code() {
                response::NO_TOPIC => Route::default(),
                _ => answer.success()?.json()?,
            };
            let is_there = route.queue_datas.iter().any(|data| {
                let queues = data.read_queue_nums.min(data.write_queue_nums);
                data.broker_name == self.broker.name && queues >= self.queues_per_topic
            });
            missing.extend(topics.next().filter(|_| !is_there).map(String::as_str));
            Ok(())
        })
        .context("cannot look up the topics")?;
        Ok(missing)
    }

    pub fn create_topics(&self) -> Result<()> {
        let missing = self.missing_topics()?.into_iter();
        self.call_all(missing.map(|topic| Request::create_topic(topic, self.queues_per_topic)))
            .context("cannot create the topics")
    }

    pub fn create_group(&self, group: &str) -> Result<()> {
        self.call_all([Request::create_group(group)]).context("cannot create the consumer group")
    }

    pub fn delete_group(&self, group: &str) -> Result<()> {
        self.connect(self.broker.address)?
            .call_ok(&Request::delete_group(group))
            .context("cannot delete the consumer group")?;
        Ok(())
    }

    /// Every queue, to be read from its present end on.
    pub fn queues_from_end(&self) -> Result<Vec<Queue>> {
        self.queues_from(Request::max_offset)
    }

    /// Every queue, to be read from its oldest message on.
    pub fn queues_from_start(&self) -> Result<Vec<Queue>> {
        self.queues_from(Request::min_offset)
    }

    /// Makes the reading of each queue stop at its present end.
    pub fn close_at_end(&self, queues: &mut [Queue]) -> Result<()> {
        for (queue, rest) in queues.iter_mut().zip(self.queues_from_end()?) {
            queue.offsets.end = rest.offsets.start;
        }
        Ok(())
    }

    fn queues_from(&self, ask: fn(&str, u32) -> Request) -> Result<Vec<Queue>> {
        let ids = 0..self.queues_per_topic;
        let all = (0..self.topics.len()).flat_map(|topic| ids.clone().map(move |id| (topic, id)));
        let (mut answered, mut queues) = (all.clone(), Vec::new());
        let requests = all.map(|(topic, id)| ask(&self.topics[topic], id));
        self.call_each(self.broker.address, requests, |answer| {
            let start = answer.success()?.parse::<i64>("offset")?.max(0) as u64;
            let queue = |(topic, id)| Queue { topic, id, offsets: start..u64::MAX };
            queues.extend(answered.next().map(queue));
            Ok(())
        })
        .context("cannot read the queues' offsets")?;
        Ok(queues)
    }

    /// POP starts from a group's committed offsets.
    pub fn commit_starts(&self, group: &str, queues: &[Queue]) -> Result<()> {
        self.call_all(queues.iter().map(|queue| {
            Request::commit_offset(group, &self.topics[queue.topic], queue.id, queue.offsets.start)
        }))
        .context("cannot set the group's offsets")
    }

    /// Takes or renews the queues' locks, and returns how many the client now holds.
    pub fn lock(&self, group: &str, client: &str, queues: &[Queue]) -> Result<usize> {
        let mut granted = 0;
        let requests = self.lock_requests(request::LOCK_QUEUES, group, client, queues);
        self.call_each(self.broker.address, requests, |answer| {
            let body: Value = answer.success()?.json()?;
            granted += body["lockOKMQSet"].as_array().map_or(0, Vec::len);
            Ok(())
        })
        .context("cannot lock the queues")?;
        Ok(granted)
    }

    pub fn unlock(&self, group: &str, client: &str, queues: &[Queue]) -> Result<()> {
        self.call_all(self.lock_requests(request::UNLOCK_QUEUES, group, client, queues))
            .context("cannot unlock the queues")
    }

    fn lock_requests(
        &self,
        code: i32,
        group: &str,
        client: &str,
        queues: &[Queue],
    ) -> impl Iterator<Item = Request> {
        let name = |queue: &Queue| MessageQueue {
            broker_name: self.broker.name.clone(),
            queue_id: queue.id as i32,
            topic: self.topics[queue.topic].clone(),
        };
        queues.chunks(LOCKS_IN_A_REQUEST).map(move |chunk| {
            let set: Vec<_> = chunk.iter().map(name).collect();
            let body = json!({ "consumerGroup": group, "clientId": client, "mqSet": set });
            Request::new(code).json(&body)
        })
    }

    fn call_all(&self, requests: impl IntoIterator<Item = Request>) -> Result<()> {
        self.call_each(self.broker.address, requests, |answer| answer.success().map(drop))
    }

    /// Each job dials anew, since brokers close a connection that idles through a long run.
    fn call_each(
        &self,
        address: impl ToString,
        requests: impl IntoIterator<Item = Request>,
        on_answer: impl FnMut(Incoming) -> Result<(), ClientError>,
    ) -> Result<()> {
        let requests = requests.into_iter().take_while(|_| !interrupt::is_requested());
        self.connect(address)?.call_each(requests, on_answer)?;
        ensure!(!interrupt::is_requested(), "interrupted");
        Ok(())
    }
}

/// Prefers IPv4, since `localhost` may give an IPv6 address first, where no broker listens.
fn resolve(endpoint: &str) -> Result<SocketAddr> {
    endpoint.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).context("it has no address")
}

fn signed(connection: Connection) -> Connection {
    connection.with_credentials(crate::signing::credentials().cloned())
}
