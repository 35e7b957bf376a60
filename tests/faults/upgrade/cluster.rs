//! The folder of a name server, with the histories of its cluster's definitions.

use super::{SECRET, STORES, copy_folder, keep_store};
use crate::requests::create_user;
use ringmq::client::{Credentials, Request};
use ringmq::wire::codes::request;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use support::{Server, scratch_folder};

const CRC: u32 = 3_399_010_423;
const FLAGS: [&str; 3] = ["--accept-brokers=127.0.0.1", "--broker-name=a", "--retention=99y"];

fn source() -> PathBuf {
    Path::new(STORES).join("cluster/data")
}

fn join(a: &Server) -> Server {
    Server::start(&[&format!("--namesrv={}", a.namesrv), "--broker-name=b"])
}

fn key(code: i32) -> Request {
    Request::new(code).field("namespace", "ORDER_TOPIC_CONFIG").field("key", "orders")
}

#[test]
fn the_store_of_a_name_server_opens_whole() {
    let folder = scratch_folder();
    assert_eq!(copy_folder(&source(), &folder.path().join("data")), CRC, "it has been changed");
    let mut a = Server::start_in(folder, &FLAGS);

    assert_eq!(a.connect().call_ok(&key(request::GET_KEY)).unwrap().field("value"), Some("a:4"));
    let b = join(&a);
    assert!(b.connect().max_offset("waiting", 2).is_ok());
    let groups: Value =
        b.connect().call_ok(&Request::new(request::ALL_GROUP_CONFIGS)).unwrap().json().unwrap();
    assert_eq!(groups["subscriptionGroupTable"]["billing"]["retryMaxTimes"], 3);

    a.stop();
    a.start_again(&[FLAGS[2], "--access-control"]);
    let may_sign_in = |user: &str| {
        let credentials = Credentials { user: user.into(), secret: SECRET.into() };
        a.connect().with_credentials(Some(credentials)).brokers().is_ok()
    };
    assert_eq!(["original", "later", "deleted"].map(may_sign_in), [true, true, false]);
}

#[test]
#[ignore = "shows how the store was made"]
fn write_the_store_of_a_name_server() {
    fs::create_dir(source().parent().unwrap()).expect("a store is written only once");
    let create =
        |name| create_user(name, SECRET).json(&json!({ "password": SECRET, "userType": "Super" }));
    let mut a = Server::start(&[]);
    for name in ["original", "deleted"] {
        a.connect().call_ok(&create(name)).unwrap();
    }
    a.stop();
    a.start_again(&FLAGS);
    let (mut b, mut client) = (join(&a), a.connect());
    let defer =
        Request { code: request::DEFER_TOPIC_CREATION, ..Request::create_topic("waiting", 3) };
    support::wait_until_remembered(a.connect(), "b");
    b.stop();
    for change in [
        create("later"),
        Request::new(request::DELETE_USER).field("username", "deleted"),
        Request::new(request::UPDATE_GROUP)
            .json(&json!({ "groupName": "billing", "retryMaxTimes": 3 })),
        key(request::PUT_KEY).field("value", "a:4"),
        defer.field("brokerName", "b"),
    ] {
        client.call_ok(&change).unwrap();
    }
    keep_store(&mut a, &source());
}
