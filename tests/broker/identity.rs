//! Who a caller is, and what a stranger cannot do.

use ringmq::client::{Connection, Credentials, Message, Pull, Request};
use ringmq::wire::codes::request::{self, CREATE_USER, DELETE_ACL, DELETE_USER, UPDATE_USER};
use ringmq::wire::codes::response::{ERROR, INVALID_PARAMETER, NO_PERMISSION};
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use support::guarded::{
    ADMIN, Guarded, acl_request, credentials, put_rules, rule, secret_file, user_request,
};
use support::{Client, Server, scratch_folder};

/// `admin` is a super user of this broker, which has no access control.
fn assert_users_change_only_by_signature(server: &Server, admin: &str) {
    let user = json!({ "password": credentials("shop").secret });
    let changes = [
        user_request(CREATE_USER, "shop", user),
        user_request(UPDATE_USER, "shop", json!({ "userType": "Normal" })),
        put_rules("shop", "Custom", &[rule("*", "All", "Allow")]),
        acl_request(DELETE_ACL, "shop"),
        user_request(DELETE_USER, "shop", json!({})),
    ];
    let signed = |user| server.connect().with_credentials(Some(credentials(user)));
    for change in &changes {
        server.connect().assert_refused(change, NO_PERMISSION, "super user's signature");
        signed("shop").assert_refused(change, NO_PERMISSION, "");
        signed(admin).call_ok(change).unwrap();
    }
    server.connect().send("orders", 0, &Message::new("open to all")).unwrap();
}

#[test]
fn with_an_admin_secret_users_change_only_by_a_super_users_signature() {
    let folder = scratch_folder();
    let server = Server::start(&[&secret_file(folder.path(), &credentials(ADMIN).secret, 0o600)]);
    assert_users_change_only_by_signature(&server, ADMIN);
}

#[test]
fn beyond_loopback_users_change_only_by_a_super_users_signature() {
    let mut server = Server::start(&[]);
    let root = json!({ "password": credentials("root").secret, "userType": "Super" });
    server.connect().call_ok(&user_request(CREATE_USER, "root", root)).unwrap();
    server.stop();

    server.start_again(&["--listen=0.0.0.0", "--allow-anonymous"]);

    assert_users_change_only_by_signature(&server, "root");
}

#[test]
fn a_new_secret_has_at_least_eight_bytes() {
    let server = Server::start(&[]);
    let with = |code, secret| user_request(code, "shop", json!({ "password": secret }));
    server.connect().assert_refused(&with(CREATE_USER, "1234567"), INVALID_PARAMETER, "8 to");
    server.connect().call_ok(&with(CREATE_USER, "12345678")).unwrap();
    server.connect().assert_refused(&with(UPDATE_USER, "x"), INVALID_PARAMETER, "8 to");
}

#[test]
fn guesses_are_slowed_and_a_client_with_the_right_secret_still_gets_in() {
    let mut guarded = Guarded::start();
    let wrong = Credentials { secret: "not the secret".into(), ..credentials(ADMIN) };
    let (mut guesser, start) =
        (guarded.server.connect().with_credentials(Some(wrong)), Instant::now());
    let send = Request::send("orders", 0, &Message::new("paid"));
    let guesses = [send.clone(), Request::route("orders")].into_iter().cycle().take(17);

    guesser
        .call_each(guesses, |answer| {
            assert_eq!(answer.code(), NO_PERMISSION);
            Ok(())
        })
        .unwrap();

    // Ten are free, and the pause doubles from 10 ms to 500 ms.
    assert!(start.elapsed() >= Duration::from_millis(1100));
    guarded.admin.call_ok(&send).unwrap();
    guarded.connect(ADMIN).call_ok(&send).unwrap();
}

fn reply_to(client_id: &str) -> Request {
    let reply = Message::new("the answer").property("REPLY_TO_CLIENT", client_id);
    Request {
        code: request::SEND_REPLY_SHORT,
        ..Request::send("DefaultCluster_REPLY_TOPIC", 0, &reply)
    }
}

#[test]
fn a_reply_goes_to_the_user_who_asked_and_not_to_another_with_its_client_id() {
    let mut guarded = Guarded::start();
    let may_send = [rule("Topic:questions", "Pub", "Allow")];
    let mut asker = guarded.add_user("asker", &may_send);
    let mut strangers = [guarded.add_user("nobody", &[]), guarded.add_user("other", &may_send)];
    let heartbeat = Request::producer_heartbeat("host@1", "shop");
    asker.call_ok(&heartbeat).unwrap();
    asker.send("questions", 0, &Message::new("?").property("REPLY_TO_CLIENT", "host@1")).unwrap();
    let question = guarded.admin.pull(&Pull::new("repliers", "questions", 0, 0)).unwrap().response;
    let requester = question.records().unwrap()[0].property("REPLY_TO_CLIENT").unwrap().to_owned();

    // A request that RocketMQ has stored names the id alone.
    for (stranger, to) in strangers.iter_mut().zip(["host@1", &requester]) {
        stranger.call_ok(&heartbeat).unwrap();
        let leave = Request::new(request::UNREGISTER).field("clientID", "host@1");
        guarded.admin.call_ok(&leave.field("producerGroup", "shop")).unwrap();
        guarded.admin.call_ok(&reply_to(to)).unwrap();
        assert_eq!(asker.next_request().unwrap().body, b"the answer");
        assert!(stranger.is_idle());
    }
    guarded.admin.assert_refused(&reply_to("host@1"), ERROR, "several users");
}

#[test]
fn a_lock_is_held_by_a_user_and_an_id() {
    let mut guarded = Guarded::start();
    guarded.admin.create_topic("orders", 1).unwrap();
    let [mut first, mut second] =
        ["first", "second"].map(|it| guarded.add_user(it, &[rule("*", "Sub", "Allow")]));
    let claim = |code, id: &str| {
        let queue = json!({ "topic": "orders", "brokerName": "broker-a", "queueId": 0 });
        Request::new(code).json(&json!({ "consumerGroup": "g", "clientId": id, "mqSet": [queue] }))
    };
    let locks = |client: &mut Connection, id| {
        let granted = client.call_ok(&claim(request::LOCK_QUEUES, id).field("lo", false)).unwrap();
        granted.member::<Vec<Value>>("lockOKMQSet").unwrap().len()
    };
    assert_eq!(locks(&mut first, "host@1"), 1);
    second.call_ok(&claim(request::UNLOCK_QUEUES, "host@1")).unwrap();
    assert_eq!(["host@1", "User:first:host@1"].map(|id| locks(&mut second, id)), [0, 0]);
    assert_eq!(locks(&mut first, "host@1"), 1);
}
