//! A name server, the brokers that it lists, and a connection to each.

use super::failure::{Failure, Outcome};
use super::remote::Dialler;
use crate::client::{ClientError, Connection, Incoming, Request};
use crate::wire::bodies::{BrokerData, MASTER_ID, QueueData, Route};
use crate::wire::codes::{request, response};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::{Duration, Instant};

/// Brokers close a connection after 120 s of silence.
const REDIAL_AFTER: Duration = Duration::from_secs(60);
const PAGE: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node {
    /// Empty for a name server.
    pub name: String,
    pub cluster: String,
    pub address: String,
}

impl fmt::Display for Node {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.name.is_empty() { "the name server" } else { &self.name };
        write!(out, "{name} at {}", self.address)
    }
}

impl Node {
    fn master_of(broker: &BrokerData) -> Outcome<Self> {
        let (name, cluster) = (broker.broker_name.clone(), broker.cluster.clone());
        let address = broker.broker_addrs.get(MASTER_ID).cloned();
        let address =
            address.ok_or_else(|| Failure::unreachable(format!("{name} has no master")))?;
        Ok(Self { name, cluster, address })
    }

    pub fn explain(&self, error: ClientError) -> Failure {
        match error {
            ClientError::Refused { code, remark } => {
                let message = format!("{self}: {remark} (code {code})");
                match code {
                    response::NO_TOPIC | response::NO_GROUP | response::NOT_FOUND => {
                        Failure::not_found(message)
                    }
                    response::NO_PERMISSION => Failure::denied(message),
                    _ => Failure::new(message),
                }
            }
            ClientError::Connect { cause, .. } => {
                let remedy = match self.name.is_empty() {
                    true => "start `ringmq serve`, or name another --server",
                    false => "check that it runs, and its --listen and --advertise",
                };
                Failure::unreachable(format!("cannot connect to {self}: {cause}; {remedy}"))
            }
            ClientError::BadAnswer(_) => Failure::new(format!("{self}: {error}")),
            _ => Failure::unreachable(format!("{self}: {error}")),
        }
    }
}

pub struct Cluster {
    pub dialler: Dialler,
    pub namesrv: Node,
    /// By address, with the time of their last use.
    connections: HashMap<String, (Connection, Instant)>,
}

impl Cluster {
    pub fn join(dialler: Dialler, servers: impl Iterator<Item = String>) -> Outcome<Self> {
        let mut failure = Failure::usage("--server names no server");
        for address in servers {
            let namesrv = Node { name: String::new(), cluster: String::new(), address };
            match dialler.connect(&namesrv.address) {
                Ok(connection) => {
                    let connections = [(namesrv.address.clone(), (connection, Instant::now()))];
                    return Ok(Self { dialler, namesrv, connections: connections.into() });
                }
                Err(error) => failure = namesrv.explain(error),
            }
        }
        Err(failure)
    }

    pub fn with<T>(
        &mut self,
        node: &Node,
        work: impl FnOnce(&mut Connection) -> Result<T, ClientError>,
    ) -> Outcome<T> {
        let mut connection = match self.connections.remove(&node.address) {
            Some((connection, used)) if used.elapsed() < REDIAL_AFTER => connection,
            _ => self.dialler.connect(&node.address).map_err(|error| node.explain(error))?,
        };
        let outcome = work(&mut connection);
        self.connections.insert(node.address.clone(), (connection, Instant::now()));
        outcome.map_err(|error| node.explain(error))
    }

    /// Every code but success is a failure.
    pub fn call(&mut self, node: &Node, request: &Request) -> Outcome<Incoming> {
        self.with(node, |connection| connection.call_ok(request))
    }

    /// `None` if the answer has the code `absent`.
    pub fn find(
        &mut self,
        node: &Node,
        request: &Request,
        absent: i32,
    ) -> Outcome<Option<Incoming>> {
        self.with(node, |connection| {
            let answer = Some(connection.call(request)?);
            answer.filter(|answer| answer.code() != absent).map(Incoming::success).transpose()
        })
    }

    pub fn call_all(&mut self, request: &Request) -> Outcome<Vec<(Node, Incoming)>> {
        let brokers = self.brokers()?.into_iter();
        brokers.map(|node| self.call(&node, request).map(|answer| (node, answer))).collect()
    }

    /// In the order of their names, and never none.
    pub fn brokers(&mut self) -> Outcome<Vec<Node>> {
        let namesrv = self.namesrv.clone();
        match self.with(&namesrv, Connection::brokers)? {
            brokers if brokers.is_empty() => {
                Err(Failure::unreachable(format!("{namesrv} knows no broker")))
            }
            brokers => brokers.iter().map(Node::master_of).collect(),
        }
    }

    /// The brokers that have the topic, in the order of their names.
    pub fn find_route(&mut self, topic: &str) -> Outcome<Vec<(Node, QueueData)>> {
        let namesrv = self.namesrv.clone();
        let answer = self.find(&namesrv, &Request::route(topic), response::NO_TOPIC)?;
        let route: Route = answer.map(|answer| answer.json()).transpose()?.unwrap_or_default();
        let mut found = Vec::new();
        for queues in route.queue_datas {
            let broker = route.broker_datas.iter().find(|it| it.broker_name == queues.broker_name);
            found.extend(broker.map(Node::master_of).transpose()?.map(|node| (node, queues)));
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(found)
    }

    pub fn route(&mut self, topic: &str) -> Outcome<Vec<(Node, QueueData)>> {
        let route = Some(self.find_route(topic)?).filter(|route| !route.is_empty());
        route.ok_or_else(|| Failure::not_found(format!("topic {topic:?} does not exist")))
    }

    /// Each topic's settings on each broker that has it.
    pub fn topics<T: DeserializeOwned>(&mut self) -> Outcome<BTreeMap<String, Vec<(Node, T)>>> {
        self.catalog(request::ALL_TOPIC_CONFIGS, "topicConfigTable", "topicSeq", "maxTopicNum")
    }

    /// Each group's settings on each broker that has it. To ask for one group would create it.
    pub fn groups(&mut self) -> Outcome<BTreeMap<String, Vec<(Node, Value)>>> {
        self.catalog(
            request::ALL_GROUP_CONFIGS,
            "subscriptionGroupTable",
            "groupSeq",
            "maxGroupNum",
        )
    }

    fn catalog<T: DeserializeOwned>(
        &mut self,
        code: i32,
        table: &str,
        first: &str,
        count: &str,
    ) -> Outcome<BTreeMap<String, Vec<(Node, T)>>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for node in self.brokers()? {
            let mut own = BTreeMap::<String, T>::new();
            // A broker that does not page gives the same again, which adds nothing.
            for page in 0.. {
                let request = Request::new(code).field(first, page * PAGE).field(count, PAGE);
                let mut body: Value = self.call(&node, &request)?.json()?;
                let rows = body.get_mut(table).map(Value::take).unwrap_or_default();
                let known = own.len();
                own.extend(serde_json::from_value::<BTreeMap<String, T>>(rows)?);
                if own.len() == known {
                    break;
                }
            }
            for (name, settings) in own {
                all.entry(name).or_default().push((node.clone(), settings));
            }
        }
        Ok(all)
    }
}
