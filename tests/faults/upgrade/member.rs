//! The folder of a replica set's member, which has led, followed and seen a member replaced.

use super::{STORES, copy_folder, keep_folder, verify_and_dump};
use crate::tools::store;
use ringmq::client::Message;
use ringmq::disk::RealDisk;
use ringmq::replica::DurableState;
use ringmq::store::Layout;
use std::fs;
use std::path::{Path, PathBuf};
use support::{Client, Server, Set, scratch_folder};

const CRC: u32 = 2_409_292_344;

fn source() -> PathBuf {
    Path::new(STORES).join("member/data")
}

#[test]
fn the_store_of_a_member_keeps_its_identity_and_opens_whole() {
    let folder = scratch_folder();
    let data = folder.path().join("data");
    assert_eq!(copy_folder(&source(), &data), CRC, "it has been changed");
    let state = DurableState::read(&RealDisk, &Layout::new(&data)).unwrap().unwrap();
    let entries = verify_and_dump(&data);
    let set = &entries.iter().rfind(|entry| entry["kind"] == "members").unwrap()["set"];
    assert_eq!(set["set_id"], state.set_id);
    assert!(set["members"].as_array().unwrap().iter().any(|member| member["id"] == state.id));

    store(&data, &["detach", "--yes"]).success();
    let server = Server::start_in(folder, &["--retention=99y"]);

    let mut client = server.connect();
    assert_eq!(client.read_queue("orders", 0), ["first", "second"]);
    assert_eq!(client.send("orders", 0, &Message::new("next")).unwrap().offset, 2);
}

#[test]
#[ignore = "shows how the store was made"]
fn write_the_store_of_a_member() {
    fs::create_dir(source().parent().unwrap()).expect("a store is written only once");
    let mut set = Set::start(3, &["--segment-size=256KiB"]);
    set[set.leader()].connect().send("orders", 0, &Message::new("first")).unwrap();
    let wiped = set.kill_leader();
    set[wiped].wipe();
    set[wiped].start();
    set.wait_until_all_vote();
    let leader = set.leader();
    set[leader].connect().send("orders", 0, &Message::new("second")).unwrap();
    set[leader].stop();
    keep_folder(&set[leader].data_dir(), &source());
}
