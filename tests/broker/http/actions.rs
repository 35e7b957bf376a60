//! What the console changes: the rights, the previews and the audit records.

use super::call;
use super::guard::signed_in;
use ringmq::api::http::routes::{Needs, ROUTES};
use ringmq::client::{Message, Request};
use ringmq::wire::audit::AuditRecord;
use ringmq::wire::codes::request::AUDIT_TRAIL;
use ringmq::wire::properties::{DELAY_MILLIS, PRODUCER_GROUP, RETRY_TOPIC, TRANSACTIONAL};
use serde_json::Value;
use support::guarded::{Guarded, rule};

/// Signs in, and gives the status and the body of a POST.
fn post(guarded: &Guarded, user: &str, target: &str) -> (u16, String) {
    let http = guarded.server.http;
    let answer = call(http, "POST", "/api/sign-in", &[&signed_in(user), "ringmq-session: none"]);
    let token = serde_json::from_str::<Value>(&answer.body).unwrap()["token"].take();
    let session = format!("ringmq-session: {}", token.as_str().unwrap());
    let answer = call(http, "POST", &format!("/api/{target}"), &[&session]);
    (answer.status, answer.body)
}

fn done_by(guarded: &mut Guarded, user: &str) -> Vec<String> {
    let trail = guarded.admin.call_ok(&Request::new(AUDIT_TRAIL).field("by", user)).unwrap();
    let records = trail.json::<Vec<AuditRecord>>().unwrap().into_iter();
    records.filter(|it| it.outcome == "done").map(|it| it.action.to_string()).collect()
}

#[test]
fn each_action_takes_a_right_changes_nothing_in_a_preview_and_is_audited() {
    let mut guarded = Guarded::start();
    guarded.add_user("viewer", &[rule("*", "Get", "Allow")]);
    guarded.add_user("operator", &[rule("*", "All", "Allow")]);
    let admin = &mut guarded.admin;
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
        ("topic/update?topic=new&queues=3".into(), "topic.put", false),
        ("group/create?group=new&retries=1&enabled=true".into(), "group.put", false),
        ("group/update?group=new&retries=2&enabled=false".into(), "group.put", false),
        ("group/reset?group=billing&topic=orders&to=end".into(), "group.reset", true),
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
        assert_eq!(post(&guarded, "viewer", &target).0, 403, "{target}");
        let preview = post(&guarded, "operator", &format!("{target}&preview=1"));
        assert_eq!(preview.0, if has_preview { 200 } else { 400 }, "{target}: {preview:?}");
        assert_eq!(done_by(&mut guarded, "operator"), expected);
        let answer = post(&guarded, "operator", &target);
        assert_eq!(answer.0, 200, "{target}: {answer:?}");
        expected.push(action);
        assert_eq!(done_by(&mut guarded, "operator"), expected);
        if action == "dlq.replay" {
            assert_eq!(post(&guarded, "operator", &target).0, 400);
            assert_eq!(guarded.admin.max_offset("%RETRY%billing", 0).unwrap(), 1);
        }
    }
    assert!(done_by(&mut guarded, "viewer").is_empty());
}

#[test]
fn a_bad_action_is_refused_with_its_cause() {
    let mut guarded = Guarded::start();
    guarded.admin.create_topic("orders", 1).unwrap();
    for (target, cause) in [
        ("topic/create?topic=orders&queues=2", "exists already"),
        ("topic/create?topic=new&queues=-1", "not a number in range"),
        ("topic/update?topic=absent&queues=2", "absent"),
        ("group/create?group=new&retries=1&enabled=perhaps", "true or false"),
        ("group/update?group=absent&retries=1&enabled=true", "no such group"),
        ("group/reset?group=absent&topic=orders&to=end", "absent"),
        ("timer/cancel?topic=orders&id=x", "does not wait"),
    ] {
        let (status, body) = post(&guarded, "admin", target);
        assert!((400..500).contains(&status) && body.contains(cause), "{target}: {status} {body}");
    }
}
