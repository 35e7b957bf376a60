//! How the checked-in store was made, and how to make the next.

use super::{ERAS, Handles, SECRET, STORES, copy_folder, recall};
use crate::requests::{
    ack, create_user, deduplicating_topic, end_transaction, half, keyed, lock, pop, position,
};
use crate::tools::{SEGMENT_BYTES, flip, store};
use ringmq::client::{Connection, Message, Request, Sent};
use ringmq::wire::codes::request;
use serde_json::json;
use std::fs;
use std::path::Path;
use support::{Server, wait_until};

pub const YEAR_2100: i64 = 4_102_444_800_000;
const FLAGS: [&str; 2] = ["--cores=1", "--max-delay=99y"];

fn put_users(client: &mut Connection, era: &str) {
    for name in [era.into(), format!("{era}-deleted")] {
        client.call_ok(&create_user(&name, SECRET)).unwrap();
        let rule =
            json!({ "resource": format!("Topic:{era}"), "actions": ["Pub"], "decision": "Allow" });
        let acl = Request::new(request::CREATE_ACL).field("subject", format!("User:{name}"));
        client.call_ok(&acl.json(&json!({ "policies": [{ "entries": [rule] }] }))).unwrap();
    }
    let delete = Request::new(request::DELETE_USER).field("username", format!("{era}-deleted"));
    client.call_ok(&delete).unwrap();
}

/// Returns when the messages in flight were popped.
fn put_groups(client: &mut Connection, era: &str) -> i64 {
    let [pulling, popping, deleted] =
        ["pulling", "popping", "deleted"].map(|it| format!("{era}-{it}"));
    client.heartbeat("holder", &pulling, &[(era, "new")]).unwrap();
    for group in [&pulling, &deleted] {
        client.call_ok(&Request::commit_offset(group, era, 0, 2)).unwrap();
    }
    client.call_ok(&Request::delete_group(&deleted)).unwrap();
    assert!(lock(client, &pulling, "holder", era));
    let mode = json!({ "topic": era, "consumerGroup": popping, "mode": "POP" });
    client.call_ok(&Request::new(request::SET_REQUEST_MODE).json(&mode)).unwrap();
    let popped_at = client.call_ok(&pop(&popping, era, 2)).unwrap().parse("popTime").unwrap();
    client.call_ok(&ack(&popping, era, popped_at, 1)).unwrap();
    popped_at
}

/// Also returns the position of the message "damaged".
fn live_through(client: &mut Connection, era: &str) -> (Handles, u64) {
    client.call_ok(&deduplicating_topic(era)).unwrap();
    let deleted = format!("{era}-deleted");
    client.send(&deleted, 0, &Message::new("gone")).unwrap();
    client.call_ok(&Request::new(request::DELETE_TOPIC).field("topic", deleted)).unwrap();

    client
        .send(era, 0, &keyed("tagged").property("TAGS", "new").property("KEYS", "order-7"))
        .unwrap();
    client.call_ok(&Request::send_batch(era, 0, &[keyed("first"), keyed("second")])).unwrap();
    let damaged = position(&client.send(era, 0, &keyed("damaged")).unwrap());
    let [committed, ended, open] = ["committed", "ended", "open"]
        .map(|key| position(&Sent::from_response(client.call(&half(era, key)).unwrap()).unwrap()));
    client.call_ok(&end_transaction(committed, "committed", true)).unwrap();
    client.call_ok(&end_transaction(ended, "ended", false)).unwrap();
    let [waiting_timer, recalled_timer] = ["waiting", "recalled"].map(|key| {
        let send = Request::send(era, 0, &keyed(key).property("TIMER_DELIVER_MS", YEAR_2100));
        client.call_ok(&send).unwrap().parse::<String>("recallHandle").unwrap()
    });
    client.call_ok(&recall(era, &recalled_timer)).unwrap();
    client.send(era, 0, &keyed("delivered").property("TIMER_DELAY_MS", 200)).unwrap();
    wait_until("the timer is due", || client.max_offset(era, 0).unwrap() == 6);

    put_users(client, era);
    let popped_at = put_groups(client, era);
    let (open_transaction, ended_transaction) = (open, ended);
    (
        Handles { waiting_timer, recalled_timer, open_transaction, ended_transaction, popped_at },
        damaged,
    )
}

pub fn fill_until_segment(client: &mut Connection, segment: u64) {
    let filler = Message::new([b' '; 127 << 10]);
    while position(&client.send("filler", 0, &filler).unwrap()) < segment * SEGMENT_BYTES {}
}

#[test]
#[ignore = "adds the store that NEW_STORE names"]
fn write_a_new_store() {
    let Ok(name) = std::env::var("NEW_STORE") else { panic!("set NEW_STORE to the store's name") };
    let target = Path::new(STORES).join(name);
    fs::create_dir(&target).expect("a store is written only once");

    let mut server = Server::start(&FLAGS);
    let mut client = server.connect();
    let (parked, _) = live_through(&mut client, ERAS[0]);
    fill_until_segment(&mut client, 1);
    server.stop();
    server.start_again(&[FLAGS[0], FLAGS[1], "--retention=1s", "--retention-unconsumed=1s"]);
    let first = server.data_dir().join(format!("log/{:020}.log", 0));
    wait_until("the first segment is compacted", || !first.exists());
    server.stop();
    server.start_again(&FLAGS);
    client = server.connect();
    let (sealed, damaged) = live_through(&mut client, ERAS[1]);
    let base = damaged - damaged % SEGMENT_BYTES;
    fill_until_segment(&mut client, base / SEGMENT_BYTES + 1);
    let (open, _) = live_through(&mut client, ERAS[2]);
    server.stop();

    let data = server.data_dir();
    flip(&data.join(format!("log/{base:020}.log")), damaged - base + 121);
    store(&data, &["repair"]).success();
    server.start_again(&FLAGS);
    server.stop();
    fs::remove_dir_all(data.join("damaged")).unwrap();
    // Neither spares nor the broker's own certificate and key are part of the store.
    let spares = server
        .paths()
        .into_iter()
        .filter(|path| path.extension().is_some_and(|it| it == "tmp" || it == "pem"));
    spares.for_each(|spare| fs::remove_file(spare).unwrap());

    println!("its CRC is {}", copy_folder(&data, &target.join("data")));
    let handles = serde_json::to_string_pretty(&[parked, sealed, open]).unwrap();
    fs::write(target.join("handles.json"), handles + "\n").unwrap();
}
