//! Brokers that share name servers.

mod name_server;
mod registration;
mod routes;

use ringmq::client::Request;
use ringmq::wire::bodies::Route;
use ringmq::wire::codes::request::{DELETE_TOPIC, WIPE_WRITE_PERM};
use support::{NameServer, Server};

/// Such as `a:4:6 b:2:4`: each broker's name, queues and permission.
fn shown(route: Option<Route>) -> String {
    let queues = route.unwrap_or_default().queue_datas.into_iter();
    let queues = queues.map(|it| format!("{}:{}:{}", it.broker_name, it.write_queue_nums, it.perm));
    queues.collect::<Vec<_>>().join(" ")
}

fn route_from(server: &Server, topic: &str) -> String {
    shown(server.connect().route(topic).ok())
}

fn join_all(name_servers: &[&NameServer], name: &str) -> Server {
    let addresses: Vec<_> = name_servers.iter().map(|it| it.address.to_string()).collect();
    Server::start(&[
        &format!("--namesrv={}", addresses.join(";")),
        &format!("--broker-name={name}"),
    ])
}

/// Returns when the name server has it, however long that takes.
fn create(name_server: &NameServer, server: &Server, topic: &str, queues: u32) {
    server.connect().create_topic(topic, queues).unwrap();
    let address = server.broker.to_string();
    support::wait_until("the topic is registered", || {
        let brokers = name_server.route(topic).unwrap_or_default().broker_datas;
        brokers.iter().any(|broker| broker.master() == Some(&address))
    });
}

fn delete(topic: &str) -> Request {
    Request::new(DELETE_TOPIC).field("topic", topic)
}

fn wipe(broker_name: &str) -> Request {
    Request::new(WIPE_WRITE_PERM).field("brokerName", broker_name)
}
