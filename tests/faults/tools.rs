//! `ringmq store`, and what the broker logs about its store.

use crate::requests::{create_user, position};
use ringmq::client::{Message, Pull, Request};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use support::{Client, Server, bodies, scratch_folder, wait_until};

pub const SEGMENT_BYTES: u64 = 256 << 10;

pub struct Ran {
    code: Option<i32>,
    out: String,
    error: String,
}

impl Ran {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.error);
        self.out
    }

    #[track_caller]
    pub fn failure(self, cause: &str) -> String {
        assert!(self.code == Some(1) && self.error.contains(cause), "{}{}", self.out, self.error);
        self.out
    }
}

pub fn store(data_dir: &Path, args: &[&str]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq"));
    let output = command
        .env_clear()
        .arg("store")
        .args(args)
        .arg("--data-dir")
        .arg(data_dir)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), out: text(output.stdout), error: text(output.stderr) }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn body(offset: u64) -> String {
    format!("{offset:4000}")
}

/// Returns the messages' positions.
fn send(server: &Server, count: u64) -> Vec<u64> {
    let mut client = server.connect();
    (0..count)
        .map(|offset| position(&client.send("orders", 0, &Message::new(body(offset))).unwrap()))
        .collect()
}

fn contents(server: &Server) -> BTreeMap<PathBuf, Vec<u8>> {
    server
        .paths()
        .into_iter()
        .filter_map(|path| Some((path.clone(), fs::read(path).ok()?)))
        .collect()
}

pub fn flip(path: &Path, offset: u64) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset as usize] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn verify_finds_a_flipped_bit_and_repair_gives_up_only_its_message() {
    let mut server = Server::start(&[]);
    let (damaged, data) = (send(&server, 150)[140], server.data_dir());
    server.stop();
    assert!(store(&data, &["verify"]).success().contains("sound messages: 150"));
    let sound = contents(&server);
    store(&data, &["repair"]).success();
    assert!(contents(&server) == sound);
    let (name, start) =
        (format!("{:020}.log", damaged - damaged % SEGMENT_BYTES), damaged % SEGMENT_BYTES);
    flip(&data.join("log").join(&name), start + 1000);
    let before = contents(&server);

    let refused = support::command(&data, &[]).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("ringmq store repair"));
    let found = store(&data, &["verify"]).failure("the store is damaged");
    let dumped = json_lines(&store(&data, &["dump"]).failure("leaves out"));
    let repaired = store(&data, &["repair"]).success();

    assert_eq!(dumped.iter().filter(|entry| entry["kind"] == "message").count(), 149);
    assert!(found.contains(&format!("damage: log/{name}: bytes {start} to ")), "{found}");
    assert!(found.contains("gone: topic orders, queue 0, offsets 140 to 140"), "{found}");
    assert!(repaired.starts_with(&found));
    assert_eq!(fs::read_to_string(data.join("damaged/1/report.txt")).unwrap(), found);
    assert!(
        fs::read(data.join("damaged/1").join(&name)).unwrap()
            == before[&data.join("log").join(&name)]
    );
    store(&data, &["verify"]).success();
    server.start_again(&[]);
    let mut client = server.connect();
    let pulled = client.pull(&Pull::new("readers", "orders", 0, 138)).unwrap();
    assert!(bodies(&pulled.response).into_iter().eq((138..150).filter(|&it| it != 140).map(body)));
    assert_eq!(client.send("orders", 0, &Message::new("next")).unwrap().offset, 150);
}

#[test]
fn dump_shows_entries_without_secrets_and_without_steering_the_terminal() {
    const SECRET: &str = "correct-horse";
    let mut server = Server::start(&[]);
    server.connect().call_ok(&create_user("alice", SECRET)).unwrap();
    let hostile = Message::new("\x1b[2J\u{9b}").property("KEYS", "\x1b[31m");
    let first = position(&server.connect().send("mail", 0, &hostile).unwrap());
    let last = send(&server, 70)[69];
    server.stop();

    let all = store(&server.data_dir(), &["dump", "--bodies"]).success();
    let from_last =
        json_lines(&store(&server.data_dir(), &["dump", &format!("--from={last}")]).success());

    assert!(!all.contains(SECRET) && !all.contains(['\x1b', '\u{9b}']));
    let all = json_lines(&all);
    let users = all.iter().filter(|entry| entry["change"]["user"]["name"] == "alice");
    assert_eq!(users.count(), 2, "in the log and in the checkpoint");
    let message = all.iter().find(|entry| entry["position"] == first).unwrap();
    assert_eq!((&message["topic"], &message["body"]), (&"mail".into(), &"\x1b[2J\u{9b}".into()));
    let [only] = &from_last[..] else { panic!("{from_last:?}") };
    assert_eq!((&only["offset"], &only["body"]), (&69.into(), &Value::Null));
}

#[test]
fn the_tools_refuse_a_store_in_use_and_a_folder_with_none() {
    let (server, empty) = (Server::start(&[]), scratch_folder());
    for action in ["verify", "dump", "repair"] {
        store(&server.data_dir(), &[action]).failure("in use");
        store(empty.path(), &[action]).failure("holds no ringmq store");
        store(&empty.path().join("absent"), &[action]).failure("holds no ringmq store");
    }
    assert_eq!(fs::read_dir(empty.path()).unwrap().count(), 0);
}

#[test]
fn a_full_rebuild_of_the_indexes_shows_its_progress() {
    let mut server = Server::start(&[]);
    send(&server, 270);
    server.stop();
    fs::remove_dir_all(server.data_dir().join("index")).unwrap();

    server.start_again(&[]);
    server.stop();

    for step in ["0% (0 of 4", "25% (1 of 4", "50% (2 of 4", "75% (3 of 4", "100% (4 of 4"] {
        assert!(server.log().contains(&format!("rebuilding index/: {step} files)")), "{step}");
    }
}

#[test]
fn index_files_that_are_damaged_under_a_running_broker_are_rebuilt() {
    let mut server = Server::start(&[]);
    send(&server, 270);
    server.stop();
    server.start_again(&[]);
    let mut indexes = server.paths();
    indexes.retain(|path| path.extension().is_some_and(|extension| extension == "queues"));
    flip(&indexes[0], 8200);
    fs::remove_file(&indexes[1]).unwrap();
    fs::write(&indexes[2], "cut short").unwrap();

    assert!(server.connect().read_queue("orders", 0).into_iter().eq((0..270).map(body)));

    server.stop();
    assert!(!store(&server.data_dir(), &["verify"]).success().contains("note:"));
}

#[test]
fn retention_logs_how_many_unconsumed_messages_it_deletes() {
    let mut server = Server::start(&[]);
    send(&server, 1500);
    for (group, offset) in [("billing", 100), ("shipping", 1500)] {
        server.connect().call_ok(&Request::commit_offset(group, "orders", 0, offset)).unwrap();
    }
    server.stop();

    server.start_again(&["--retention-size=4MiB"]);
    wait_until("retention has run", || server.connect().min_offset("orders", 0).unwrap() > 500);
    server.stop();
    server.start_again(&[]);
    let min = server.connect().min_offset("orders", 0).unwrap();

    let log = server.log();
    let counts = log.lines().filter_map(|line| {
        let (count, rest) = line.split_once("--retention-size deleted ")?.1.split_once(' ')?;
        assert!(rest.contains("topic \"orders\" that group \"billing\" had not"), "{line}");
        count.parse::<u64>().ok()
    });
    assert_eq!(counts.sum::<u64>(), min - 100);
}
