use crate::run::{Target, column};
use ringmq::client::{Pull, Request};
use ringmq::wire::codes::request;
use serde_json::{Value, json};
use std::time::SystemTime;
use support::{Server, wait_until};

#[test]
fn a_group_is_created_updated_described_and_deleted() {
    let server = Server::start(&["--auto-create=false"]);
    server.ok("topic create orders -q 2");
    server.ok("send orders a b c");
    server.fails("consume orders --group billing", 3, "billing");
    assert_eq!(
        server.ok("group create billing --retries 5"),
        "Created group billing on broker-a\n"
    );
    server.fails("group create billing --retries 6", 1, "ringmq group update");
    server.ok("consume orders --group billing -n 1");
    let mut member = server.connect();
    member.heartbeat("host@1", "billing", &[("orders", "paid")]).unwrap();

    let described = server.json("group describe billing");
    assert_eq!((&described["retries"], &described["lag"]), (&json!(5), &json!(2)));
    assert_eq!(column(&described["members"], "member"), json!(["host@1"]));
    assert_eq!(column(&described["topics"], "filter"), json!(["paid"]));
    let text = server.ok("group describe billing");
    assert!(text.contains("TRIES") && text.contains("no member has asked for it"), "{text}");
    server.fails("consume orders --group billing", 1, "running consumer, host@1");

    server.ok("group update billing --enabled=false");
    let listed = &server.json("group list")[0];
    assert_eq!((&listed["enabled"], &listed["retries"]), (&json!(false), &json!(5)));

    server.ok("group delete billing");
    assert_eq!(column(&server.json("topic list --all"), "topic"), json!(["orders"]));
    assert_eq!(server.json("topic describe orders")["groups"], json!([]));
}

#[test]
fn asking_about_a_misspelt_group_does_not_create_it() {
    let server = Server::start(&[]);
    server.ok("topic create orders");
    for words in ["describe", "lag", "delete", "update --retries 1", "reset -t orders --to end"] {
        server.fails(&format!("group {words} biling"), 3, "group \"biling\" does not exist");
    }
    assert_eq!(server.json("group list"), json!([]));
}

#[test]
fn an_update_keeps_the_settings_that_other_tools_made() {
    let server = Server::start(&[]);
    let policy = json!({ "type": "EXPONENTIAL" });
    let group = json!({ "groupName": "g", "groupRetryPolicy": policy, "attributes": { "+filter.conflict": "NEWEST" } });
    server.connect().call_ok(&Request::new(request::UPDATE_GROUP).json(&group)).unwrap();

    server.ok("group update --ordered g");

    let read = Request::new(request::GROUP_CONFIG).field("group", "g");
    let group: Value = server.connect().call_ok(&read).unwrap().json().unwrap();
    assert_eq!(
        (&group["groupRetryPolicy"], &group["attributes"]),
        (&policy, &json!({ "filter.conflict": "NEWEST" }))
    );
    assert_eq!(group["consumeMessageOrderly"], true);

    server.ok("group update g --attribute filter.conflict= --attribute namespace.mode=SHARED");
    assert_eq!(
        server.json("group describe g")["attributes"],
        json!({ "namespace.mode": "SHARED" })
    );
}

#[test]
fn lag_is_shown_by_topic_for_all_groups_and_by_queue_for_one() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 2");
    server.ok("send orders -q 0 a b c");
    server.ok("send other x");
    server.ok("consume orders -g billing -n 1");
    server.ok("consume other -g audit");
    server.ok("send orders -q 1 d");

    let all = server.json("group lag");
    assert_eq!(
        (column(&all, "group"), column(&all, "lag")),
        (json!(["audit", "billing"]), json!([0, 3]))
    );
    assert_eq!(column(&server.json("group lag -t orders"), "group"), json!(["billing"]));
    assert_eq!(column(&server.json("group lag billing"), "lag"), json!([2, 1]));
}

#[test]
fn lag_names_a_queue_that_waits_for_filters_to_agree_and_a_setting_ends_the_wait() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 1");
    server.ok("send orders --tag shipped parcel");
    let (mut first, mut second) = (server.connect(), server.connect());
    first.heartbeat("a", "billing", &[("orders", "paid")]).unwrap();
    second.heartbeat("b", "billing", &[("orders", "shipped")]).unwrap();
    first.call(&Request::pull(&Pull::new("billing", "orders", 0, 0)).field("sysFlag", 0)).unwrap();

    for command in ["group lag", "group lag billing", "group describe billing"] {
        let shown = server.ok(command);
        assert!(shown.contains("STOPPED_BECAUSE") && shown.contains("filters differ"), "{shown}");
    }

    server.ok("group update billing --filter-conflict newest");
    assert_eq!(server.json("group describe billing")["filter_conflict"], "newest");
    wait_until("no queue waits", || !server.ok("group lag billing").contains("STOPPED_BECAUSE"));
}

#[test]
fn offsets_are_reset_to_an_end_a_time_or_an_offset() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 2");
    server.ok("send orders -q 0 a b");
    let now = || humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let sent = now();
    wait_until("the clock has moved", || now() > sent);
    let between = now();
    server.ok("send orders -q 0 c");
    server.ok("send orders -q 1 d");
    let read = || server.ok("consume orders -g billing --raw");
    let reset = |to: &str| server.json(&format!("group reset billing -t orders --to {to}"));
    assert_eq!(read(), "a\nb\nc\nd\n");

    let planned = reset("start --dry-run");
    assert_eq!(
        (column(&planned, "old_offset"), column(&planned, "lag")),
        (json!([3, 1]), json!([3, 1]))
    );
    assert_eq!(read(), "");
    for (to, expected) in [(&*between, "c\nd\n"), ("1h", "a\nb\nc\nd\n"), ("1 -q 0", "b\nc\n")] {
        reset(to);
        assert_eq!(read(), expected, "{to}");
    }
    server.fails("group reset billing -t orders --to 2", 1, "outside queue 1");
    assert_eq!(read(), "");
    reset("start");
    reset("end");
    assert_eq!(read(), "");
}

#[test]
fn what_retention_has_deleted_is_no_lag() {
    let server = Server::start(&["--retention=2s", "--retention-unconsumed=2s"]);
    server.ok("topic create orders -q 1");
    server.ok("group create billing");
    let mut client = server.connect();
    server.ok("send orders a b c");
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 1)).unwrap();

    wait_until("all is deleted", || client.min_offset("orders", 0).unwrap() == 3);

    assert_eq!(column(&server.json("group lag billing"), "lag"), json!([0]));
}

#[test]
fn a_retry_policy_and_a_mode_are_set_and_clients_are_listed() {
    let server = Server::start(&[]);
    server.ok("topic create orders");
    server.fails("group create billing --pop ordres", 3, "does not exist");
    server.fails("group create billing --retry-policy 2h..5s", 2, "shorter time first");
    server.ok("group create billing --retry-policy 5s..2h --pop orders --pop-share 2");
    let modes = || {
        let request = ringmq::client::Request::new(ringmq::wire::codes::request::ALL_REQUEST_MODES);
        server
            .connect()
            .call_ok(&request)
            .unwrap()
            .member::<serde_json::Value>("messageRequestModeMap")
            .unwrap()
    };
    assert_eq!(modes()["orders"]["billing"]["popShareQueueNum"], 2);
    assert_eq!(server.json("group describe billing")["retry_policy"], "5s..2h");
    server.ok("group update billing --pull orders");
    assert_eq!(modes(), json!({}));

    assert_eq!(
        server.json("group update billing --retry-policy 1h,2h,3h")["retry_policy"],
        "1h,2h,3h"
    );
    let sent = server.json("send orders one");
    let failure = ringmq::client::Request::new(ringmq::wire::codes::request::SEND_BACK)
        .field("group", "billing")
        .field("offset", support::position_of(sent["offset_id"].as_str().unwrap()));
    let mut client = server.connect();
    client.call_ok(&failure).unwrap();
    let retry = &server.json("timer list %RETRY%billing")[0];
    let [stored, due] = ["stored_at", "due_at"]
        .map(|it| humantime::parse_rfc3339(retry[it].as_str().unwrap()).unwrap());
    assert_eq!(due.duration_since(stored).unwrap().as_secs().div_ceil(60), 60);

    client.heartbeat("reader@1", "billing", &[("orders", "*")]).unwrap();
    client.call_ok(&ringmq::client::Request::producer_heartbeat("writer@1", "shop")).unwrap();
    assert_eq!(column(&server.json("clients"), "client"), json!(["reader@1", "writer@1"]));
    assert_eq!(column(&server.json("clients -g billing"), "role"), json!(["consumer"]));
}
