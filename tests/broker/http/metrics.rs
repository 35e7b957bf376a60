//! The figures of `/metrics`.

use super::{get, json};
use ringmq::client::{Message, Pull, Request};
use ringmq::wire::codes::request;
use ringmq::wire::properties::{DELAY_MILLIS, PRODUCER_GROUP, TAGS, TRANSACTIONAL};
use rustix::process::Signal;
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;
use support::{Client, Server, position_of, wait_until};

pub struct Scrape(pub String);

impl Scrape {
    pub fn of(server: &Server) -> Self {
        Self(get(server.http, "/metrics", &[]).body)
    }

    /// Of the samples whose line holds `labels`.
    pub fn values(&self, name: &str, labels: &str) -> Vec<f64> {
        let lines = self.0.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{'));
        let chosen = lines.filter(|line| line.contains(labels));
        chosen.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect()
    }

    pub fn sum(&self, name: &str, labels: &str) -> f64 {
        self.values(name, labels).iter().sum()
    }
}

#[test]
fn the_oldest_open_transaction_has_an_age() {
    let server = Server::start(&[]);
    let ages = || Scrape::of(&server).values("ringmq_oldest_open_transaction_seconds", "");
    assert_eq!(ages(), [0.0]);
    let half = Message::new("half").property(TRANSACTIONAL, true).property(PRODUCER_GROUP, "shop");
    server.connect().send("orders", 0, &half).unwrap();
    wait_until("it has aged", || ages()[0] >= 1.0);
}

#[test]
fn traffic_backlog_and_lag_are_exact() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let tagged = |number: u32| Message::new("m").property(TAGS, number % 2);
    client.send_all("orders", 0, (0..9).map(tagged));
    let last = client.send("orders", 0, &tagged(9)).unwrap();
    client.send("orders", 1, &Message::new("later").property(DELAY_MILLIS, 3_600_000)).unwrap();
    let half = Message::new("half").property(TRANSACTIONAL, true).property(PRODUCER_GROUP, "shop");
    client.call_ok(&Request::send("orders", 1, &half).field("f", 4)).unwrap();
    client.heartbeat("member", "billing", &[("orders", "*")]).unwrap();
    let six =
        client.pull(&Pull { max_messages: 6, ..Pull::new("billing", "orders", 0, 0) }).unwrap();
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 2)).unwrap();
    client.pull(&Pull { tags: "1", ..Pull::new("odd", "orders", 0, 0) }).unwrap();
    let pop = Request::new(request::POP).field("consumerGroup", "popping").field("topic", "orders");
    let pop = pop.field("queueId", -1).field("maxMsgNums", 3).field("invisibleTime", 600_000);
    client.call_ok(&pop).unwrap();
    let dead_letter_receipt =
        Request::new(request::SEND_BACK).field("group", "billing").field("delayLevel", -1);
    client.call_ok(&dead_letter_receipt.field("offset", position_of(&last.offset_id))).unwrap();

    let scrape = Scrape::of(&server);

    let billing = r#"consumer_group="billing",topic="orders""#;
    for (name, labels, value) in [
        ("rocketmq_messages_in_total", "", 10),
        ("ringmq_stored_messages", r#"topic="orders""#, 10),
        ("rocketmq_timing_messages", r#"topic="orders""#, 1),
        ("rocketmq_half_messages", r#"topic="orders""#, 1),
        ("rocketmq_messages_out_total", billing, 6),
        ("rocketmq_throughput_out_total", billing, six.response.body.len()),
        ("rocketmq_consumer_lag_messages", billing, 8),
        ("rocketmq_consumer_inflight_messages", billing, 4),
        ("rocketmq_consumer_ready_messages", billing, 4),
        ("rocketmq_messages_out_total", "odd", 5),
        ("rocketmq_messages_out_total", "popping", 3),
        ("rocketmq_consumer_lag_messages", "popping", 10),
        ("rocketmq_consumer_inflight_messages", "popping", 3),
        ("rocketmq_send_to_dlq_messages_total", billing, 1),
        ("rocketmq_consumer_connections", "billing", 1),
    ] {
        assert_eq!(scrape.values(name, labels), [value as f64], "{name} {labels}");
    }
    let age = || Scrape::of(&server).sum("rocketmq_consumer_lag_latency_milliseconds", billing);
    let first = age();
    wait_until("the lag has aged", || age() > first);
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 10)).unwrap();
    assert_eq!(age(), 0.0);
}

/// As RocketMQ 5.5.0 showed them with `metricsExporterType=PROM`, each with those of its labels
/// that `docs/reference/metrics.md` promises.
const ROCKETMQ_METRICS: [(&str, &str); 16] = [
    ("consumer_connections", "consumer_group is_system"),
    ("consumer_group_number", ""),
    ("consumer_inflight_messages", "consumer_group is_retry is_system topic"),
    ("consumer_lag_latency_milliseconds", "consumer_group is_retry is_system topic"),
    ("consumer_lag_messages", "consumer_group is_retry is_system topic"),
    ("consumer_ready_messages", "consumer_group is_retry is_system topic"),
    ("half_messages", "topic"),
    ("messages_in_total", "is_system topic"),
    ("messages_out_total", "consumer_group is_system topic"),
    ("producer_connections", ""),
    ("send_to_dlq_messages_total", "consumer_group is_system topic"),
    ("storage_size_bytes", "storage_medium storage_type"),
    ("throughput_in_total", "is_system topic"),
    ("throughput_out_total", "consumer_group is_system topic"),
    ("timing_messages", "storage_medium storage_type topic"),
    ("topic_number", ""),
];

#[test]
fn what_is_named_after_rocketmq_has_its_name_and_labels() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.send_all("orders", 0, [Message::new("m")].into_iter());
    client.send_all("%DLQ%billing", 0, [Message::new("m")].into_iter());
    client.heartbeat("member", "billing", &[("orders", "*")]).unwrap();
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 0)).unwrap();

    let scrape = Scrape::of(&server);

    let samples = scrape.0.lines().filter_map(|it| it.strip_prefix("rocketmq_")?.split_once('{'));
    let ours: BTreeMap<_, _> = samples.collect();
    assert!(ours.keys().eq(ROCKETMQ_METRICS.iter().map(|it| &it.0)), "{:?}", ours.keys());
    for (name, labels) in ROCKETMQ_METRICS {
        for label in labels.split_whitespace().chain(["cluster", "node_id", "node_type"]) {
            assert!(ours[name].contains(&format!("{label}=")), "{name} lacks {label}");
        }
    }
}

#[test]
fn a_queue_that_waits_for_filters_to_agree_shows_in_the_metrics_the_console_and_the_status() {
    let server = Server::start(&[]);
    let [mut first, mut second] = [server.connect(), server.connect()];
    first.send("orders", 0, &Message::new("m").property(TAGS, "shipped")).unwrap();
    first.heartbeat("a", "billing", &[("orders", "paid")]).unwrap();
    second.heartbeat("b", "billing", &[("orders", "shipped")]).unwrap();
    let pull = Request::pull(&Pull::new("billing", "orders", 0, 0)).field("sysFlag", 0);
    let labels = r#"consumer_group="billing",topic="orders",cause="filters""#;
    let stopped = || Scrape::of(&server).values("ringmq_stopped_queues", labels);

    first.call(&pull).unwrap();

    assert_eq!(stopped(), [1.0]);
    let shown = json(&server, "/api/group?group=billing")["queues"][0].take();
    assert!(shown["queue"] == 0 && shown["stopped_because"].to_string().contains("filters differ"));
    let status = first.call_ok(&Request::new(request::BROKER_STATUS)).unwrap();
    assert_eq!(status.member::<Value>("table").unwrap()["stoppedQueues"], "1");
    drop(second);
    wait_until("the queue goes on", || stopped().is_empty());
}

#[test]
fn every_send_is_timed_in_stages_that_add_up() {
    for cores in ["--cores=2", "--cores=4"] {
        let server = Server::start(&[cores]);
        for _ in 0..3 {
            server.connect().send_all("orders", 0, (0..100).map(|_| Message::new("m")));
        }
        let timed = || Scrape::of(&server).sum("ringmq_send_seconds_count", "");
        wait_until("all are timed", || timed() == 300.0);

        let scrape = Scrape::of(&server);

        assert_eq!(scrape.values("ringmq_send_stage_seconds_count", ""), [300.0; 4]);
        let stages = scrape.sum("ringmq_send_stage_seconds_sum", "");
        // Each stage is rounded down to a microsecond.
        let rounding = scrape.sum("ringmq_send_seconds_sum", "") - stages;
        assert!(stages > 0.0 && (-1e-9..300.0 * 4e-6).contains(&rounding), "{stages} {rounding}");
    }
}

#[test]
fn a_sync_that_follows_the_ack_is_timed_too() {
    let server = Server::start(&["--ack=written"]);
    server.connect().send("orders", 0, &Message::new("m")).unwrap();
    wait_until("a sync is timed", || {
        Scrape::of(&server).sum("ringmq_send_stage_seconds_count", "sync") > 0.0
    });
}

#[test]
fn a_process_that_was_stopped_shows_a_stall_on_every_core() {
    let server = Server::start(&[]);
    server.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(1));
    server.signal(Signal::CONT);

    wait_until("the stall shows", || {
        let scrape = Scrape::of(&server);
        let [short, all] = [r#"le="0.524288""#, "+Inf"]
            .map(|bound| scrape.values("ringmq_executor_stall_seconds_bucket", bound));
        all.len() == 2 && short.iter().zip(&all).all(|(short, all)| short < all)
    });
}

#[test]
fn topics_past_the_cap_share_one_series() {
    let server = Server::start(&["--ack=written"]);
    let sends =
        (0..1_050).map(|number| Request::send(&format!("t{number}"), 0, &Message::new("m")));
    server.connect().call_each(sends, |response| response.success().map(drop)).unwrap();

    let scrape = Scrape::of(&server);

    for name in ["rocketmq_messages_in_total", "ringmq_stored_messages"] {
        assert_eq!((scrape.values(name, "").len(), scrape.sum(name, "")), (1_001, 1_050.0));
        assert_eq!(scrape.values(name, r#"topic="(other)""#), [50.0]);
    }
}
