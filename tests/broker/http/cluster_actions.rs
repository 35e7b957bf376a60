//! The console's changes in a cluster, which reach every broker.

use super::actions::{done_by, post};
use ringmq::client::{Connection, Message, Request, TopicSettings};
use ringmq::wire::codes::request::ALL_REQUEST_MODES;
use ringmq::wire::codes::response::NO_TOPIC;
use support::guarded::{ADMIN, add_user, credentials, rule, secret_file};
use support::{Client, NameServer, Server, scratch_folder, wait_until, wait_until_remembered};

fn admin_of(server: &Server) -> Connection {
    server.connect().with_credentials(Some(credentials(ADMIN)))
}

fn settings(admin: &mut Connection, topic: &str) -> Option<TopicSettings> {
    let answer = admin.call(&TopicSettings::query(topic)).unwrap();
    (answer.code() != NO_TOPIC).then(|| answer.success().unwrap().json().unwrap())
}

#[track_caller]
fn act(console: &Server, user: &str, target: &str, expected: &str) {
    let (status, body) = post(console.http, user, target, "");
    assert!(status == 200 && body.contains(expected), "{target}: {status} {body}");
}

#[test]
fn each_action_reaches_the_other_broker_as_the_user_who_asked() {
    let folder = scratch_folder();
    let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    let a = Server::start(&["--access-control", &secret, "--accept-brokers=127.0.0.0/8"]);
    let namesrv = format!("--namesrv={}", a.namesrv);
    let b = Server::start(&["--access-control", &secret, &namesrv, "--broker-name=broker-b"]);
    wait_until_remembered(admin_of(&a), "broker-b");
    wait_until_remembered(admin_of(&b), "broker-a");
    let (mut on_a, mut on_b) = (admin_of(&a), admin_of(&b));
    add_user(&mut on_a, "operator", &[rule("*", "All", "Allow")]);
    let act = |target: &str, expected: &str| act(&b, "operator", target, expected);

    act("topic/create?topic=orders&queues=2&retention.size=1GiB", "on brokers broker-a, broker-b");
    act("topic/update?topic=orders&retention.time=30d&retention.size=default", "Changed");
    let topic = settings(&mut on_a, "orders").unwrap();
    assert_eq!(topic.read_queue_nums, 2);
    assert_eq!(topic.attributes, [("retention.time".into(), "30d".into())].into());

    act("group/create?group=billing&retry_policy=1s,5s", "Saved");
    for (admin, count) in [(&mut on_a, 3), (&mut on_b, 4)] {
        admin.send_all("orders", 1, (0..count).map(|_| Message::new("m")));
        admin.call_ok(&Request::commit_offset("billing", "orders", 1, 1)).unwrap();
        admin.create_topic("%DLQ%billing", 1).unwrap();
        admin.send("%DLQ%billing", 0, &Message::new("m")).unwrap();
    }
    let reset = "group/reset?group=billing&topic=orders&to";
    act(&format!("{reset}=1&preview=1"), "gets 2 messages again");
    act(&format!("{reset}=end"), "Queue 1 on broker broker-a: from offset 1 to 3.");
    let offset = on_a.call_ok(&Request::read_offset("billing", "orders", 1)).unwrap();
    assert_eq!(offset.field("offset"), Some("3"));
    act("group/release?group=billing&topic=orders", "Released");
    act("group/mode?group=billing&topic=orders&mode=POP", "POP mode");
    let modes = on_a.call_ok(&Request::new(ALL_REQUEST_MODES)).unwrap();
    assert!(String::from_utf8(modes.body).unwrap().contains("billing"));

    act("group/delete?group=billing&preview=1", "2 stored dead letters");
    act("group/delete?group=billing", "Deleted");
    act("topic/delete?topic=orders&preview=1", "with 7 messages");
    act("topic/delete?topic=orders", "Deleted");
    for topic in ["orders", "%RETRY%billing", "%DLQ%billing"] {
        assert!(
            [&mut on_a, &mut on_b].iter_mut().all(|it| settings(it, topic).is_none()),
            "{topic}"
        );
        assert!(on_a.route(topic).is_err(), "{topic}");
    }
    let trail = done_by(&mut on_a, "operator");
    for action in ["topic.put", "group.reset", "group.release", "group.delete", "topic.delete"] {
        assert!(trail.iter().any(|it| it == action), "{action}: {trail:?}");
    }
}

#[test]
fn a_preview_shows_where_brokers_differ_and_a_refusal_says_how_far_a_change_has_come() {
    let name_server = NameServer::start();
    let [a, b, c] = ["a", "b", "c"].map(|name| name_server.join(name, &[]));
    let reserved = Request::create_topic("orders", 2).field("attributes", "+reserve.time=720");
    for server in [&a, &b] {
        server.connect().call_ok(&reserved).unwrap();
    }
    let mut on_c = c.connect();
    on_c.create_topic("orders", 4).unwrap();
    on_c.send("orders", 3, &Message::new("m")).unwrap();
    on_c.call_ok(&Request::commit_offset("billing", "orders", 3, 0)).unwrap();
    let update = "topic/update?topic=orders&queues=3&retention.time=7d";

    act(&a, ADMIN, &format!("{update}&preview=1"), "queues on broker c: from 4 to 3.");
    act(&a, ADMIN, &format!("{update}&preview=1"), "retention.time: from 720h to 7d.");
    let (_, refusal) = post(a.http, ADMIN, update, "");

    assert!(refusal.starts_with("broker c") && refusal.contains("has reached b"), "{refusal}");
    assert_eq!(settings(&mut a.connect(), "orders").unwrap().read_queue_nums, 2);
}

#[test]
fn a_console_without_access_control_cannot_change_a_broker_that_has_it() {
    let (name_server, folder) = (NameServer::start(), scratch_folder());
    let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    let open = name_server.join("a", &[&secret]);
    let guarded = name_server.join("b", &[&secret, "--access-control"]);
    let mut admins = [&open, &guarded].map(admin_of);
    admins.iter_mut().for_each(|admin| admin.create_topic("orders", 1).unwrap());

    let (status, body) = post(open.http, ADMIN, "topic/delete?topic=orders", "");

    assert!(status == 403 && body.contains("broker b"), "{status} {body}");
    assert!(admins.iter_mut().all(|admin| settings(admin, "orders").is_some()));
}

#[test]
fn a_broker_that_is_down_is_named_and_creates_and_deletes_topics_when_it_returns() {
    let name_server = NameServer::start();
    let [a, mut b] = ["a", "b"].map(|name| name_server.join(name, &[]));
    wait_until_remembered(a.connect(), "b");
    act(&a, ADMIN, "topic/create?topic=old&queues=1", "on brokers a, b");
    b.stop();

    act(&a, ADMIN, "topic/update?topic=old&queues=2&preview=1", "b is down, and is left out");
    act(&a, ADMIN, "topic/delete?topic=old", "b is down, and gets this change");
    act(&a, ADMIN, "topic/create?topic=new&queues=3", "b is down, and gets this change");
    b.start_again(&name_server.flags("b").each_ref().map(String::as_str));

    let mut on_b = b.connect();
    wait_until("it has caught up", || {
        settings(&mut on_b, "old").is_none()
            && settings(&mut on_b, "new").is_some_and(|topic| topic.read_queue_nums == 3)
    });
}
