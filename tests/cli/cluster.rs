//! Two real brokers, behind a name server that joins their own answers.

use crate::run::{Run, Target, column};
use crate::support::{PATIENCE, Server};
use ringmq::client::{Connection, Inbox, Request};
use ringmq::wire::codes::{request, response};
use ringmq::wire::frame::Head;
use ringmq::wire::header::{Encoding, Header};
use serde_json::{Map, Value, json};
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};

struct Pair {
    brokers: [Server; 2],
    namesrv: SocketAddr,
}

impl Target for Pair {
    fn namesrv(&self) -> SocketAddr {
        self.namesrv
    }
}

fn joined(answers: impl Iterator<Item = Map<String, Value>>) -> Map<String, Value> {
    let mut all = Map::new();
    for (key, mut value) in answers.flatten() {
        match (all.get_mut(&key), &mut value) {
            (Some(Value::Array(all)), Value::Array(more)) => all.append(more),
            (Some(Value::Object(all)), Value::Object(more)) => all.append(more),
            _ => drop(all.insert(key, value)),
        }
    }
    all
}

fn ask(brokers: [SocketAddr; 2], request: &Request) -> Map<String, Value> {
    let ask =
        |broker| Connection::connect(broker, PATIENCE).ok()?.call_ok(request).ok()?.json().ok();
    joined(brokers.into_iter().filter_map(ask))
}

fn serve(mut client: TcpStream, brokers: [SocketAddr; 2], cluster: &Map<String, Value>) {
    let (mut inbox, mut header) = (Inbox::with_capacity(4096), Header::default());
    while inbox.fill(&client).is_ok_and(|bytes| bytes > 0) {
        while let Some(frame) = inbox.next_frame().unwrap() {
            header.decode(frame.encoding, frame.header).unwrap();
            let answer = Request::new(response::SUCCESS);
            let answer = match header.code {
                request::CLUSTER => answer.json(cluster),
                request::DELETE_TOPIC_ROUTE => answer,
                request::ROUTE => {
                    match ask(brokers, &Request::route(header.field("topic").unwrap())) {
                        route if route.is_empty() => Request::new(response::NO_TOPIC),
                        route => answer.json(&route),
                    }
                }
                _ => Request::new(response::NOT_SUPPORTED),
            };
            let mut bytes = Vec::new();
            answer.encode(&mut bytes, Head::response(Encoding::Json, answer.code, header.opaque));
            client.write_all(&bytes).unwrap();
        }
    }
}

fn start() -> Pair {
    let brokers = ["a", "b"].map(|name| Server::start(&[&format!("--broker-name={name}")]));
    let addresses = [brokers[0].namesrv, brokers[1].namesrv];
    let cluster = ask(addresses, &Request::new(request::CLUSTER));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let namesrv = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let cluster = cluster.clone();
            std::thread::spawn(move || serve(client, addresses, &cluster));
        }
    });
    Pair { brokers, namesrv }
}

#[test]
fn the_commands_act_on_every_broker() {
    let pair = start();
    pair.brokers[1].ok("topic create orders -q 1");
    assert_eq!(pair.ok("topic create orders"), "Created topic orders: 2 queues on a,b\n");
    assert_eq!(pair.json("group create billing")["brokers"], json!(["a", "b"]));
    pair.ok("send orders --broker a 1");
    pair.ok("send orders --broker b 2");
    pair.ok("send orders 3 3");
    assert_eq!(column(&pair.json("topic describe orders")["offsets"], "end"), json!([2, 2]));

    let follower = pair.command("consume orders --follow --raw").start();
    let mut bodies = [(); 4].map(|()| follower.next_line());
    bodies.sort();
    assert_eq!(bodies, ["1", "2", "3", "3"]);
    for broker in ["b", "a"] {
        pair.ok(&format!("send orders --broker {broker} {broker}"));
        assert_eq!(follower.next_line(), broker);
    }

    pair.ok("group reset billing -t orders --to 1");
    assert_eq!(column(&pair.json("group lag"), "lag"), json!([4]));
    pair.ok("topic delete orders");
    pair.ok("group delete billing");
    for broker in &pair.brokers {
        assert_eq!(broker.json("topic list --all"), json!([]));
    }
}

#[test]
fn status_lists_a_broker_that_is_down_and_fails() {
    let mut pair = start();
    assert_eq!(column(&pair.json("status"), "answers"), json!([true, true]));
    pair.brokers[0].stop();

    let ran = pair.command("status --json").run();

    ran.fails(4, "a at 127.0.0.1");
    let rows: Value = serde_json::from_slice(&ran.stdout).unwrap();
    assert_eq!(column(&rows, "answers"), json!([false, true]));
    let figures = ["version", "uptime", "in_per_second", "out_per_second", "disk_percent"];
    assert!(figures.iter().all(|key| rows[0][key].is_null() && !rows[1][key].is_null()), "{rows}");
}
