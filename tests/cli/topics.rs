use crate::run::{Run, Target, column};
use ringmq::client::Request;
use serde_json::json;
use std::os::fd::OwnedFd;
use support::Server;

#[test]
fn a_topic_is_created_listed_described_updated_and_deleted() {
    let server = Server::start(&[]);
    let created = server.ok("topic create orders -q 2 --type FIFO --attribute dedup.window=60s");
    assert_eq!(created, "Created topic orders: 2 queues on broker-a\n");
    server.ok("send orders --queue 1 a b c");
    server.ok("consume orders --group billing");

    assert_eq!(
        server.ok("topic list"),
        "TOPIC   QUEUES  WRITE_QUEUES  PERM        BROKERS   ATTRIBUTES\n\
         orders       2             2  read-write  broker-a  dedup.window=60s,message.type=FIFO\n"
    );
    let described = server.json("topic describe orders");
    assert_eq!((&described["messages"], &described["groups"]), (&json!(3), &json!(["billing"])));
    assert_eq!(column(&described["offsets"], "end"), json!([0, 3]));

    server.ok("topic update orders --perm read --attribute dedup.window=");
    let expected = json!({
        "topic": "orders", "static": false, "queues": 2, "write_queues": 2, "perm": "read",
        "brokers": ["broker-a"], "attributes": { "message.type": "FIFO" },
    });
    assert_eq!(server.json("topic list"), json!([expected]));
    server.fails("send orders late", 5, "code 16");

    server.ok("topic delete orders");
    for action in ["describe", "delete", "update -q 1"] {
        server.fails(&format!("topic {action} orders"), 3, "topic \"orders\" does not exist");
    }
}

#[test]
fn a_topics_own_retention_is_set_shown_and_removed() {
    let server = Server::start(&[]);
    let assert_shown = |time: &str, size: &str, is_compacted: bool| {
        let row = json!({
            "broker": "broker-a", "retention": time, "retention_size": size, "compacted": is_compacted,
        });
        assert_eq!(server.json("topic describe audit")["retention"], json!([row]));
    };
    server.ok("topic create audit --attribute reserve.time=48");
    assert_shown("48h", "default", false);

    server.ok("topic update audit --retention 30d --retention-size 10GiB --compact");
    assert_shown("30d", "10GiB", true);
    assert!(server.ok("topic describe audit").contains("broker-a  30d        10GiB           yes"));
    server.ok("topic create audit --retention 30d --compact");
    server.fails("send audit keyless", 1, "key");

    server.ok("topic update audit --retention default");
    assert_shown("forever", "10GiB", true);
    server.ok("topic update audit --retention-size default --compact=false");
    assert_shown("default", "default", false);
    assert_eq!(server.json("topic describe audit")["attributes"], json!({}));
}

#[test]
fn create_may_be_repeated_but_changes_nothing() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 3");
    assert_eq!(server.ok("topic create orders"), "Found topic orders: 3 queues on broker-a\n");
    server.fails("topic create orders -q 4", 1, "ringmq topic update");
    assert_eq!(server.json("topic describe orders")["queues"], 3);
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let server = Server::start(&[]);
    server.fails("topic create a/b", 2, "holds '/'");
    server.fails("topic create orders -q 0", 1, "1 to 131072 queues");
    server.fails("topic create orders -q 2 --write-queues 3", 2, "--write-queues");
    server.fails("topic create orders --attribute a=1,+b=2", 2, "comma");
    server.fails("topic create orders --attribute dedup.window=soon", 1, "such as 60s");
    server.fails("topic create orders --attribute dedup.windw=60s", 1, "mean dedup.window?");
    server.fails("topic create orders --attribute cleanup.policy=NEVER", 1, "DELETE or COMPACTION");
    server.fails("topic create orders --retention 30", 2, "such as 30d, or default");
    server.fails("topic create orders --retention-size 0", 2, "such as 10GiB, or default");
    server.fails("topic create orders --retention 2d --attribute reserve.time=1", 1, "remove one");
    assert_eq!(server.json("topic list"), json!([]));
}

#[test]
fn the_list_has_every_page_and_hides_the_groups_topics_unless_asked() {
    let server = Server::start(&[]);
    server.ok("group create billing");
    let requests = (0..2001).map(|number| Request::create_topic(&format!("t{number}"), 1));
    server.connect().call_each(requests, |answer| answer.success().map(drop)).unwrap();

    assert_eq!(server.json("topic list").as_array().unwrap().len(), 2001);
    assert_eq!(server.json("topic list --all")[0]["topic"], "%RETRY%billing");
}

/// The keyboard, and the terminal that a program reads it from.
fn terminal() -> (OwnedFd, OwnedFd) {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = openpt(flags).unwrap();
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    (keyboard, terminal)
}

#[test]
fn at_a_terminal_a_deletion_asks_first() {
    let server = Server::start(&[]);
    server.ok("topic create orders");
    for (typed, code, topics_left) in [("\n", 1, 1), ("y\n", 0, 0)] {
        let (keyboard, terminal) = terminal();
        rustix::io::write(&keyboard, typed.as_bytes()).unwrap();
        let output = server.command("topic delete orders").stdin(terminal).output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        let topics = server.command("topic list --json").run().json();
        assert_eq!(topics.as_array().unwrap().len(), topics_left);
    }
}
