//! An operator with few rights replays dead letters and settles what waits, on a replica set and in a
//! cluster.

use crate::dead_letters::{ack_of_first, pop};
use crate::run::{Run, Target, User, column};
use crate::waiting::half;
use ringmq::client::{Connection, Message, Request};
use ringmq::wire::codes::request;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::net::SocketAddr;
use support::guarded::{ADMIN, credentials, secret_file};
use support::{Client, Server, Set, position_of, scratch_folder, wait_until};

const OPERATOR: &str = "operator";

fn as_admin(connection: Connection) -> Connection {
    connection.with_credentials(Some(credentials(ADMIN)))
}

/// The operator has the rights that the manual names, on `orders` and `billing` alone.
fn define(namesrv: SocketAddr) {
    let admin = User(namesrv, ADMIN);
    let groups = "Group:billing Group:TOOLS_CONSUMER Group:ringmq-dlq-replay";
    for words in [
        "topic create orders --queues 1",
        "topic create salaries --queues 1",
        &format!("user create {OPERATOR} --new-secret {}", credentials(OPERATOR).secret),
        &format!("acl allow {OPERATOR} Topic:orders --actions update"),
        &format!("acl allow {OPERATOR} Topic:%DLQ%billing {groups} --actions sub"),
        &format!("acl allow {OPERATOR} Cluster:DefaultCluster --actions list"),
    ] {
        admin.ok(words);
    }
}

fn popped(broker: &mut Connection, group: &str) -> Vec<String> {
    let answer = broker.call(&pop(group)).unwrap();
    let records = answer.records().unwrap();
    records.iter().map(|record| String::from_utf8(record.body.to_vec()).unwrap()).collect()
}

/// Gives a broker a dead letter of two groups that pop, a timer in each topic, and two transactions.
fn fill(broker: &mut Connection, body: &str) {
    let sent = broker.send("orders", 0, &Message::new(body)).unwrap();
    for group in ["billing", "shipping"] {
        let delivery = broker.call_ok(&pop(group)).unwrap();
        let give_up = Request::new(request::SEND_BACK).field("group", group);
        let give_up = give_up.field("offset", position_of(&sent.offset_id)).field("delayLevel", -1);
        broker.call_ok(&give_up).unwrap();
        broker.call_ok(&ack_of_first(group, &delivery)).unwrap();
    }
    let timer = Message::new("tea").property("KEYS", "tea").property("TIMER_DELAY_SEC", 3600);
    for topic in ["orders", "salaries"] {
        broker.send(topic, 0, &timer).unwrap();
    }
    for key in ["paid", "unpaid"] {
        broker.call_ok(&half("orders", key)).unwrap();
    }
}

fn assert_replayed_once_to_billing_alone(broker: &mut Connection, body: &str) {
    assert_eq!(popped(broker, "billing"), [body]);
    for group in ["billing", "shipping"] {
        assert_eq!(popped(broker, group), [""; 0]);
    }
}

/// One column of the records of the operator's changes.
fn audited(namesrv: SocketAddr, key: &str) -> Value {
    let mut records = User(namesrv, ADMIN).json(&format!("audit --by {OPERATOR}"));
    records.as_array_mut().unwrap().retain(|record| record["outcome"] == "done");
    column(&records, key)
}

#[test]
fn what_is_done_through_a_follower_holds_after_the_leader_is_lost() {
    let folder = scratch_folder();
    let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    let mut set = Set::start(3, &["--access-control=true", &secret, "--election-timeout=2s"]);
    let follower = set.follower();
    let operator = User(set[follower].namesrv, OPERATOR);
    define(operator.0);
    fill(&mut as_admin(set[follower].connect()), "one");

    assert_eq!(operator.json("dlq replay billing")["replayed"], 1);
    assert_eq!(operator.json("transaction rollback orders -k unpaid")["settled"], 1);
    operator.fails("dlq replay shipping", 5, "no permission");
    operator.fails("timer cancel salaries --all", 5, "Topic:salaries");
    set.kill_leader();
    set.wait_until_ready();

    let mut broker = as_admin(set[follower].connect());
    assert_eq!(operator.json("dlq replay billing")["replayed"], 0);
    assert_replayed_once_to_billing_alone(&mut broker, "one");
    assert_eq!(column(&operator.json("transaction list"), "keys"), json!([["paid", "any"]]));
    assert_eq!(operator.json("transaction commit orders -k any")["settled"], 1);
    assert_eq!(operator.json("timer cancel orders -k tea")["settled"], 1);
    assert_eq!(operator.json("timer list orders"), json!([]));
    assert_eq!(broker.read_queue("orders", 0), ["one", "paid"]);
    let actions = ["dlq.replay", "transaction.rollback", "transaction.commit", "timer.cancel"];
    assert_eq!(audited(operator.0, "action"), json!(actions));
}

#[test]
fn a_cluster_is_operated_as_one_and_a_broker_that_is_down_is_named() {
    let folder = scratch_folder();
    let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    let a_flags = ["--access-control", &secret, "--broker-name=a", "--accept-brokers=127.0.0.0/8"];
    let a = Server::start(&a_flags);
    let namesrv = format!("--namesrv={}", a.namesrv);
    let b_flags = ["--access-control", &secret, "--broker-name=b", &namesrv];
    let mut b = Server::start(&b_flags);
    let (admin, operator) = (User(a.namesrv, ADMIN), User(a.namesrv, OPERATOR));
    let wait_for_brokers = |count| {
        let listed = || as_admin(a.connect()).brokers().unwrap().len();
        wait_until("the list of brokers has changed", || listed() == count);
    };
    wait_for_brokers(2);
    define(a.namesrv);
    fill(&mut as_admin(a.connect()), "on a");
    fill(&mut as_admin(b.connect()), "on b");

    for (words, key, rows, hidden) in [
        ("timer list --json", "broker", json!(["a", "b"]), "salaries"),
        ("dlq list --json", "not_replayed", json!([2]), "%DLQ%shipping"),
    ] {
        let ran = operator.command(words).run();
        ran.fails(0, &format!("leaves out {hidden}, which you may not read"));
        assert_eq!(column(&ran.json(), key), rows);
    }
    assert_eq!(operator.json("dlq replay billing")["replayed"], 2);
    assert_eq!(operator.json("dlq replay billing")["replayed"], 0);
    for (server, body) in [(&a, "on a"), (&b, "on b")] {
        assert_replayed_once_to_billing_alone(&mut as_admin(server.connect()), body);
    }
    assert_eq!(operator.json("transaction commit orders -k paid")["settled"], 2);
    assert_eq!(audited(a.namesrv, "broker"), json!(["a", "b", "a", "b"]));

    let timers = operator.json("timer list orders");
    let cancel = |at: usize| format!("timer cancel orders --id {}", timers[at]["offset_id"]);
    let [cancel_on_a, cancel_on_b] = [0, 1].map(|at| cancel(at).replace('"', ""));
    admin.ok(&format!("user update {OPERATOR} --generate-secret --keep-old-secret 1h"));
    support::wait_until_remembered(as_admin(a.connect()), "b");
    b.end(Signal::KILL);
    wait_for_brokers(1);
    for words in ["timer list", "transaction list", "dlq list", "audit", "user describe operator"] {
        admin.fails(words, 0, "b is down");
    }
    operator.ok(&cancel_on_a);
    operator.fails(&cancel_on_b, 4, "what waits on b");
    operator.fails("transaction rollback orders -k unpaid", 4, "what waits on b");

    b.start_again(&b_flags);
    wait_for_brokers(2);
    assert_eq!(column(&operator.json("transaction list"), "broker"), json!(["b"]));
    assert_eq!(operator.json("transaction rollback orders -k unpaid")["settled"], 1);
    assert_eq!(operator.json("timer cancel orders -k tea")["settled"], 1);
    for (server, body) in [(&a, "on a"), (&b, "on b")] {
        assert_eq!(as_admin(server.connect()).read_queue("orders", 0), [body, "paid"]);
    }
}
