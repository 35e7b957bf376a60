//! Users, rules and secrets. `access_table` walks the requests.

use ringmq::client::{Connection, Credentials, Message, Request};
use ringmq::wire::codes::request::*;
use ringmq::wire::codes::response::{ERROR, INVALID_PARAMETER, NO_PERMISSION};
use rustix::process::Signal;
use serde_json::json;
use std::os::unix::fs::PermissionsExt;
use support::guarded::*;
use support::{Client, ENCODINGS, Server, command, scratch_folder, wait_until};

fn may_send(user: &mut Connection, topic: &str) -> bool {
    match user.send(topic, 0, &Message::new("x")) {
        Ok(_) => true,
        Err(error) if error.code() == Some(NO_PERMISSION) => false,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn the_most_specific_rule_decides() {
    let mut broker = Guarded::start();
    let from = |source: &str, topic| json!({ "resource": topic, "actions": ["pub"], "decision": "allow", "sourceIps": [source] });
    let rules = [
        rule("Topic:shop-secret-open", "Pub", "Allow"),
        rule("Topic:shop-secret*", "All", "Deny"),
        rule("Topic:shop-*", "Pub", "Allow"),
        rule("Topic:exact", "Pub", "Allow"),
        rule("Topic:exact*", "Pub", "Deny"),
        rule("Topic:read", "Sub", "Allow"),
        rule("Group:group", "All", "Allow"),
        from("127.0.0.0/8", "Topic:near"),
        from("192.0.2.1", "Topic:far"),
    ];
    let mut user = broker.add_user("shop", &rules);
    let fallbacks =
        [rule("Topic:spare", "Pub", "Allow"), rule("Topic:shop-secret-1", "Pub", "Allow")];
    broker.admin.call_ok(&put_rules("shop", "Default", &fallbacks)).unwrap();

    for topic in ["shop-1", "shop-secret-open", "exact", "near", "spare"] {
        assert!(may_send(&mut user, topic), "{topic}");
    }
    for topic in ["shop-secret-1", "exactly", "read", "group", "far", "shop", "Shop-1"] {
        assert!(!may_send(&mut user, topic), "{topic}");
        assert!(broker.admin.route(topic).is_err(), "a refused send has created {topic}");
    }
}

#[test]
fn a_change_holds_at_once_on_every_open_connection() {
    let mut broker = Guarded::start();
    broker.add_user("shop", &[rule("Topic:orders", "Pub", "Allow")]);
    let mut connections = ENCODINGS.map(|encoding| broker.connect("shop").with_encoding(encoding));
    let update = |body| user_request(UPDATE_USER, "shop", body);
    let steps = [
        (update(json!({ "userStatus": "disable" })), false),
        (update(json!({ "userStatus": "enable" })), true),
        (update(json!({ "password": "another secret" })), false),
        (update(json!({ "password": credentials("shop").secret })), true),
        (acl_request(DELETE_ACL, "shop").field("resource", "Topic:orders"), false),
        (update(json!({ "userType": "Super" })), true),
        (update(json!({ "userStatus": "disable" })), false),
        (update(json!({ "userStatus": "enable" })), true),
        (user_request(DELETE_USER, "shop", json!({})), false),
    ];
    for (step, (change, is_allowed)) in steps.into_iter().enumerate() {
        broker.admin.call_ok(&change).unwrap();
        assert_eq!(
            connections.each_mut().map(|it| may_send(it, "orders")),
            [is_allowed; 2],
            "{step}"
        );
    }
    assert_eq!(broker.admin.max_offset("orders", 0).unwrap(), 8);
}

#[test]
fn users_outlive_a_crash_and_the_segment_that_held_them() {
    let mut broker = Guarded::start();
    broker.add_user("shop", &[rule("Topic:orders", "Pub", "Allow")]);
    broker.add_user("gone", &[rule("*", "All", "Allow")]);
    broker.admin.call_ok(&user_request(DELETE_USER, "gone", json!({}))).unwrap();
    for round in 0..2 {
        broker.server.end(Signal::KILL);
        broker.server.start_again(&[
            "--access-control",
            &broker.secret_flag,
            "--retention-size=4MiB",
        ]);
        let mut shop = broker.connect("shop");
        assert!(may_send(&mut shop, "orders") && !may_send(&mut shop, "other"), "{round}");
        assert!(!may_send(&mut broker.connect("gone"), "orders"));
        for _ in 0..80 {
            shop.send("orders", 0, &Message::new(vec![0; 64 << 10])).unwrap();
        }
        wait_until("retention has deleted", || {
            shop.send("orders", 0, &Message::new("x")).is_ok()
                && broker.connect(ADMIN).min_offset("orders", 0).unwrap() > 0
        });
    }
}

#[test]
fn secrets_are_neither_shown_nor_logged_and_their_files_are_private() {
    let mut broker = Guarded::start();
    let mut user = broker.add_user("shop", &[rule("Topic:orders", "Pub", "Allow")]);
    let swapped = Credentials { user: credentials("shop").secret, secret: "shop".into() };
    let mut confused = broker.server.connect().with_credentials(Some(swapped));
    let malformed = user_request(CREATE_USER, "x", json!(credentials("x").secret));
    let mut answers =
        vec![confused.call(&Request::route("x")), user.call(&Request::new(LIST_USERS))];
    let questions = [LIST_USERS, GET_USER, LIST_ACLS, BROKER_CONFIG, BROKER_STATUS];
    let questions = questions.map(|code| Request::new(code).field("username", "shop"));
    answers.extend(questions.iter().chain([&malformed]).map(|it| broker.admin.call(it)));

    for answer in answers.into_iter().map(Result::unwrap) {
        let text = format!("{} {}", answer.remark(), String::from_utf8_lossy(&answer.body));
        assert!(!text.contains(SECRET_PREFIX), "{text}");
    }
    broker.server.stop();
    let log = broker.server.log();
    assert!(log.contains("refused a request") && !log.contains(SECRET_PREFIX), "{log}");
    for path in broker.server.paths() {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn rules_read_back_as_written_and_replace_those_of_the_same_resource() {
    let mut broker = Guarded::start();
    broker.add_user("shop", &[rule("Topic:a*", "Pub", "Allow"), rule("Group:*", "Sub", "Allow")]);
    let replaced = json!({
        "resource": "Topic:a*", "actions": ["Sub", "Get"], "decision": "Deny",
        "sourceIps": ["10.0.0.0/8", "::1"],
    });
    broker.admin.call_ok(&put_rules("shop", "Custom", std::slice::from_ref(&replaced))).unwrap();

    let entries = &broker.ask(&acl_request(GET_ACL, "shop"))["policies"][0]["entries"];
    assert_eq!((&entries[0], &entries[1]["resource"]), (&replaced, &json!("Group:*")));
    let listed = broker.ask(&Request::new(LIST_ACLS).field("resourceFilter", "Topic:"));
    let policies = json!([{ "policyType": "Custom", "entries": [replaced] }]);
    assert_eq!(listed, json!([{ "subject": "User:shop", "policies": policies }]));
    let users = broker.ask(&Request::new(LIST_USERS).field("filter", "ho"));
    assert_eq!(
        users,
        json!([{ "username": "shop", "userType": "Normal", "userStatus": "enable" }])
    );
}

#[test]
fn a_change_that_is_not_understood_is_refused_whole() {
    let mut broker = Guarded::start();
    broker.add_user("shop", &[]);
    let with = |wrong| put_rules("shop", "Custom", &[rule("*", "All", "Allow"), wrong]);
    let source =
        json!({ "resource": "*", "actions": ["All"], "decision": "Deny", "sourceIps": ["10.*"] });
    let secret = json!({ "password": "long enough" });
    let invalid = [
        (with(rule("orders", "Pub", "Deny")), "write Topic:NAME"),
        (with(rule("Topic:a*b", "Pub", "Deny")), "may end in *"),
        (with(rule("Topic:%RETRY%billing", "Sub", "Deny")), "rules of its group"),
        (with(rule("Topic:a", "Write", "Deny")), "none of"),
        (with(rule("Topic:a", "Pub", "")), "Allow or Deny"),
        (with(source), "no IP address"),
        (put_rules("shop", "Custom", &[]), "no rule"),
        (Request::new(GET_ACL).field("subject", "shop"), "User:NAME"),
        (user_request(CREATE_USER, "shop", secret.clone()), "exists already"),
        (user_request(CREATE_USER, "a:b", secret.clone()), "a user's name"),
        (user_request(CREATE_USER, "new", json!({})), "needs a secret"),
        (user_request(UPDATE_USER, "shop", json!({ "userStatus": "off" })), "enable or disable"),
    ];
    for (request, cause) in invalid {
        broker.admin.assert_refused(&request, INVALID_PARAMETER, cause);
    }
    let admin = &mut broker.admin;
    admin.assert_refused(
        &user_request(UPDATE_USER, ADMIN, secret),
        NO_PERMISSION,
        "only that file",
    );
    admin.assert_refused(&put_rules("new", "", &[rule("*", "All", "Allow")]), ERROR, "not exist");
    admin.assert_refused(&acl_request(DELETE_ACL, "shop").field("resource", "*"), ERROR, "no rule");
    assert_eq!(broker.ask(&Request::new(LIST_ACLS)), json!([]));
}

#[test]
fn only_a_producer_that_may_send_to_the_topic_is_asked_about_a_transaction() {
    let mut broker = Guarded::start();
    let mut owner = broker.add_user("shop", &[rule("Topic:orders", "Pub", "Allow")]);
    let mut other = broker.add_user("other", &[rule("Topic:other", "Pub", "Allow")]);
    owner.call_ok(&Request::producer_heartbeat("owner", "shop")).unwrap();
    other.call_ok(&Request::producer_heartbeat("other", "shop")).unwrap();
    let half = Message::new("private").property("TRAN_MSG", true).property("PGROUP", "shop");
    let half = half.property("CHECK_IMMUNITY_TIME_IN_SECONDS", 1);
    owner.send_all("orders", 0, (0..16).map(|_| half.clone()));

    let asked = (0..16).map(|_| owner.next_request().unwrap());
    let positions = asked.map(|check| check.parse::<u64>("commitLogOffset").unwrap());
    assert_eq!(positions.collect::<std::collections::BTreeSet<_>>().len(), 16);
    other.set_timeout(std::time::Duration::from_millis(50));
    assert!(other.next_request().is_err());
}

#[test]
fn a_start_that_would_lock_everyone_out_or_expose_the_secret_is_refused() {
    let folder = scratch_folder();
    let refusal = |flags: &[&str]| {
        let output = command(&folder.path().join("data"), flags).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(refusal(&["--access-control"]).contains("no super user"));
    let files = [
        ("hunter2", 0o644, "chmod 600"),
        ("\n", 0o600, "one line"),
        ("admin\nhunter2", 0o600, "one line"),
    ];
    for (content, mode, cause) in files {
        let text = refusal(&["--access-control", &secret_file(folder.path(), content, mode)]);
        assert!(text.contains(cause) && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn users_can_be_made_before_access_control_is_turned_on() {
    let mut server = Server::start(&[]);
    let body = json!({ "password": credentials("root").secret, "userType": "super" });
    // A signature means nothing yet, so clients can be given their credentials first.
    let mut client = server.connect().with_credentials(Some(credentials("root")));
    client.call_ok(&user_request(CREATE_USER, "root", body)).unwrap();
    server.stop();
    assert!(!server.log().contains("without --access-control"), "loopback needs no warning");

    server.start_again(&["--access-control"]);
    assert!(!may_send(&mut server.connect(), "orders"));
    assert!(may_send(&mut server.connect().with_credentials(Some(credentials("root"))), "orders"));
}
