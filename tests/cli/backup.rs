//! Runs the very commands of docs/guides/backup.md.

use crate::run::{Run, Target, column};
use ringmq::client::{Message, Request};
use ringmq::wire::codes::request;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use support::{Client, Server, bodies, by_key, scratch_folder};

/// The shell block under a heading, but for what needs systemd.
pub fn follow_manual(heading: &str, data_dir: &Path, archive: &Path) {
    let section = include_str!("../../docs/guides/backup.md").split_once(heading).unwrap().1;
    let block = section.split("```").nth(1).unwrap().lines().skip(1);
    let script: Vec<_> = block.filter(|line| !line.starts_with("systemctl")).collect();
    let mut shell = Command::new("sh");
    shell
        .env("DATA", data_dir)
        .env("ARCHIVE", archive)
        .arg("-euc")
        .arg(script.join("\n"))
        .run()
        .ok();
}

/// Leaves several segments, an offset, a timer and a topic's settings. Returns the messages.
fn fill(server: &Server) -> String {
    server.ok("topic create orders -q 2 --attribute dedup.window=1m");
    server.ok("send orders -k first hello");
    let large = (0..24).map(|number| Message::new(format!("{number:32000}")));
    server.connect().send_all("orders", 1, large);
    server.ok("consume orders -g billing -n 10");
    server.ok("send orders -k timed --delay 1h later");
    server.ok("consume orders --raw")
}

fn assert_restored(server: &Server, messages: &str) {
    assert!(server.ok("consume orders --raw") == messages);
    assert_eq!(column(&server.json("group lag"), "lag"), json!([15]));
    assert_eq!(server.json("topic describe orders")["attributes"], json!({ "dedup.window": "1m" }));
    let found = server.connect().call_ok(&by_key("orders", "first")).unwrap();
    assert_eq!(bodies(&found), ["hello"]);
    let status = server.connect().call_ok(&Request::new(request::BROKER_STATUS)).unwrap();
    assert_eq!(status.member::<Value>("table").unwrap()["timerCongestNum"], "1");
    assert_eq!(server.json("send orders -q 1 again")["queue"], 1);
}

#[test]
fn a_backup_brings_back_the_store_as_it_was_then() {
    let (mut server, folder) = (Server::start(&[]), scratch_folder());
    let (messages, archive) = (fill(&server), folder.path().join("backup.tar.gz"));
    server.stop();
    follow_manual("## Backing up", &server.data_dir(), &archive);
    server.start_again(&[]);
    server.ok("topic delete orders");
    server.stop();

    follow_manual("## Restoring", &server.data_dir(), &archive);

    assert!(!server.data_dir().join("index").exists());
    server.start_again(&["--cores=3"]);
    assert_restored(&server, &messages);
}

/// A snapshot holds what a killed broker leaves.
#[test]
fn a_backup_of_a_snapshot_has_all_that_was_acknowledged() {
    let (mut server, folder) = (Server::start(&[]), scratch_folder());
    let (messages, archive) = (fill(&server), folder.path().join("backup.tar.gz"));
    server.end(Signal::KILL);
    follow_manual("## Backing up", &server.data_dir(), &archive);

    let mut other_machine = Server::start(&[]);
    other_machine.stop();
    follow_manual("## Restoring", &other_machine.data_dir(), &archive);

    other_machine.start_again(&[]);
    assert_restored(&other_machine, &messages);
}
