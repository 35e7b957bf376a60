//! The commands, on several brokers behind a name server.

use crate::dead_letters::dead_letter;
use crate::run::{Run, Target, column};
use ringmq::client::{Connection, Message, Request};
use ringmq::wire::codes::request;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::net::{SocketAddr, TcpListener};
use support::{NameServer, Server, wait_until};

fn start() -> (NameServer, [Server; 2]) {
    let names = NameServer::start();
    let brokers = ["a", "b"].map(|name| names.join(name, &[]));
    (names, brokers)
}

/// Lists a broker "dead" with these topics. It hangs up on all.
fn list_a_dead_broker(names: &NameServer, topics: [&str; 2]) -> Connection {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    list_broker(names, "dead", address, topics)
}

/// For as long as the connection lasts.
pub fn list_broker(
    names: &NameServer,
    name: &str,
    address: SocketAddr,
    topics: [&str; 2],
) -> Connection {
    let queues = json!({ "readQueueNums": 1, "writeQueueNums": 1, "perm": 6 });
    let topics = Value::from_iter(topics.map(|topic| (topic, queues.clone())));
    let registration = Request::new(request::REGISTER_BROKER)
        .field("clusterName", "DefaultCluster")
        .field("brokerName", name)
        .field("brokerAddr", address)
        .json(&json!({ "topicConfigSerializeWrapper": { "topicConfigTable": topics } }));
    let mut connection = names.connect();
    connection.call_ok(&registration).unwrap();
    connection
}

#[test]
fn the_commands_act_on_every_broker() {
    let (names, brokers) = start();
    names.ok("topic create orders -q 1 --broker b");
    assert_eq!(names.ok("topic create orders"), "Created topic orders: 2 queues on a,b\n");
    assert_eq!(names.json("group create billing")["brokers"], json!(["a", "b"]));
    names.ok("send orders --broker a 1");
    names.ok("send orders --broker b 2");
    names.ok("send orders 3 3");
    assert_eq!(column(&names.json("topic describe orders")["offsets"], "end"), json!([2, 2]));

    let follower = names.command("consume orders --follow --raw").start();
    let mut bodies = [(); 4].map(|()| follower.next_line());
    bodies.sort();
    assert_eq!(bodies, ["1", "2", "3", "3"]);
    for broker in ["b", "a"] {
        names.ok(&format!("send orders --broker {broker} {broker}"));
        assert_eq!(follower.next_line(), broker);
    }

    names.ok("group reset billing -t orders --to 1");
    assert_eq!(column(&names.json("group lag"), "lag"), json!([4]));
    names.ok("topic delete orders");
    names.ok("group delete billing");
    brokers.iter().for_each(assert_no_topics);
}

#[test]
fn a_topic_that_a_command_made_on_the_side_is_routed_when_it_ends() {
    let (names, _brokers) = start();
    let brokers_of = |topic| names.route(topic).map(|route| route.queue_datas.len());

    names.ok("group create billing");
    assert_eq!(brokers_of("%RETRY%billing"), Some(2));
    names.ok("send fresh 1 2 3 4 5 6 7 8");
    assert_eq!(brokers_of("fresh"), Some(2));
}

#[test]
fn a_groups_own_topics_are_found_although_they_have_no_route() {
    let (names, brokers) = start();
    names.ok("topic create orders");
    names.ok("group create billing");
    dead_letter(&brokers[0], "--broker a tea");
    wait_until("it is routed", || names.route("%DLQ%billing").is_some());
    for topic in ["%RETRY%billing", "%DLQ%billing"] {
        let forget = Request::new(request::DELETE_TOPIC_ROUTE).field("topic", topic);
        names.connect().call_ok(&forget).unwrap();
    }

    assert_eq!(column(&names.json_lines("dlq list billing"), "body"), json!(["tea"]));
    names.ok("group delete billing");

    names.ok("topic delete orders");
    brokers.iter().for_each(assert_no_topics);
}

#[test]
fn a_topic_is_changed_and_deleted_where_its_route_does_not_lead_yet() {
    let (names, brokers) = start();
    names.ok("topic create orders");
    let _dead = list_a_dead_broker(&names, ["audit", "news"]);
    let forget_route = || {
        let forget = Request::new(request::DELETE_TOPIC_ROUTE).field("topic", "orders");
        names.connect().call_ok(&forget).unwrap();
    };

    forget_route();
    assert_eq!(names.json("topic update orders -q 3")["brokers"], json!(["a", "b"]));
    forget_route();
    names.fails("topic delete orders", 4, "the change has not reached dead");

    brokers.iter().for_each(assert_no_topics);
}

#[test]
fn a_replay_needs_no_broker_that_has_nothing_to_do_with_it() {
    let (names, brokers) = start();
    names.ok("topic create orders");
    names.ok("group create billing");
    dead_letter(&brokers[0], "--broker a tea");
    let _dead = list_a_dead_broker(&names, ["audit", "news"]);

    assert_eq!(names.json("dlq replay billing --to-topic")["replayed"], 1);
}

fn assert_no_topics(broker: &Server) {
    let own = broker.connect().call_ok(&Request::new(request::ALL_TOPIC_CONFIGS)).unwrap();
    assert_eq!(own.member::<Value>("topicConfigTable").unwrap(), json!({}));
}

#[test]
fn a_new_broker_gets_queues_of_its_own_and_the_settings_of_their_groups() {
    let (names, _brokers) = start();
    names.ok("topic create orders -q 2 --type fifo");
    names.ok("group create billing --retries 3");
    names.ok("group create other");
    names.ok("send orders --broker a one two");
    names.ok("group reset billing -t orders --to start");
    let c = names.join("c", &["--auto-create=false"]);
    names.fails("topic update orders -q 9 --broker c", 3, "use `ringmq topic create`");
    names.fails("topic create orders --broker d", 3, "lists a, b, c, but no \"d\"");

    let created = names.json("topic create orders -q 5 --broker c");

    assert_eq!((&created["queues"], &created["brokers"]), (&json!(9), &json!(["a", "b", "c"])));
    let mut client = c.connect();
    let mut ask = |request: Request| client.call_ok(&request).unwrap().json::<Value>().unwrap();
    let topic = ask(Request::new(request::TOPIC_CONFIG).field("topic", "orders"));
    assert_eq!(topic["attributes"], json!({ "message.type": "FIFO" }));
    assert_eq!(
        ask(Request::new(request::GROUP_CONFIG).field("group", "billing"))["retryMaxTimes"],
        3
    );
    assert_eq!(
        column(&names.json("group list"), "brokers"),
        json!([["a", "b", "c"], ["a", "b", "c"]])
    );

    names.ok("topic update orders -q 3 --broker a --broker b");
    names.ok("send orders --broker b --delay 1h tea");
    let status = names.json("cluster status");
    let columns =
        ["topics", "queues", "groups", "backlog", "timers"].map(|key| column(&status, key));
    assert_eq!(json!(columns), json!([[1, 1, 1], [3, 3, 5], [2, 2, 2], [2, 0, 0], [0, 1, 0]]));
}

#[test]
fn a_group_s_first_use_on_a_new_broker_keeps_the_cluster_s_settings() {
    let (names, _brokers) = start();
    names.ok("topic create orders -q 1 --type fifo");
    names.ok("group create billing --ordered");
    names.ok("group reset billing -t orders --to start");
    let c = names.join("c", &[]);
    c.connect().heartbeat("host@1", "billing", &[("orders", "*")]).unwrap();

    names.ok("topic create orders --broker c");

    let config = Request::new(request::GROUP_CONFIG).field("group", "billing");
    let config: Value = c.connect().call_ok(&config).unwrap().json().unwrap();
    assert_eq!(config["consumeMessageOrderly"], true);
}

pub fn set_pop_mode(server: &Server, topic: &str, shared_with: i32) {
    let mode = json!({ "topic": topic, "consumerGroup": "workers", "mode": "POP", "popShareQueueNum": shared_with });
    server.connect().call_ok(&Request::new(request::SET_REQUEST_MODE).json(&mode)).unwrap();
}

pub fn pop_modes(server: &Server) -> Value {
    let answer = server.connect().call_ok(&Request::new(request::ALL_REQUEST_MODES)).unwrap();
    answer.member("messageRequestModeMap").unwrap()
}

#[test]
fn a_topic_s_pop_modes_come_with_it_to_a_new_broker() {
    let (names, [a, _b]) = start();
    for topic in ["audit", "jobs", "orders"] {
        names.ok(&format!("topic create {topic} -q 1"));
        set_pop_mode(&a, topic, 2);
    }
    let c = names.join("c", &["--auto-create=false"]);

    names.ok("topic create jobs --broker c");

    let mode = json!({ "topic": "jobs", "consumerGroup": "workers", "mode": "POP", "popShareQueueNum": 2 });
    assert_eq!(pop_modes(&c), json!({ "jobs": { "workers": mode } }));
}

#[test]
fn a_deleted_topic_s_route_goes_from_every_name_server_that_answers() {
    let (names, _brokers) = start();
    let [dead, other] = [(); 2].map(|()| NameServer::start());
    dead.stop();
    let _listed = list_a_dead_broker(&other, ["orders", "audit"]);
    names.ok("topic create orders");

    let all = format!("{};{};{}", names.address, dead.address, other.address);
    names.ok(&format!("topic delete orders --server {all}"));

    assert!(other.route("orders").is_none() && other.route("audit").is_some());
}

#[test]
fn views_show_the_rest_when_a_broker_is_down_and_fail() {
    let (names, _brokers) = start();
    names.ok("topic create orders -q 1");
    names.ok("group create billing");
    names.ok("send orders --key K one two");
    names.ok("group reset billing -t orders --to start");
    let views = ["topic list", "topic describe orders", "group list", "group describe billing"];
    let more = ["group lag", "group lag billing", "dlq list", "message K", "user list", "acl list"];
    let views = views.into_iter().chain(more).chain(["consume orders"]);
    let whole: Vec<_> = views.map(|view| (view, names.ok(view))).collect();

    let _dead = list_a_dead_broker(&names, ["orders", "audit"]);

    for (view, expected) in whole {
        let ran = names.command(view).run();
        ran.fails(4, "this leaves out what is on dead");
        assert_eq!(String::from_utf8(ran.stdout).unwrap(), expected, "{view}");
    }
    names.fails("topic describe audit", 4, "dead at 127.0.0.1");
    names.fails("topic delete orders", 4, "dead at 127.0.0.1");
    let rows = |view| {
        let ran = names.command(view).arg("--json").run();
        ran.fails(4, "dead at 127.0.0.1");
        serde_json::from_slice::<Value>(&ran.stdout).unwrap()
    };
    assert_eq!(column(&rows("cluster status"), "state"), json!(["serving", "serving", "down"]));
    let rows = rows("status");
    assert_eq!(column(&rows, "answers"), json!([true, true, false]));
    let figures = ["version", "uptime", "in_per_second", "out_per_second", "disk_percent"];
    assert!(figures.iter().all(|key| rows[2][key].is_null() && !rows[1][key].is_null()), "{rows}");
}

#[test]
fn a_follower_goes_on_where_it_was_when_its_broker_is_back_at_another_address() {
    let (names, [mut a, b]) = start();
    names.ok("topic create orders -q 1");
    let follower = names.command("consume orders --follow --raw --group export").start();
    let pass = |broker: &Server, body: &str| {
        broker.connect().send("orders", 0, &Message::new(body)).unwrap();
        assert_eq!(follower.next_line(), body);
    };
    // The second comes only by following.
    ["first", "second"].iter().for_each(|body| pass(&a, body));

    a.end(Signal::KILL);
    pass(&b, "meanwhile");
    let flags = names.flags("a");
    a.start_again(&[&flags[0], &flags[1]]);
    pass(&a, "third");

    names.stop();
    pass(&b, "without a name server");
    names.start_again();
    let c = names.join("c", &[]);
    c.connect().create_topic("orders", 1).unwrap();
    pass(&c, "on a new broker");
}

#[test]
fn a_generated_secret_is_shown_if_only_some_brokers_take_it() {
    let (names, [a, b]) = start();
    let user = |code| Request::new(code).field("username", "shop");
    let body = json!({ "password": "an-earlier-secret" });
    b.connect().call_ok(&user(request::CREATE_USER).json(&body)).unwrap();

    names.fails("user create shop", 1, "has this secret: ");

    assert_eq!(
        a.connect().call_ok(&user(request::GET_USER)).unwrap().json::<Value>().unwrap()["username"],
        "shop"
    );
}
