//! What groups hold past retention, how that shows, and how a hold ends.

use crate::dead_letters::dead_letter;
use crate::run::{Target, column};
use ringmq::client::Message;
use serde_json::json;
use support::small_disk::SmallDisk;
use support::{NameServer, Server, wait_until};

/// As `group lag` shows it.
pub fn overdue(target: &impl Target, group: &str, topic: &str) -> u64 {
    let rows = target.json("group lag");
    let row =
        rows.as_array().unwrap().iter().find(|it| it["group"] == group && it["topic"] == topic);
    row.map_or(0, |row| row["overdue"].as_u64().unwrap())
}

fn first_offset(server: &Server, topic: &str) -> u64 {
    server.connect().min_offset(topic, 0).unwrap()
}

#[test]
fn a_hold_shows_until_it_is_released_and_each_group_has_its_own() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 1");
    // This group has a subscription, and no offset.
    server.connect().heartbeat("host@1", "audit", &[("orders", "*")]).unwrap();
    server.ok("send orders a b c");
    server.ok("consume orders --group billing -n 1");
    server.ok("topic update orders --retention 1s");

    wait_until("the holds show", || overdue(&server, "billing", "orders") > 0);
    let held = overdue(&server, "billing", "orders");
    assert_eq!(overdue(&server, "audit", "orders"), held / 2 * 3);
    assert_eq!(column(&server.json("group lag billing"), "topic_overdue"), json!([held]));
    assert_eq!(column(&server.json("group describe billing")["topics"], "overdue"), json!([held]));
    for words in ["group lag", "group lag billing", "group describe billing"] {
        let text = server.ok(words);
        assert!(text.contains("OVERDUE") && text.contains(&format!(" {held} B ")), "{text}");
    }

    let released = server.ok("group release audit --topic orders");
    assert_eq!(released, "Released the hold of group audit on topic orders on broker-a\n");
    wait_until("only billing holds", || {
        first_offset(&server, "orders") == 1 && overdue(&server, "audit", "orders") == 0
    });
    assert_eq!(server.ok("consume orders --raw"), "b\nc\n");
}

#[test]
fn a_release_names_what_is_missing() {
    let server = Server::start(&[]);
    server.ok("topic create orders");
    server.ok("group create billing");
    server.fails("group release biling -t orders", 3, "group \"biling\" does not exist");
    server.fails("group release billing -t order", 3, "topic \"order\" does not exist");
    server.fails("group release billing -t orders", 3, "holds nothing");
}

#[test]
fn a_hold_is_added_up_and_released_on_every_broker_that_has_it() {
    let names = NameServer::start();
    let brokers = ["a", "b", "c"].map(|name| names.join(name, &[]));
    names.ok("topic create orders -q 1");
    for name in ["a", "b"] {
        names.ok(&format!("send orders --broker {name} one two"));
        names.ok(&format!("consume orders --broker {name} --group billing -n 1"));
    }
    names.ok("topic update orders --retention 1s");
    let firsts = || brokers.each_ref().map(|broker| first_offset(broker, "orders"));
    wait_until("the holds show", || {
        firsts() == [1, 1, 0] && overdue(&names, "billing", "orders") > 0
    });

    assert_eq!(names.json("group release billing -t orders")["brokers"], json!(["a", "b"]));

    wait_until("all is deleted", || {
        firsts() == [2, 2, 0] && overdue(&names, "billing", "orders") == 0
    });
}

#[test]
fn a_topic_that_is_refused_shows_with_the_group_that_holds_it() {
    let Some((_disk, folder)) = SmallDisk::ext4() else { return };
    let server = Server::start_in(folder, &["--retention=1s"]);
    let mut client = server.connect();
    client.create_topic("orders", 1).unwrap();
    client.heartbeat("host@1", "billing", &[("orders", "*")]).unwrap();
    let mut send = || client.send("orders", 0, &Message::new([0; 32_000])).is_ok();
    let refused_on = || column(&server.json("group lag --topic orders"), "refused_on");

    wait_until("the topic is refused", || {
        (0..50).any(|_| !send()) && refused_on() == json!([["broker-a"]])
    });

    for words in ["group lag", "group lag billing", "group describe billing"] {
        let text = server.ok(words);
        assert!(text.contains("REFUSED_ON") && text.contains("iB  broker-a"), "{text}");
    }
    server.ok("group release billing --topic orders");
    wait_until("sends are taken again", || refused_on() == json!([[]]) && send());
}

#[test]
fn commands_that_only_look_leave_no_hold() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 1");
    server.ok("group create billing");
    dead_letter(&server, "--key order-1 one");
    for words in [
        "consume orders",
        "consume orders --follow -n 1 --tag *",
        "consume orders --sql TRUE",
        "consume %DLQ%billing",
        "message order-1 --topic orders",
        "dlq list",
        "dlq list billing --all",
        "topic describe orders",
        "group describe billing",
        "group lag billing --topic orders",
        "group reset billing --topic orders --to start --dry-run",
        "status",
    ] {
        server.ok(words);
    }
    // Nor does looking count as consuming a dead letter.
    server.ok("topic update %DLQ%billing --retention 1s");
    server.ok("topic update orders --retention 1s");

    wait_until("the message is deleted", || first_offset(&server, "orders") == 1);
    wait_until("the dead letter is held", || overdue(&server, "billing", "%DLQ%billing") > 0);
    assert_eq!(server.json("topic describe orders")["groups"], json!([]));
}
