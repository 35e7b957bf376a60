//! A stand-in for RocketMQ's name server, with the same rules for what a registration changes.

use super::{PATIENCE, Server, wait_until};
use ringmq::client::{Connection, Inbox, Request};
use ringmq::wire::bodies::{
    BrokerData, ClusterInfo, PERM_READ, PERM_WRITE, QueueData, QueueMapping, Route,
};
use ringmq::wire::codes::{request as code, response};
use ringmq::wire::frame::{FrameWriter, Head};
use ringmq::wire::header::Header;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Serving,
    /// Closes every connection. The port stays taken, so that no other test gets it.
    Stopped,
    /// Reads requests and answers none.
    Frozen,
}

struct Live {
    name: String,
    version: Value,
    connection: usize,
}

#[derive(Default)]
struct Tables {
    brokers: ClusterInfo,
    /// By address.
    live: BTreeMap<String, Live>,
    /// By topic, then broker name.
    queues: BTreeMap<String, BTreeMap<String, QueueData>>,
    /// As in RocketMQ, nothing is ever removed from it.
    mappings: BTreeMap<String, BTreeMap<String, QueueMapping>>,
    keys: BTreeMap<(String, String), String>,
}

#[derive(Default)]
struct State {
    mode: Mode,
    tables: Tables,
    sockets: BTreeMap<usize, TcpStream>,
    /// By request code.
    requests: BTreeMap<i32, usize>,
}

#[derive(Default)]
struct Reply {
    code: i32,
    field: Option<(&'static str, String)>,
    body: String,
}

impl Reply {
    fn code(code: i32) -> Self {
        Self { code, ..Self::default() }
    }

    fn field(name: &'static str, value: impl ToString) -> Self {
        Self { field: Some((name, value.to_string())), ..Self::default() }
    }

    fn json(body: Value) -> Self {
        Self { body: body.to_string(), ..Self::default() }
    }
}

pub struct NameServer {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl NameServer {
    pub fn start() -> Self {
        Self::start_with(None)
    }

    /// With `tls` it takes no cleartext.
    pub fn start_with(tls: Option<Arc<ServerConfig>>) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let server = Self { address: listener.local_addr().unwrap(), state };
        let state = Arc::downgrade(&server.state);
        std::thread::spawn(move || {
            for (number, socket) in listener.incoming().flatten().enumerate() {
                let (Some(state), tls) = (state.upgrade(), tls.clone()) else { return };
                std::thread::spawn(move || attend(&state, number, socket, tls));
            }
        });
        server
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// For `Server::start` and `Server::start_again`.
    pub fn flags(&self, broker_name: &str) -> [String; 2] {
        [format!("--namesrv={}", self.address), format!("--broker-name={broker_name}")]
    }

    /// Starts a broker, and returns when it is registered.
    pub fn join(&self, broker_name: &str, more_flags: &[&str]) -> Server {
        let [namesrv, name] = self.flags(broker_name);
        let server = Server::start(&[&[&*namesrv, &name], more_flags].concat());
        self.wait_for(broker_name);
        server
    }

    pub fn wait_for(&self, broker_name: &str) {
        super::wait_until("the broker is registered", || self.brokers().contains_key(broker_name));
    }

    pub fn connect(&self) -> Connection {
        Connection::connect(self.address, PATIENCE).unwrap()
    }

    pub fn route(&self, topic: &str) -> Option<Route> {
        self.state().tables.route(topic)
    }

    /// Their addresses, by name.
    pub fn brokers(&self) -> BTreeMap<String, String> {
        let state = self.state();
        let all = state.tables.brokers.broker_addr_table.iter();
        all.filter_map(|(name, broker)| Some((name.clone(), broker.master()?.into()))).collect()
    }

    /// How many requests with this code have been answered.
    pub fn count(&self, request_code: i32) -> usize {
        self.state().requests.get(&request_code).copied().unwrap_or(0)
    }

    /// It forgets all that was registered.
    pub fn stop(&self) {
        let mut state = self.state();
        state.sockets.values().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        (state.mode, state.tables) = (Mode::Stopped, Tables::default());
    }

    pub fn freeze(&self) {
        self.state().mode = Mode::Frozen;
    }

    pub fn start_again(&self) {
        self.state().mode = Mode::Serving;
    }
}

fn attend(state: &Mutex<State>, number: usize, socket: TcpStream, tls: Option<Arc<ServerConfig>>) {
    match &mut *state.lock().unwrap() {
        State { mode: Mode::Stopped, .. } => return,
        State { sockets, .. } => sockets.insert(number, socket.try_clone().unwrap()),
    };
    match tls.map(|tls| ServerConnection::new(tls).unwrap()) {
        Some(tls) => serve(state, number, StreamOwned::new(tls, socket)),
        None => serve(state, number, socket),
    }
    let mut state = state.lock().unwrap();
    state.sockets.remove(&number);
    let registered = state.tables.live.iter().find(|(_, live)| live.connection == number);
    if let Some(address) = registered.map(|(address, _)| address.clone()) {
        state.tables.unregister(&address);
    }
}

fn serve(state: &Mutex<State>, number: usize, mut stream: impl Read + Write) {
    let (mut inbox, mut header) = (Inbox::with_capacity(4096), Header::default());
    while inbox.fill(&mut stream).is_ok_and(|bytes| bytes > 0) {
        let mut out = Vec::new();
        loop {
            let Ok(frame) = inbox.next_frame() else { return };
            let Some(frame) = frame else { break };
            header.decode(frame.encoding, frame.header).unwrap();
            let body = serde_json::from_slice(frame.body).unwrap_or_default();
            let mut state = state.lock().unwrap();
            if state.mode == Mode::Serving {
                let reply = state.tables.answer(number, &header, &body);
                *state.requests.entry(header.code).or_default() += 1;
                let head = Head::response(frame.encoding, reply.code, header.opaque);
                let (writer, fields) = (FrameWriter::new(&mut out, head), reply.field.iter());
                let writer = fields.fold(writer, |writer, (name, text)| writer.field(name, text));
                writer.finish(reply.body.as_bytes());
            }
        }
        if stream.write_all(&out).is_err() {
            return;
        }
    }
}

impl Tables {
    fn answer(&mut self, connection: usize, header: &Header, body: &Value) -> Reply {
        let text = |name| header.field(name).unwrap_or_default().to_owned();
        let key = || (text("namespace"), text("key"));
        match header.code {
            code::REGISTER_BROKER => return self.register(connection, header, body),
            code::UNREGISTER_BROKER => self.unregister(&text("brokerAddr")),
            code::DATA_VERSION => {
                let known = self.live.get(&text("brokerAddr")).map(|live| &live.version);
                return Reply::field("changed", known != Some(body));
            }
            code::ROUTE => {
                let route = self.route(&text("topic"));
                return route.map_or(Reply::code(response::NO_TOPIC), |it| Reply::json(json!(it)));
            }
            code::CLUSTER => {
                // RocketMQ writes a broker's id without quotes.
                let body = json!(self.brokers).to_string().replace("{\"0\":", "{0:");
                return Reply { body, ..Reply::default() };
            }
            code::ALL_TOPICS => {
                return Reply::json(json!({ "topicList": Vec::from_iter(self.queues.keys()) }));
            }
            code::TOPICS_OF_CLUSTER => {
                let has = |brokers: &BTreeMap<String, _>| {
                    brokers.keys().any(|name| is_in(&self.brokers, name, &text("cluster")))
                };
                let topics = self.queues.iter().filter(|topic| has(topic.1)).map(|topic| topic.0);
                return Reply::json(json!({ "topicList": Vec::from_iter(topics) }));
            }
            code::NAME_SERVER_SYSTEM_TOPICS => {
                let ClusterInfo { broker_addr_table, cluster_addr_table } = &self.brokers;
                let names =
                    Vec::from_iter(cluster_addr_table.keys().chain(broker_addr_table.keys()));
                let address = self.live.keys().next();
                return Reply::json(json!({ "topicList": names, "brokerAddr": address }));
            }
            code::DELETE_TOPIC_ROUTE => {
                let (topic, cluster) = (text("topic"), text("clusterName"));
                let brokers = self.queues.entry(topic).or_default();
                brokers
                    .retain(|name, _| !cluster.is_empty() && !is_in(&self.brokers, name, &cluster));
                self.queues.retain(|_, brokers| !brokers.is_empty());
            }
            code::WIPE_WRITE_PERM => {
                let count = self.change_perms(&text("brokerName"), |perm| perm & !PERM_WRITE);
                return Reply::field("wipeTopicCount", count);
            }
            code::ADD_WRITE_PERM => {
                let count = self.change_perms(&text("brokerName"), |_| PERM_READ | PERM_WRITE);
                return Reply::field("addTopicCount", count);
            }
            code::PUT_KEY => drop(self.keys.insert(key(), text("value"))),
            code::DELETE_KEY => drop(self.keys.remove(&key())),
            code::GET_KEY => {
                let value = self.keys.get(&key());
                return value
                    .map_or(Reply::code(response::NOT_FOUND), |it| Reply::field("value", it));
            }
            _ => return Reply::code(response::NOT_SUPPORTED),
        }
        Reply::default()
    }

    fn register(&mut self, connection: usize, header: &Header, body: &Value) -> Reply {
        let text = |name| header.field(name).unwrap().to_owned();
        let (name, address) = (text("brokerName"), text("brokerAddr"));
        let tables = &body["topicConfigSerializeWrapper"];
        let (topics, version) =
            (tables["topicConfigTable"].as_object().unwrap(), tables["dataVersion"].clone());
        let known = self.brokers.broker_addr_table.get(&name);
        let mut addresses = known.map(|it| it.broker_addrs.clone()).unwrap_or_default();
        let id = header.field("brokerId").unwrap_or("0").to_owned();
        addresses.retain(|other_id, other| *other != address || *other_id == id);
        let holder = addresses.get(&id).filter(|it| **it != address);
        let term = |version: &Value| version["stateVersion"].as_u64();
        if holder
            .and_then(|it| self.live.get(it))
            .is_some_and(|it| term(&it.version) > term(&version))
        {
            self.live.remove(&address);
            return Reply::default();
        }
        let is_first = addresses.insert(id, address.clone()).is_none();
        if is_first && topics.len() == 1 {
            return Reply::code(response::ERROR);
        }
        let is_news = is_first || self.live.get(&address).is_none_or(|it| it.version != version);
        for (topic, config) in topics {
            let brokers = self.queues.entry(topic.clone()).or_default();
            if is_news || !brokers.contains_key(&name) {
                let queues: QueueData = serde_json::from_value(config.clone()).unwrap();
                brokers.insert(name.clone(), QueueData { broker_name: name.clone(), ..queues });
            }
        }
        let mappings = tables["topicQueueMappingInfoMap"].as_object().filter(|_| is_news);
        for (topic, mapping) in mappings.into_iter().flatten() {
            let mapping: QueueMapping = serde_json::from_value(mapping.clone()).unwrap();
            self.mappings.entry(topic.clone()).or_default().insert(mapping.bname.clone(), mapping);
        }
        self.brokers.add(BrokerData {
            cluster: text("clusterName"),
            broker_name: name.clone(),
            broker_addrs: addresses,
            enable_acting_master: false,
        });
        self.live.insert(address, Live { name, version, connection });
        Reply::default()
    }

    fn unregister(&mut self, address: &str) {
        let Some(Live { name, .. }) = self.live.remove(address) else { return };
        let Some(broker) = self.brokers.broker_addr_table.get_mut(&name) else { return };
        broker.broker_addrs.retain(|_, listed| listed != address);
        if broker.broker_addrs.is_empty() {
            self.brokers.broker_addr_table.remove(&name);
            self.brokers.cluster_addr_table.retain(|_, names| {
                names.remove(&name);
                !names.is_empty()
            });
            self.queues.retain(|_, brokers| {
                brokers.remove(&name);
                !brokers.is_empty()
            });
        }
    }

    fn change_perms(&mut self, broker_name: &str, change: impl Fn(u32) -> u32) -> usize {
        let all = self.queues.values_mut().filter_map(|brokers| brokers.get_mut(broker_name));
        all.fold(0, |count, queues| {
            queues.perm = change(queues.perm);
            count + 1
        })
    }

    fn route(&self, topic: &str) -> Option<Route> {
        let brokers = self.queues.get(topic)?;
        let data = |name| self.brokers.broker_addr_table[name].clone();
        Some(Route {
            broker_datas: brokers.keys().map(data).collect(),
            queue_datas: brokers.values().cloned().collect(),
            topic_queue_mapping_by_broker: self.mappings.get(topic).cloned().unwrap_or_default(),
            ..Route::default()
        })
    }
}

fn is_in(brokers: &ClusterInfo, broker_name: &str, cluster: &str) -> bool {
    brokers.cluster_addr_table.get(cluster).is_some_and(|names| names.contains(broker_name))
}

/// Until then, the broker at the other end of `witness` would not miss this one if it went down.
pub fn wait_until_remembered(mut witness: Connection, broker: &str) {
    wait_until("the broker is remembered", || {
        let state = witness.call_ok(&Request::new(code::CLUSTER_STATE)).unwrap();
        let state: Value = state.json().unwrap();
        state["brokers"].as_array().unwrap().iter().any(|it| it["name"] == broker)
    });
}
