//! Static topics: creating them, moving their queues, and the other commands on them.

use crate::run::{Run, Target, column};
use ringmq::client::Request;
use ringmq::wire::codes::request;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use support::static_topic::{TOPIC, UNDECIDED, mapping, mapping_on};
use support::{NameServer, Server, wait_until};

/// Above the clock, as the epochs of a tool on a machine whose clock runs ahead would be.
const EPOCH: i64 = 1 << 50;

fn start<const N: usize>(names: [&str; N]) -> (NameServer, [Server; N]) {
    let cluster = NameServer::start();
    let brokers = names.map(|name| cluster.join(name, &[]));
    (cluster, brokers)
}

fn leaders(cluster: &NameServer) -> String {
    let rows = cluster.json("topic describe ledger")["offsets"].take();
    column(&rows, "broker").as_array().unwrap().iter().filter_map(Value::as_str).collect()
}

#[track_caller]
fn assert_one_epoch(brokers: &[Server]) {
    let epochs = brokers.iter().map(|broker| mapping_on(&mut broker.connect())["epoch"].take());
    let epochs: Vec<_> = epochs.collect();
    assert!(epochs.iter().all(|epoch| *epoch == epochs[0]), "{epochs:?}");
}

fn kill(cluster: &NameServer, broker: &mut Server, name: &str) {
    broker.end(Signal::KILL);
    wait_until("the broker has left", || !cluster.brokers().contains_key(name));
}

#[test]
fn every_command_counts_in_logic_queues() {
    let (cluster, _brokers) = start(["a", "b"]);
    let created = cluster.json("topic create ledger --static --queues 3 --type fifo");
    assert_eq!((&created["queues"], &created["static"]), (&json!(3), &json!(true)));
    assert!(cluster.ok("topic create ledger --static --queues 3").starts_with("Found"));
    assert_eq!(leaders(&cluster), "aba");
    cluster.ok("send ledger --queue 2 one two three");
    assert_eq!(cluster.ok("consume ledger --group billing --count 1 --raw"), "one\n");

    let moved = cluster.json("topic move ledger --queue 2 --to b");
    assert_eq!(
        moved,
        json!([{ "topic": TOPIC, "queue": 2, "from": "a", "to": "b", "first_offset": 10_000 }])
    );
    assert_eq!(cluster.json("topic move ledger --queue 2 --to b"), json!([]));
    let sent = cluster.json("send ledger --queue 2 four");
    assert_eq!(
        [&sent["broker"], &sent["queue"], &sent["offset"]],
        [&json!("b"), &json!(2), &json!(10_000)]
    );

    let described = cluster.json("topic describe ledger");
    assert_eq!((&described["queues"], &described["messages"]), (&json!(3), &json!(4)));
    let row = &described["offsets"][2];
    assert_eq!(
        json!([row["start"], row["end"], row["earlier_brokers"]]),
        json!([0, 10_001, ["a"]])
    );
    assert_eq!(cluster.json("topic list")[0]["queues"], 3);
    let lag = cluster.json("group lag billing");
    assert_eq!([column(&lag, "offset"), column(&lag, "lag")], [json!([0, 0, 1]), json!([0, 0, 3])]);

    let rest = cluster.json_lines("consume ledger --group billing");
    assert_eq!(
        [column(&rest, "queue"), column(&rest, "offset")],
        [json!([2, 2, 2]), json!([1, 2, 10_000])]
    );
    assert_eq!(cluster.json("group lag")[0]["lag"], 0);
    let reset = &cluster.json("group reset billing --topic ledger --queue 2 --to 2")[0];
    assert_eq!(json!([reset["old_offset"], reset["lag"]]), json!([10_001, 2]));
    assert_eq!(cluster.ok("consume ledger --group billing --raw"), "three\nfour\n");

    assert_eq!(cluster.json("topic update ledger --perm read")["queues"], 3);
    cluster.ok("topic delete ledger");
    cluster.fails("topic describe ledger", 3, "does not exist");
}

#[test]
fn what_cannot_be_done_is_refused_before_anything_is_fenced() {
    let (cluster, [_a, b]) = start(["a", "b"]);
    cluster.ok("topic create ledger --static --queues 2 --broker a");
    cluster.ok("topic create plain");
    cluster.fails("topic create plain --static", 1, "has a plain topic");
    cluster.fails("topic create big --static --queues 1025", 2, "1 to 1024");
    cluster.fails("topic create ledger --static --queues 3", 1, "other settings");
    cluster.fails("topic create ledger --broker b", 1, "is static");
    cluster.fails("topic update ledger --queues 4", 1, "is fixed");
    cluster.fails("send ledger --delay 5s x", 1, "a timed message on the static topic");
    cluster.fails("topic move plain --queue 0 --to b", 1, "is not static");
    cluster.fails("topic move none --queue 0 --to b", 3, "does not exist");
    cluster.fails("topic move ledger --queue 2 --to b", 3, "no queue 2");
    cluster.fails("topic move ledger --queue 0 --to z", 3, "no \"z\"");
    cluster.fails("topic forget ledger --broker a", 1, "move the queue first");
    b.connect().create_topic(TOPIC, 1).unwrap();
    cluster.fails("topic move ledger --queue 0 --to b", 1, "has a plain topic");
    cluster.ok("send ledger --queue 0 still-open");
}

#[test]
fn a_move_that_stopped_at_any_step_is_finished_by_running_it_again() {
    let (before, fenced, opened) = (
        &[("a", 0, 0)][..],
        &[("a", 0, 0), ("b", 0, UNDECIDED)][..],
        &[("a", 0, 0), ("b", 0, 10_000)][..],
    );
    let ours = [(1, before), (0, fenced), (1, opened), (0, opened)];
    let mqadmins = [(1, fenced), (0, fenced), (1, opened)];
    let stops = (1..=4).map(|done| &ours[..done]).chain((1..=3).map(|done| &mqadmins[..done]));
    let (cluster, brokers) = start(["a", "b", "c"]);
    for steps in stops {
        let tell = |broker: usize, epoch, chain| {
            let request = mapping(["a", "b", "c"][broker], epoch, &[chain]);
            brokers[broker].connect().call_ok(&request).unwrap();
        };
        [0, 2].into_iter().for_each(|broker| tell(broker, EPOCH, before));
        cluster.ok("send ledger one two");
        cluster.ok("consume ledger --group billing --count 1");
        (1..).zip(steps).for_each(|(step, &(broker, chain))| tell(broker, EPOCH + step, chain));

        cluster.ok("topic move ledger --queue 0 --to b");

        assert_eq!(cluster.json("send ledger three")["offset"], 10_000, "{steps:?}");
        assert_eq!(cluster.ok("consume ledger --group billing --raw"), "two\nthree\n", "{steps:?}");
        assert_one_epoch(&brokers);
        cluster.ok("topic delete ledger");
    }
}

#[test]
fn a_move_whose_target_died_waits_for_it_and_a_creation_is_finished_too() {
    let (cluster, [a, mut b, c]) = start(["a", "b", "c"]);
    a.connect().call_ok(&mapping("a", 1, &[&[("a", 0, 0)], &[("b", 0, 0)]])).unwrap();
    cluster.ok("topic create ledger --static --queues 2");
    assert_eq!(cluster.json("send ledger --queue 1 x")["broker"], "b");

    let chains: [&[_]; 2] = [&[("a", 0, 0), ("b", 1, UNDECIDED)], &[("b", 0, 0)]];
    a.connect().call_ok(&mapping("a", EPOCH, &chains)).unwrap();
    kill(&cluster, &mut b, "b");
    // It may have opened the link before it died.
    cluster.fails("topic move ledger --queue 0 --to c", 4, "b has a part of topic");

    b.start_again(&cluster.flags("b").each_ref().map(String::as_str));
    cluster.wait_for("b");
    let moves = cluster.json("topic move ledger --queue 0 --to c");
    assert_eq!(
        [column(&moves, "to"), column(&moves, "first_offset")],
        [json!(["b", "c"]), json!([10_000, 20_000])]
    );
    assert_one_epoch(&[a, b, c]);
}

#[test]
fn a_rebalance_makes_the_fewest_moves_and_a_key_keeps_its_queue() {
    let (cluster, brokers) = start(["a", "b", "c"]);
    cluster.ok("topic create ledger --static --queues 7 --broker a --broker b");
    let queues_of_keys = || {
        ["k1", "k2", "k3", "k4"]
            .map(|key| cluster.json(&format!("send ledger --order-key {key} x"))["queue"].take())
    };
    let before = queues_of_keys();

    let planned = cluster.json("cluster rebalance --dry-run");
    assert_eq!(leaders(&cluster), "abababa");
    let made = cluster.json("cluster rebalance");
    assert_eq!(column(&made, "to"), json!(["c", "c"]));
    assert_eq!(column(&made, "queue"), column(&planned, "queue"));
    assert_eq!(leaders(&cluster).matches('c').count(), 2);
    assert_eq!(cluster.ok("cluster rebalance"), "No queue needs to move\n");
    assert_eq!(queues_of_keys(), before);
    assert_one_epoch(&brokers);
}

#[test]
fn a_sender_and_a_follower_carry_on_through_moves_in_order() {
    let (cluster, _brokers) = start(["a", "b"]);
    cluster.ok("topic create ledger --static --queues 1");
    let follower = cluster.command("consume ledger --follow --raw --group billing").start();
    let mut send = cluster.command("send ledger");
    let mut sender = send.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut input = sender.stdin.take().unwrap();
    for (round, to) in ["b", "a", "b"].into_iter().enumerate() {
        let lines = (0..200).map(|line| format!("{round}.{line}"));
        lines.clone().for_each(|line| writeln!(input, "{line}").unwrap());
        assert_eq!(follower.next_line(), format!("{round}.0"));
        cluster.ok(&format!("topic move ledger --queue 0 --to {to}"));
        lines.skip(1).for_each(|line| assert_eq!(follower.next_line(), line));
    }
    drop(input);
    assert!(sender.wait().unwrap().success());
}

#[test]
fn a_broker_that_is_gone_can_be_forgotten() {
    let (cluster, [mut a, _b]) = start(["a", "b"]);
    cluster.ok("topic create ledger --static --queues 1");
    cluster.ok("send ledger read lost");
    cluster.ok("consume ledger --group billing --count 1");
    cluster.ok("topic move ledger --queue 0 --to b");
    cluster.ok("send ledger kept");
    kill(&cluster, &mut a, "a");
    cluster.fails("consume ledger --group billing", 1, "are on a");
    assert_eq!(cluster.json("group lag billing")[0]["lag"], 2);

    assert_eq!(cluster.json("topic forget ledger --broker a")["queues"], json!([0]));

    assert_eq!(cluster.ok("consume ledger --group billing --raw"), "kept\n");
    assert_eq!(cluster.ok("consume ledger --raw"), "kept\n");
}

#[test]
fn a_target_that_has_the_topic_can_still_refuse_before_the_fence() {
    let (cluster, [a, b]) = start(["a", "b"]);
    let chains: [&[_]; 2] = [&[("a", 0, 0)], &[("b", 0, 0)]];
    let sound = mapping("a", 1, &chains);
    let in_other_scope = str::from_utf8(&sound.body).unwrap().replace("__global__", "other");
    a.connect().call_ok(&sound.body(in_other_scope)).unwrap();
    b.connect().call_ok(&mapping("b", 1, &chains)).unwrap();

    cluster.fails("topic move ledger --queue 1 --to a", 1, "the scope cannot change");

    assert_eq!(cluster.json("send ledger --queue 1 still-open")["broker"], "b");
}

#[test]
fn a_link_is_not_forgotten_while_a_lock_on_it_counts() {
    let (cluster, [a, b]) = start(["a", "b"]);
    let claim = |broker: &Server, code, client: &str| {
        let queue = json!({ "topic": TOPIC, "brokerName": "__syslo__global__", "queueId": 0 });
        let body = json!({ "consumerGroup": "billing", "clientId": client, "mqSet": [queue] });
        let answer = broker.connect().call_ok(&Request::new(code).json(&body)).unwrap();
        answer.member::<Vec<Value>>("lockOKMQSet").is_ok_and(|held| held == [queue])
    };
    cluster.ok("topic create ledger --static --queues 1");
    assert!(claim(&a, request::LOCK_QUEUES, "one"));
    cluster.ok("topic move ledger --queue 0 --to b");

    let mut command = cluster.command("topic forget ledger --broker a --yes");
    let mut forget = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(forget.stderr.take().unwrap()).lines();
    assert!(notes.next().unwrap().unwrap().contains("locks on a"));
    assert!(!claim(&b, request::LOCK_QUEUES, "two"));

    claim(&b, request::UNLOCK_QUEUES, "one");
    assert!(forget.wait().unwrap().success());
    assert!(claim(&b, request::LOCK_QUEUES, "two"));
}

#[test]
fn a_creation_warns_of_a_replaced_leader_and_of_a_stopped_namesake() {
    let (cluster, [mut a, mut b, _c]) = start(["a", "b", "c"]);
    let create = |brokers: &str| {
        let ran = cluster.command(&format!("topic create ledger --static -q 2 {brokers}")).run();
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        ran.stderr
    };
    assert_eq!(create("--broker a --broker b"), "");

    kill(&cluster, &mut b, "b");
    let mut replacement = cluster.join("b", &[]);
    assert!(create("").contains("it uses offsets again"));

    kill(&cluster, &mut a, "a");
    kill(&cluster, &mut replacement, "b");
    assert!(create("").contains("was also on a, b, now stopped"));
}
