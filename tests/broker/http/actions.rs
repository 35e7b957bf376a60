//! What the console changes: the rights, the previews and the audit records.

use super::guard::signed_in;
use super::{call, exchange, json};
use ringmq::api::http::routes::{Needs, ROUTES};
use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::wire::audit::AuditRecord;
use ringmq::wire::codes::request::AUDIT_TRAIL;
use ringmq::wire::properties::{DELAY_MILLIS, PRODUCER_GROUP, RETRY_TOPIC, TAGS, TRANSACTIONAL};
use serde_json::Value;
use std::net::SocketAddr;
use support::guarded::{ADMIN, Guarded, add_user, credentials, rule, secret_file};
use support::{Client, Server, Set, scratch_folder};

/// Signs in, and gives the status and the body of a POST.
pub(super) fn post(http: SocketAddr, user: &str, target: &str, body: &str) -> (u16, String) {
    let answer = call(http, "POST", "/api/sign-in", &[&signed_in(user), "ringmq-session: none"]);
    let session = serde_json::from_str::<Value>(&answer.body).unwrap_or_default();
    let (token, length) = (session["token"].as_str().unwrap_or("none"), body.len());
    let request = format!(
        "POST /api/{target} HTTP/1.1\r\nHost: {http}\r\nringmq-session: {token}\r\n\
         Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    );
    let answer = exchange(http, &request);
    (answer.status, answer.body)
}

pub(super) fn done_by(admin: &mut Connection, user: &str) -> Vec<String> {
    let trail = admin.call_ok(&Request::new(AUDIT_TRAIL).field("by", user)).unwrap();
    let records = trail.json::<Vec<AuditRecord>>().unwrap().into_iter();
    records.filter(|it| it.outcome == "done").map(|it| it.action.to_string()).collect()
}

#[test]
fn each_action_takes_a_right_changes_nothing_in_a_preview_and_is_audited() {
    let mut guarded = Guarded::start();
    do_each_action(guarded.server.http, &mut guarded.admin);
}

#[test]
fn a_set_s_leader_does_each_action_and_a_follower_names_the_leader() {
    let folder = scratch_folder();
    let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    // So that a busy machine does not change the leader under the test.
    let set = Set::start(3, &["--access-control", &secret, "--election-timeout=2s"]);
    let (leader, follower) = (&set[set.leader()], &set[set.follower()]);

    do_each_action(leader.http, &mut follower.connect().with_credentials(Some(credentials(ADMIN))));

    let (status, body) = post(follower.http, ADMIN, "topic/delete?topic=new", "");
    assert!(status == 503 && body.contains(&leader.http.to_string()), "{status} {body}");
}

fn do_each_action(http: SocketAddr, admin: &mut Connection) {
    add_user(admin, "viewer", &[rule("*", "Get", "Allow")]);
    add_user(admin, "operator", &[rule("*", "All", "Allow")]);
    let post = |user, target: &str| post(http, user, target, "a body");
    let half = Message::new("m").property(TRANSACTIONAL, true).property(PRODUCER_GROUP, "shop");
    let [timer, one, other] = [&Message::new("m").property(DELAY_MILLIS, 3_600_000), &half, &half]
        .map(|message| admin.send("orders", 0, message).unwrap().offset_id);
    admin.heartbeat("member", "billing", &[("orders", "*"), ("%RETRY%billing", "*")]).unwrap();
    admin.create_topic("%DLQ%billing", 1).unwrap();
    for _ in 0..2 {
        admin.send("%DLQ%billing", 0, &Message::new("m").property(RETRY_TOPIC, "orders")).unwrap();
    }
    let actions = [
        ("topic/create?topic=new&queues=2".into(), "topic.put", false),
        ("topic/update?topic=new&queues=3".into(), "topic.put", true),
        ("message/send?topic=new".into(), "message.send", false),
        ("group/create?group=new&retries=1&enabled=true".into(), "group.put", false),
        ("group/update?group=new&retries=2&enabled=false".into(), "group.put", false),
        ("group/reset?group=billing&topic=orders&to=end".into(), "group.reset", true),
        ("group/mode?group=new&topic=orders&mode=POP".into(), "group.mode", false),
        ("group/release?group=billing&topic=orders".into(), "group.release", true),
        ("dead-letters/replay?group=billing&offsets=0,0".into(), "dlq.replay", true),
        ("dead-letters/discard?group=billing&offsets=1".into(), "dlq.mark", true),
        (format!("timer/cancel?topic=orders&id={timer}"), "timer.cancel", true),
        (format!("transaction/commit?topic=orders&id={one}"), "transaction.commit", true),
        (format!("transaction/rollback?topic=orders&id={other}"), "transaction.rollback", true),
        ("group/delete?group=billing".into(), "group.delete", true),
        ("topic/delete?topic=orders".into(), "topic.delete", true),
    ];
    let routes = ROUTES.iter().filter(|it| it.takes_post && it.needs != Needs::OwnSite);
    assert_eq!(routes.count(), actions.len());

    let mut expected = Vec::new();
    for (target, action, has_preview) in actions {
        assert_eq!(post("viewer", &target).0, 403, "{target}");
        let preview = post("operator", &format!("{target}&preview=1"));
        assert_eq!(preview.0, if has_preview { 200 } else { 400 }, "{target}: {preview:?}");
        assert_eq!(done_by(admin, "operator"), expected);
        let answer = post("operator", &target);
        assert_eq!(answer.0, 200, "{target}: {answer:?}");
        expected.push(action);
        assert_eq!(done_by(admin, "operator"), expected);
        if action == "dlq.replay" {
            assert_eq!(post("operator", &target).0, 400);
            assert_eq!(admin.max_offset("%RETRY%billing", 0).unwrap(), 1);
        }
    }
    assert!(done_by(admin, "viewer").is_empty());
}

#[test]
fn a_bad_action_is_refused_with_its_cause() {
    let mut guarded = Guarded::start();
    guarded.admin.create_topic("orders", 1).unwrap();
    for (target, cause) in [
        ("topic/create?topic=orders&queues=2", "exists already"),
        ("topic/create?topic=new&queues=-1", "not a number in range"),
        ("topic/update?topic=absent&queues=2", "absent"),
        ("topic/create?topic=new&queues=1&message.type=ODD", "message.type"),
        ("topic/update?topic=orders", "no setting"),
        ("topic/update?topic=orders&queues=0&preview=1", "not 0"),
        ("topic/update?topic=orders&perm=all", "perm must be"),
        ("topic/update?topic=orders&retention.time=soon&preview=1", "such as 30d"),
        ("message/send?topic=orders&queue=1", "out of range"),
        ("message/send?topic=orders&delay=soon", "time"),
        ("message/send?topic=orders&tag=a%01b", "U+0001"),
        ("message/send?topic=orders&properties=amount", "NAME=VALUE"),
        ("message/send?topic=orders&properties=TRAN_MSG%3Dtrue", "the broker's own"),
        ("group/create?group=new&retry_policy=2h..5s", "shorter time first"),
        ("group/create?group=new&retries=1&enabled=perhaps", "true or false"),
        ("group/update?group=absent&retries=1&enabled=true", "no such group"),
        ("group/reset?group=absent&topic=orders&to=end", "absent"),
        ("timer/cancel?topic=orders&id=x", "does not wait"),
    ] {
        let (status, body) = post(guarded.server.http, ADMIN, target, "m");
        assert!((400..500).contains(&status) && body.contains(cause), "{target}: {status} {body}");
    }
}

#[test]
fn a_message_is_sent_as_typed_within_the_bound_on_its_size() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.create_topic("orders", 2).unwrap();
    let target = "message/send?topic=orders&queue=1&tag=paid&properties=+sum+%3D+1%3D1%0D%0A%0D%0A";
    let send = |body: &str| post(server.http, ADMIN, target, body);

    assert_eq!(send(" 订单\n").0, 200);
    assert!(send("").1.contains("no body"));
    assert!(send(&"m".repeat((1 << 20) + 1)).1.contains("1 MiB"));

    let pulled = client.pull(&Pull::new("billing", "orders", 1, 0)).unwrap();
    let [record] = &pulled.response.records().unwrap()[..] else { panic!("{pulled:?}") };
    assert_eq!(record.body, " 订单\n".as_bytes());
    assert_eq!([record.property(TAGS), record.property("sum")], [Some("paid"), Some("1=1")]);
}

#[test]
fn all_dead_letters_are_those_that_were_there_when_the_page_was_shown() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.heartbeat("member", "billing", &[("orders", "*"), ("%RETRY%billing", "*")]).unwrap();
    client.create_topic("%DLQ%billing", 1).unwrap();
    let letter = Message::new("m").property(RETRY_TOPIC, "orders");
    client.send_all("%DLQ%billing", 0, (0..50).map(|_| letter.clone()));
    let act =
        |what: &str| post(server.http, ADMIN, &format!("dead-letters/{what}&group=billing"), "").1;

    assert!(act("discard?offsets=1,45").contains("Discarded 2 dead"));
    assert!(act("replay?before=40").contains("Replayed 39 dead"));
    assert!(act("discard?before=48").contains("Discarded 7 dead"));

    assert_eq!(client.max_offset("%RETRY%billing", 0).unwrap(), 39);
    assert_eq!(json(&server, "/api/queue?topic=%25DLQ%25billing")["waiting"], 2);
}
