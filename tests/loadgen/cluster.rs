//! Runs across several real brokers, while they come and go.

use ringmq::client::Request;
use ringmq::wire::codes::request;
use rustix::process::Signal;
use serde_json::json;

use crate::command::{Running, SHORT, ringmq, run_on};
use support::NameServer;
use support::{Server, wait_until};

const TOPIC: &str = "loadgen-0";
/// 2,000 messages.
pub const LONG: &str = "--rate 200 --duration 10s --warmup 0 --timeout 60s";

pub struct Pair {
    pub names: NameServer,
    pub address: String,
    pub a: Server,
    pub b: Server,
}

impl Pair {
    pub fn start() -> Self {
        let names = NameServer::start();
        let (a, b) = (names.join("a", &[]), names.join("b", &[]));
        Self { address: names.address.to_string(), names, a, b }
    }

    /// On other ports.
    pub fn restart_b(&mut self) {
        self.b.start_again(&self.names.flags("b").each_ref().map(String::as_str));
    }
}

fn stored(broker: &Server, queue: u32) -> u64 {
    broker.connect().max_offset(TOPIC, queue).unwrap()
}

pub fn wait_for_sends(broker: &Server, queue: u32, count: u64) {
    let enough = stored(broker, queue) + count;
    wait_until("more sends have come", || stored(broker, queue) >= enough);
}

#[test]
fn every_mode_spreads_evenly_over_the_brokers() {
    let pair = Pair::start();
    for (prefix, shape) in [
        "--queues 5",
        "--batch 10 --header binary",
        "--topics 2 --queues 1 --producers 4 --consumers 3 --threads 2",
        "--mode fifo --keys 2",
        "--mode timer --delay 200ms",
        "--mode transaction --rollback-percent 0",
        "--mode pop",
    ]
    .into_iter()
    .enumerate()
    {
        let run = run_on(&pair.address, &format!("{SHORT} --topic-prefix p{prefix} {shape}"));
        run.assert_sound();
        assert_eq!(
            (run.traffic(), run.acked_by(["a", "b"])),
            ([500, 500, 0, 500], [250; 2]),
            "{shape}"
        );
        assert_eq!(run.json()["errors"], json!({}), "{shape}");
    }
    assert_eq!(pair.b.connect().max_offset("p0-0", 4).unwrap(), 50);
}

#[test]
fn a_backlog_is_written_to_every_broker_and_read_back_from_all() {
    let pair = Pair::start();
    let run = run_on(&pair.address, "--backlog 1MiB");
    assert_eq!(run.numbers(["fill/acked_by_broker/b", "received"]), [512, 1024]);

    // Any broker's own name server port shows the whole cluster.
    let replay = run_on(&pair.a.namesrv.to_string(), "--replay");
    assert_eq!((replay.traffic(), replay.findings()), ([0, 0, 0, 1024], [0; 4]));
}

#[test]
fn grpc_refuses_a_cluster() {
    let pair = Pair::start();
    let run = run_on(&pair.address, &format!("--protocol grpc --grpc-endpoint {}", pair.a.grpc));
    assert_eq!(run.exit_code, 2);
    assert!(
        run.stderr.contains("drives one broker, and the name server lists 2"),
        "{}",
        run.stderr
    );
}

#[test]
fn a_broker_and_queues_that_are_added_are_taken_up() {
    for mode in ["fifo", "pop"] {
        let names = NameServer::start();
        let a = names.join("a", &[]);
        a.connect().create_topic(TOPIC, 3).unwrap();
        wait_until("the topic is registered", || names.route(TOPIC).is_some());
        let load = format!("{LONG} --queues 2 --mode {mode}");
        let running = Running::start(&names.address.to_string(), &load);

        let b = names.join("b", &[]);
        a.connect().create_topic(TOPIC, 4).unwrap();
        let run = running.finish();

        run.assert_sound();
        assert_eq!((run.traffic(), &run.json()["errors"]), ([2000, 2000, 0, 2000], &json!({})));
        assert_eq!(run.acked_by(["b"]), [stored(&b, 0) + stored(&b, 1)]);
        assert!(stored(&b, 1) > 0 && stored(&a, 3) > 0, "{}", run.stderr);
        assert_eq!(stored(&a, 2), 0, "it was beyond --queues from the start");
    }
}

#[test]
fn sends_go_on_while_a_broker_is_dead_and_return_to_it_afterwards() {
    let mut pair = Pair::start();
    let load = format!("{LONG} --queues 2 --mode fifo --threads 2");
    let running = Running::start(&pair.address, &load);

    pair.b.end(Signal::KILL);
    wait_for_sends(&pair.a, 0, 50);
    wait_for_sends(&pair.a, 1, 50);
    pair.restart_b();
    wait_for_sends(&pair.b, 0, 10);
    let run = running.finish();

    run.assert_sound();
    assert!(run.stdout.contains("a producer's connection broke"), "{}", run.stdout);
    // Each of its 128 keys has at most one send in flight.
    assert!(run.numbers(["failed"])[0] <= 128, "{}", run.stdout);
}

/// Timers stay on the broker for long enough to be there when it is killed.
const TIMERS: &str = "--mode timer --delay 6s --queues 1 --rate 100 --duration 1s --warmup 0";

#[test]
fn the_audit_waits_for_the_backlog_of_a_broker_that_returns_after_the_last_send() {
    let mut pair = Pair::start();
    let running = Running::start(&pair.address, &format!("{TIMERS} --timeout 60s"));

    pair.b.end(Signal::KILL);
    wait_until("the other broker's timers are due", || stored(&pair.a, 0) >= 50);
    pair.restart_b();
    let run = running.finish();

    run.assert_sound();
    assert!(run.acked_by(["b"])[0] > 0);
}

#[test]
fn the_backlog_of_a_broker_that_stays_dead_is_lost_and_the_broker_is_named() {
    let mut pair = Pair::start();
    let running = Running::start(&pair.address, &format!("{TIMERS} --timeout 4s"));

    pair.b.end(Signal::KILL);
    let run = running.finish();

    let [on_b] = run.acked_by(["b"]);
    assert_eq!((run.findings(), run.exit_code), ([on_b, 0, 0, 0], 1));
    assert_eq!(run.json()["errors"]["counted as lost, since b did not answer at the end"], on_b);
}

#[test]
fn a_frozen_broker_does_not_keep_the_window_from_the_other() {
    let pair = Pair::start();
    let load = "--rate max --in-flight 8 --size 16 --queues 1 --duration 12s --warmup 0";
    let running = Running::start(&pair.address, &format!("{load} --timeout 60s"));

    pair.b.signal(Signal::STOP);
    wait_for_sends(&pair.a, 0, 200);
    pair.b.signal(Signal::CONT);
    wait_for_sends(&pair.b, 0, 50);
    let run = running.finish();

    run.assert_sound();
    assert_eq!(run.numbers(["failed"]), [0]);
    assert!(run.numbers(["send_latency_us/max"])[0] >= 3_000_000, "{}", run.stdout);
}

#[test]
fn a_wiped_broker_gets_no_more_sends_in_this_run_or_the_next() {
    let pair = Pair::start();
    let running = Running::start(&pair.address, &format!("{LONG} --queues 1"));

    let wipe = Request::new(request::WIPE_WRITE_PERM).field("brokerName", "b");
    pair.names.connect().call_ok(&wipe).unwrap();
    running.wait_for("writable queues on b: 0");
    wait_for_sends(&pair.a, 0, 200);
    let on_b = stored(&pair.b, 0);
    let run = running.finish();

    run.assert_sound();
    assert_eq!(run.acked_by(["a", "b"]), [2000 - on_b, on_b]);
    let next = run_on(&pair.address, &format!("{SHORT} --queues 2"));
    assert_eq!(next.acked_by(["a", "b"]), [500, 0]);
}

#[test]
fn a_drained_broker_refuses_a_few_sends_and_then_gets_none() {
    let pair = Pair::start();
    let running = Running::start(&pair.address, &format!("{LONG} --queues 2"));

    ringmq(&pair.address, "cluster drain b --wait 60s");
    let run = running.finish();

    run.assert_sound();
    let ([on_a, on_b], [failed]) = (run.acked_by(["a", "b"]), run.numbers(["failed"]));
    assert_eq!(on_b, stored(&pair.b, 0) + stored(&pair.b, 1));
    assert!(on_a > on_b + 200 && failed < 200, "{}", run.stdout);
}

#[test]
fn it_turns_to_the_next_name_server_and_outlives_them_all() {
    let (pair, stopped) = (Pair::start(), NameServer::start());
    stopped.stop();
    let servers = format!("{};{}", stopped.address, pair.address);
    let running = Running::start(&servers, LONG);

    pair.names.stop();
    running.wait_for("cannot refresh the routes");
    let run = running.finish();

    run.assert_sound();
    assert_eq!(run.acked_by(["a", "b"]), [1000, 1000]);
}
