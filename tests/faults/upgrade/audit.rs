//! The store with audit records, and a user who has two secrets: in a checkpoint, and behind it.

use super::{SECRET, STORES, copy_folder, keep_store, verify_and_dump};
use crate::requests::{create_user, position};
use crate::tools::SEGMENT_BYTES;
use ringmq::client::{Credentials, Message, Request};
use ringmq::wire::audit::AuditRecord;
use ringmq::wire::codes::request::{AUDIT_TRAIL, UPDATE_USER};
use ringmq::wire::users::KEEP_OLD_SECRET;
use serde_json::json;
use std::fs;
use std::path::{Path, PathBuf};
use support::{Server, scratch_folder};

const CRC: u32 = 2_517_553_921;

fn source() -> PathBuf {
    Path::new(STORES).join("audit/data")
}

#[test]
fn the_store_with_audit_records_opens_whole() {
    let entries = verify_and_dump(&source());
    assert!(entries.iter().any(|it| it["kind"] == "audit" && it["position"].is_null()));
    assert!(!json!(entries).to_string().contains(SECRET));
    let folder = scratch_folder();
    assert_eq!(copy_folder(&source(), &folder.path().join("data")), CRC, "it has been changed");
    let server = Server::start_in(folder, &["--retention=99y", "--access-control"]);

    let old = Credentials { user: "root".into(), secret: SECRET.into() };
    let answer = server.connect().with_credentials(Some(old)).call_ok(&Request::new(AUDIT_TRAIL));
    let records: Vec<AuditRecord> = answer.unwrap().json().unwrap();
    let actions = Vec::from_iter(records.iter().map(|record| &record.action));
    assert_eq!(actions, ["user.create", "user.update", "topic.put"]);
}

#[test]
#[ignore = "shows how the store was made"]
fn write_the_store_with_audit_records() {
    fs::create_dir(source().parent().unwrap()).expect("a store is written only once");
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    client.call_ok(&create_user("root", SECRET)).unwrap();
    let update =
        Request::new(UPDATE_USER).field("username", "root").field(KEEP_OLD_SECRET, u64::MAX);
    client
        .call_ok(&update.json(&json!({ "password": "not-real-either", "userType": "Super" })))
        .unwrap();
    let filler = Message::new([b' '; 127 << 10]);
    while position(&client.send("filler", 0, &filler).unwrap()) < SEGMENT_BYTES {}
    client.create_topic("orders", 1).unwrap();
    keep_store(&mut server, &source());
}
