//! Stores that released versions wrote must open, whole, for ever.
//!
//! Those in `stores/` are never written again. If this test fails, the change has broken users'
//! data: teach the code to read the old form. A new kind of entry gets a new store beside them.

mod audit;
mod cluster;
mod compaction;
mod holds;
mod in_memory;
mod interrupted;
mod member;
mod padding;
mod progress;
mod set_aside;
mod static_topics;
mod write;

use crate::requests::{ack, create_user, end_transaction, keyed, lock};
use crate::tools::{json_lines, store};
use in_memory::upgraded_copy;
use ringmq::broker::admin::describe::kind_names;
use ringmq::client::{Connection, Credentials, Message, Pull, Request};
use ringmq::wire::codes::{request, response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use support::{Client, Server, bodies, by_key, paths_under, scratch_folder};

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/upgrade/stores");
const CRC_OF_STORE_1: u32 = 4_095_792_179;
/// Each has the same history, under names of its own. Of the first, retention has left only what
/// is parked or in the checkpoint. The second lies before the checkpoint, and the third behind it.
const ERAS: [&str; 3] = ["parked", "sealed", "open"];
const SECRET: &str = "not-a-real-secret";

/// What the clients of one era hold on to.
#[derive(Serialize, Deserialize)]
struct Handles {
    waiting_timer: String,
    recalled_timer: String,
    open_transaction: u64,
    ended_transaction: u64,
    popped_at: i64,
}

fn handles_of_store_1() -> [Handles; 3] {
    serde_json::from_slice(&fs::read(Path::new(STORES).join("1/handles.json")).unwrap()).unwrap()
}

/// The tools read only the current format, so they get an upgraded copy.
fn verify_and_dump(data: &Path) -> Vec<Value> {
    let copy = upgraded_copy(data);
    store(copy.path(), &["verify"]).success();
    json_lines(&store(copy.path(), &["dump"]).success())
}

fn recall(era: &str, handle: &str) -> Request {
    Request::new(request::RECALL).field("topic", era).field("recallHandle", handle)
}

/// Returns the CRC of all that it has copied.
fn copy_folder(from: &Path, to: &Path) -> u32 {
    fs::create_dir(to).unwrap();
    let paths: BTreeSet<PathBuf> =
        fs::read_dir(from).unwrap().map(|it| it.unwrap().path()).collect();
    let mut crc = crc32fast::Hasher::new();
    for path in paths {
        let target = to.join(path.file_name().unwrap());
        match path.is_dir() {
            true => crc.update(&copy_folder(&path, &target).to_be_bytes()),
            false => {
                fs::copy(&path, &target).unwrap();
                crc.update(&fs::read(target).unwrap());
            }
        }
    }
    crc.finalize()
}

/// Stops the broker, and keeps those of its files that cannot be made again.
fn keep_store(server: &mut Server, target: &Path) {
    server.stop();
    keep_folder(&server.data_dir(), target);
}

fn keep_folder(data: &Path, target: &Path) {
    let is_spare = |path: &PathBuf| path.extension().is_some_and(|it| it == "tmp" || it == "pem");
    paths_under(data.into())
        .into_iter()
        .filter(is_spare)
        .for_each(|spare| fs::remove_file(spare).unwrap());
    fs::remove_dir_all(data.join("index")).unwrap();
    // Git keeps no empty folder.
    let _ = fs::remove_dir(data.join("compacted"));
    println!("its CRC is {}", copy_folder(data, target));
}

fn check_messages(client: &mut Connection, era: &str) {
    let pulled = client.pull(&Pull::new("readers", era, 0, 0)).unwrap();
    assert_eq!(pulled.max_offset, 6);
    if era == "parked" {
        return assert_eq!(pulled.min_offset, 6);
    }
    // A repair has given up "damaged" in the sealed segment.
    let all = ["tagged", "first", "second", "damaged", "committed", "delivered"];
    let kept = all.into_iter().filter(|&body| (era, body) != ("sealed", "damaged"));
    assert_eq!(bodies(&pulled.response), Vec::from_iter(kept));
    let tagged = client.pull(&Pull { tags: "new", ..Pull::new("readers", era, 0, 0) }).unwrap();
    assert_eq!(bodies(&tagged.response), ["tagged"]);
    assert_eq!(bodies(&client.call_ok(&by_key(era, "order-7")).unwrap()), ["tagged"]);
}

fn check_groups(client: &mut Connection, era: &str, handles: &Handles) {
    let [pulling, popping, deleted] =
        ["pulling", "popping", "deleted"].map(|it| format!("{era}-{it}"));
    let offset = |client: &mut Connection, group| {
        client.number(&Request::read_offset(group, era, 0), "offset")
    };
    assert_eq!(offset(client, &pulling), 2);
    let groups =
        client.call_ok(&Request::new(request::GROUPS_OF_TOPIC).field("topic", era)).unwrap();
    let groups = groups.json::<Value>().unwrap().to_string();
    assert!(groups.contains(&pulling) && !groups.contains(&deleted), "{groups}");
    assert!(!lock(client, &pulling, "rival", era) && lock(client, &pulling, "holder", era));

    let query = json!({ "topic": era, "consumerGroup": popping, "clientId": "a", "messageModel": "BROADCASTING" });
    let assigned = client.call_ok(&Request::new(request::ASSIGNMENT).json(&query)).unwrap();
    assert_eq!(assigned.json::<Value>().unwrap()["messageQueueAssignments"][0]["mode"], "POP");
    if era != "parked" {
        // Offset 0 is in flight, and 1 is acknowledged.
        assert_eq!(offset(client, &popping), 0);
        client.call_ok(&ack(&popping, era, handles.popped_at, 0)).unwrap();
        assert_eq!(offset(client, &popping), 2);
    }
}

fn check_waits(client: &mut Connection, era: &str, handles: &Handles) {
    client.call_ok(&recall(era, &handles.waiting_timer)).unwrap();
    assert!(client.call_ok(&recall(era, &handles.recalled_timer)).is_err());
    assert!(client.call_ok(&end_transaction(handles.ended_transaction, "ended", true)).is_err());
    client.call_ok(&end_transaction(handles.open_transaction, "open", true)).unwrap();
    assert_eq!(bodies(&client.pull(&Pull::new("readers", era, 0, 6)).unwrap().response), ["open"]);
    for (body, offset) in [("next", 7), ("last", 8), ("next", 7)] {
        assert_eq!(client.send(era, 0, &keyed(body)).unwrap().offset, offset);
    }
}

/// All but its users. This changes the store, so it holds only once.
pub fn check_store_1(client: &mut Connection) {
    for (era, handles) in ERAS.into_iter().zip(&handles_of_store_1()) {
        check_messages(client, era);
        check_groups(client, era, handles);
        check_waits(client, era, handles);
        let config = Request::new(request::TOPIC_CONFIG).field("topic", era);
        let config: Value = client.call_ok(&config).unwrap().json().unwrap();
        assert_eq!(config["attributes"]["dedup.window"], "3600s");
        let gone = Request::route(&format!("{era}-deleted"));
        client.assert_refused(&gone, response::NO_TOPIC, "deleted");
    }
}

fn check_user(server: &Server, era: &str) {
    let signed_in = |user: String, secret: &str| {
        server.connect().with_credentials(Some(Credentials { user, secret: secret.into() }))
    };
    let send = Request::send(era, 0, &Message::new("signed"));
    signed_in(era.into(), SECRET).call_ok(&send).unwrap();
    for (mut client, request) in [
        (signed_in(era.into(), SECRET), Request::send("filler", 0, &Message::new("signed"))),
        (signed_in(era.into(), "wrong"), send.clone()),
        (signed_in(format!("{era}-deleted"), SECRET), send),
    ] {
        assert_eq!(client.call(&request).unwrap().code(), response::NO_PERMISSION);
    }
}

#[test]
fn the_store_of_format_1_opens_whole() {
    let source = Path::new(STORES).join("1");
    for keeps_indexes in [true, false] {
        let folder = scratch_folder();
        let data = folder.path().join("data");
        assert_eq!(
            copy_folder(&source.join("data"), &data),
            CRC_OF_STORE_1,
            "the store has been changed"
        );
        for tool in ["verify", "dump", "repair"] {
            store(&data, &[tool]).failure("start this ringmq on it once");
        }
        if !keeps_indexes {
            fs::remove_dir_all(data.join("index")).unwrap();
        }

        let mut server = Server::start_in(folder, &["--retention=99y"]);

        let mut client = server.connect();
        check_store_1(&mut client);
        // Access control needs a super user.
        let root =
            create_user("root", SECRET).json(&json!({ "password": SECRET, "userType": "Super" }));
        client.call_ok(&root).unwrap();
        server.stop();
        store(&data, &["verify"]).success();
        server.start_again(&["--retention=99y", "--access-control"]);
        ERAS.into_iter().for_each(|era| check_user(&server, era));
    }
}

#[test]
fn the_stores_hold_every_kind_of_entry() {
    let mut found = BTreeSet::new();
    for folder in fs::read_dir(STORES).unwrap() {
        let entries = verify_and_dump(&folder.unwrap().path().join("data"));
        found.extend(entries.iter().map(|entry| entry["kind"].as_str().unwrap().to_owned()));
    }
    assert_eq!(found, kind_names().map(String::from).collect());
}
