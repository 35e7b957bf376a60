//! A name server, the brokers that it lists, and a connection to each.

use super::broker_stats::BrokerStats;
use super::failure::{Failure, Outcome};
use super::reach::Remembered;
use super::remote::Dialer;
use crate::client::{ClientError, Connection, Failover, Incoming, Request};
use crate::wire::bodies::{BrokerData, MASTER_ID, PERM_READ, PERM_WRITE, QueueData, Route};
use crate::wire::codes::{request, response};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashMap};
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
    pub fn master_of(broker: &BrokerData) -> Outcome<Self> {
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
    pub dialer: Dialer,
    pub namesrv: Node,
    /// All the name servers that the user named.
    pub name_servers: Vec<Node>,
    failover: Failover,
    /// Set while unreachable brokers are left out: whether each that was contacted has answered, by name.
    answers: Option<BTreeMap<String, Outcome>>,
    is_read_only: bool,
    /// The brokers that the cluster remembers, once they have been asked for.
    pub remembered: Option<Vec<Remembered>>,
    /// By address, with the time of their last use.
    connections: HashMap<String, (Connection, Instant)>,
}

impl Cluster {
    pub fn join(dialer: Dialer, servers: impl Iterator<Item = String>) -> Outcome<Self> {
        let node = |address| Node { name: String::new(), cluster: String::new(), address };
        let name_servers: Vec<_> = servers.map(node).collect();
        let failover = Failover::new(name_servers.len());
        let connected = failover.ask_blocking(|index| {
            let node = &name_servers[index];
            match dialer.connect(&node.address) {
                Ok(connection) => Ok((node.clone(), connection)),
                Err(error) => Err(node.explain(error)),
            }
        });
        let (namesrv, connection) = connected.map_err(|mut failures| {
            failures.pop().unwrap_or_else(|| Failure::usage("the list of name servers is empty"))
        })?;
        let connections = [(namesrv.address.clone(), (connection, Instant::now()))].into();
        Ok(Self {
            dialer,
            namesrv,
            name_servers,
            failover,
            answers: None,
            is_read_only: false,
            remembered: None,
            connections,
        })
    }

    /// Switches to the next name server, for a long-running command that must survive outages.
    pub fn use_next_name_server(&mut self) {
        self.namesrv = self.name_servers[self.failover.advance()].clone();
    }

    /// Runs a command that changes nothing. Brokers that do not answer are left out of its lists
    /// and routes, and it fails afterwards with their names.
    pub fn read_only(&mut self, show: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.is_read_only = true;
        let (shown, missing) = self.leaving_out_unreachable(show);
        self.is_read_only = false;
        missing.values().for_each(Failure::note);
        match shown {
            _ if missing.is_empty() => return shown,
            // A missing broker may have it.
            Err(failure) if failure.is_not_found() => failure.note(),
            other => other?,
        }
        let names = Vec::from_iter(missing.into_keys()).join(", ");
        Err(Failure::unreachable(format!("this leaves out what is on {names}")))
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Brokers that do not answer are left out of the lists and routes that `work` gets. It returns them
    /// too, by name.
    pub fn leaving_out_unreachable<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T,
    ) -> (T, BTreeMap<String, Failure>) {
        self.answers = Some(BTreeMap::new());
        let done = work(self);
        let answers = self.answers.take().into_iter().flatten();
        (done, answers.filter_map(|(name, answer)| Some((name, answer.err()?))).collect())
    }

    /// Whether the broker has been left out.
    pub fn has_failed(&self, name: &str) -> bool {
        self.answers.as_ref().and_then(|all| all.get(name)).is_some_and(Result::is_err)
    }

    /// Returns `None` for a broker that is left out.
    fn admit(&mut self, broker: &BrokerData) -> Outcome<Option<Node>> {
        let (name, node) = (&broker.broker_name, Node::master_of(broker));
        let Some(answers) = &self.answers else { return node.map(Some) };
        if let Some(answer) = answers.get(name) {
            return Ok(node.ok().filter(|_| answer.is_ok()));
        }
        // Any answer will do, and Apache RocketMQ's is "not supported".
        let ping = |broker: &mut Connection| broker.call(&Request::new(request::CLUSTER));
        let answer = node.and_then(|node| self.with(&node, ping).map(|_| node));
        let node = answer.as_ref().ok().cloned();
        self.answers.get_or_insert_default().insert(name.clone(), answer.map(drop));
        Ok(node)
    }

    pub fn with<T>(
        &mut self,
        node: &Node,
        work: impl FnOnce(&mut Connection) -> Result<T, ClientError>,
    ) -> Outcome<T> {
        let mut connection = match self.connections.remove(&node.address) {
            Some((connection, used)) if used.elapsed() < REDIAL_AFTER => connection,
            _ => self.dialer.connect(&node.address).map_err(|error| node.explain(error))?,
        };
        let outcome = work(&mut connection);
        let outcome = outcome.map_err(|error| node.explain(error));
        // The next request dials again.
        if !outcome.as_ref().is_err_and(Failure::is_unreachable) {
            self.connections.insert(node.address.clone(), (connection, Instant::now()));
        }
        outcome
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

    /// Returns the brokers in order of name. It fails if there is none.
    pub fn listed(&mut self) -> Outcome<Vec<BrokerData>> {
        let namesrv = self.namesrv.clone();
        let brokers = Some(self.with(&namesrv, Connection::brokers)?).filter(|all| !all.is_empty());
        brokers.ok_or_else(|| Failure::unreachable(format!("{namesrv} knows no broker")))
    }

    /// Returns the brokers in order of name. It fails if there is none.
    pub fn brokers(&mut self) -> Outcome<Vec<Node>> {
        let mut nodes = Vec::new();
        for broker in self.listed()? {
            nodes.extend(self.admit(&broker)?);
        }
        Some(nodes).filter(|all| !all.is_empty()).ok_or(Failure::unreachable("no broker answers"))
    }

    pub fn broker(&mut self, name: &str) -> Outcome<Node> {
        let listed = self.listed()?;
        let Some(broker) = listed.iter().find(|broker| broker.broker_name == name) else {
            let known: Vec<_> = listed.iter().map(|broker| &*broker.broker_name).collect();
            let (namesrv, known) = (&self.namesrv, known.join(", "));
            return Err(Failure::not_found(format!("{namesrv} lists {known}, but no {name:?}")));
        };
        Node::master_of(broker)
    }

    /// The brokers with these names, or all if there are none.
    pub fn chosen(&mut self, names: &[String]) -> Outcome<Vec<Node>> {
        match names.is_empty() {
            true => self.brokers(),
            false => BTreeSet::from_iter(names).into_iter().map(|name| self.broker(name)).collect(),
        }
    }

    /// An Apache RocketMQ broker counts as draining if its write permission is wiped.
    pub fn is_draining(&mut self, node: &Node) -> Outcome<bool> {
        if let Some(is_draining) = BrokerStats::of(self, node)?.is_draining() {
            return Ok(is_draining);
        }
        let mut own = self.find_route(&node.name)?.into_iter().filter(|on| on.0 == *node);
        Ok(own.any(|(_, queues)| queues.perm & (PERM_READ | PERM_WRITE) == PERM_READ))
    }

    pub fn is_static(&mut self, topic: &str) -> Outcome<bool> {
        let namesrv = self.namesrv.clone();
        let answer = self.find(&namesrv, &Request::route(topic), response::NO_TOPIC)?;
        let route: Value = answer.map(|answer| answer.json()).transpose()?.unwrap_or_default();
        Ok(route["topicQueueMappingByBroker"].as_object().is_some_and(|all| !all.is_empty()))
    }

    /// The brokers that have the topic, in the order of their names.
    pub fn find_route(&mut self, topic: &str) -> Outcome<Vec<(Node, QueueData)>> {
        let namesrv = self.namesrv.clone();
        let answer = self.find(&namesrv, &Request::route(topic), response::NO_TOPIC)?;
        let route: Route = answer.map(|answer| answer.json()).transpose()?.unwrap_or_default();
        let mut found = Vec::new();
        // A name server cannot drop one broker's entry, so a broker empties it instead.
        let is_kept = |it: &QueueData| it.read_queue_nums > 0 || it.write_queue_nums > 0;
        for queues in route.queue_datas.into_iter().filter(is_kept) {
            let broker = route.broker_datas.iter().find(|it| it.broker_name == queues.broker_name);
            let node = broker.map(|broker| self.admit(broker)).transpose()?.flatten();
            found.extend(node.map(|node| (node, queues)));
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(found)
    }

    pub fn route(&mut self, topic: &str) -> Outcome<Vec<(Node, QueueData)>> {
        let route = Some(self.find_route(topic)?).filter(|route| !route.is_empty());
        route.ok_or_else(|| Failure::not_found(format!("topic {topic:?} does not exist")))
    }

    /// Each topic's settings on each broker that has it.
    pub fn topics<T: DeserializeOwned>(&mut self) -> Outcome<ByName<T>> {
        self.brokers().and_then(|brokers| self.topics_of(&brokers))
    }

    /// Each group's settings on each broker that has it. To ask for one group would create it.
    pub fn groups(&mut self) -> Outcome<ByName<Value>> {
        self.brokers().and_then(|brokers| self.groups_of(&brokers))
    }

    pub fn topics_of<T: DeserializeOwned>(&mut self, brokers: &[Node]) -> Outcome<ByName<T>> {
        by_name(brokers, |node| self.topics_on(node))
    }

    pub fn groups_of(&mut self, brokers: &[Node]) -> Outcome<ByName<Value>> {
        by_name(brokers, |node| self.groups_on(node))
    }

    pub fn topics_on<T: DeserializeOwned>(&mut self, node: &Node) -> Outcome<BTreeMap<String, T>> {
        let names = ["topicConfigTable", "topicSeq", "maxTopicNum"];
        self.catalog(node, request::ALL_TOPIC_CONFIGS, names)
    }

    pub fn groups_on(&mut self, node: &Node) -> Outcome<BTreeMap<String, Value>> {
        let names = ["subscriptionGroupTable", "groupSeq", "maxGroupNum"];
        self.catalog(node, request::ALL_GROUP_CONFIGS, names)
    }

    fn catalog<T: DeserializeOwned>(
        &mut self,
        node: &Node,
        code: i32,
        [table, first, count]: [&str; 3],
    ) -> Outcome<BTreeMap<String, T>> {
        let (mut all, mut version) = (BTreeMap::new(), None);
        // After a change the broker restarts from the first page, which adds nothing but is not the
        // end.
        let mut restarts = 0..3;
        // A broker that does not page gives the same again, which adds nothing.
        loop {
            let request = Request::new(code).field(first, all.len()).field(count, PAGE);
            // Without the version of the page before, Apache RocketMQ starts again.
            let request = version.iter().fold(request, |it, known| it.field("dataVersion", known));
            let mut body: Value = self.call(node, &request)?.json()?;
            let asked =
                std::mem::replace(&mut version, body.get_mut("dataVersion").map(Value::take));
            let mut rows = body.get_mut(table).map(Value::take).unwrap_or_default();
            // A static topic then looks as it does when it is asked for alone.
            for (name, detail) in
                body["topicQueueMappingDetailMap"].as_object().into_iter().flatten()
            {
                if let Some(Value::Object(row)) = rows.get_mut(name) {
                    row.insert("mappingDetail".into(), detail.clone());
                }
            }
            let known = all.len();
            all.extend(serde_json::from_value::<BTreeMap<String, T>>(rows)?);
            if all.len() > known || asked != version && restarts.next().is_some() {
                continue;
            }
            // A list that fills a page may go on behind it.
            return match asked == version || all.len() < PAGE {
                true => Ok(all),
                false => Err(Failure::new(format!(
                    "the topics or groups of {node} kept changing while they were listed; try again"
                ))),
            };
        }
    }
}

/// Each topic or group, with its settings on each broker that has it.
pub type ByName<T> = BTreeMap<String, Vec<(Node, T)>>;

fn by_name<T>(
    brokers: &[Node],
    mut read: impl FnMut(&Node) -> Outcome<BTreeMap<String, T>>,
) -> Outcome<ByName<T>> {
    let mut all = ByName::new();
    for node in brokers {
        for (name, settings) in read(node)? {
            all.entry(name).or_default().push((node.clone(), settings));
        }
    }
    Ok(all)
}
