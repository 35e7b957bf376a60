//! The console's searches for messages.

use super::guard::signed_in;
use super::{column, get, json};
use ringmq::client::{Message, Request};
use ringmq::wire::codes::request;
use ringmq::wire::properties::{KEYS, UNIQUE_KEY};
use serde_json::{Value, json};
use support::guarded::{Guarded, rule};
use support::{Client, Server};

#[test]
fn an_id_is_found_in_lower_case_and_in_a_write_only_topic_but_a_key_keeps_its_case() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.call_ok(&Request::create_topic("orders", 1).field("perm", 2)).unwrap();
    let message = Message::new("m").property(UNIQUE_KEY, "C0A80B2F3E51").property(KEYS, "CAFE");
    let offset_id = client.send("orders", 0, &message).unwrap().offset_id.to_lowercase();

    for asked in ["c0a80b2f3e51", "c0a80b2f3e51&topic=orders", "CAFE", &offset_id] {
        let found = json(&server, &format!("/api/stories?id={asked}"));
        assert_eq!(column(&found["messages"], "body"), ["m"], "{asked}");
    }
    assert_eq!(get(server.http, "/api/stories?id=cafe", &[]).status, 404);
}

#[test]
fn a_key_is_found_behind_any_number_of_newer_messages_of_a_hidden_topic() {
    let mut guarded = Guarded::start();
    guarded.add_user("reader", &[rule("Topic:orders", "Sub", "Allow")]);
    let keyed = |id: u32| Message::new("m").property(KEYS, "key").property(UNIQUE_KEY, id);
    guarded.admin.send("orders", 0, &keyed(0)).unwrap();

    // The second lot is more than one search returns.
    for ids in [1..151, 151..700] {
        guarded.admin.send_all("salaries", 0, ids.map(keyed));
        let reply = get(guarded.server.http, "/api/stories?id=key", &[&signed_in("reader")]);
        let found: Value = serde_json::from_str(&reply.body).expect(&reply.body);
        assert_eq!(column(&found["messages"], "topic"), ["orders"]);
        assert_eq!(found["has_more"], false);
    }
}

#[test]
fn pages_by_time_give_each_message_once_although_many_share_a_millisecond() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.create_topic("orders", 3).unwrap();
    let batch = Vec::from_iter((0..25).map(|_| Message::new("m")));
    let sends = [2, 0, 1, 0].map(|queue| Request::send_batch("orders", queue, &batch));
    client.call_each(sends, |response| response.success().map(drop)).unwrap();
    let list = |range: &str| {
        let (mut all, mut from) = (Vec::new(), String::new());
        loop {
            let page = json(&server, &format!("/api/by-time?topic=orders{from}{range}"));
            let place =
                |it: &Value| ["stored_at", "queue", "offset"].map(|key| it[key].as_u64().unwrap());
            all.extend(page["messages"].as_array().unwrap().iter().map(place));
            let Value::Object(next) = &page["next"] else { return all };
            from =
                format!("&from={}&queue={}&offset={}", next["time"], next["queue"], next["offset"]);
        }
    };

    let all = list("");

    assert!(all.len() == 100 && all.is_sorted_by(|one, next| one < next), "{all:?}");
    let (first, last) = (all[0][0], all[99][0]);
    assert_eq!(list(&format!("&from={first}&until={last}")), all);
    assert_eq!(
        [format!("&until={}", first - 1), format!("&from={}", last + 1)].map(|it| list(&it).len()),
        [0, 0]
    );
    assert_eq!(get(server.http, "/api/by-time?topic=orders&from=2&until=1", &[]).status, 400);
}

#[test]
fn a_page_of_dead_letters_skips_those_that_were_replayed_or_discarded() {
    const DEAD: &str = "%DLQ%billing";
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.create_topic(DEAD, 1).unwrap();
    client.send_all(DEAD, 0, (0..30).map(|_| Message::new("m")));
    client.call_ok(&Request::commit_offset("ringmq-dlq-replay", DEAD, 0, 4)).unwrap();
    let mark = Request::new(request::MARK_DEAD_LETTERS).field("topic", DEAD);
    client.call_ok(&mark.json(&json!({ "letters": [[0, 5], [0, 29]] }))).unwrap();
    let page = |more: &str| json(&server, &format!("/api/queue?topic=%25DLQ%25billing{more}"));

    let newest = page("");
    let older = page(&format!("&before={}", newest["older"]));

    assert_eq!(column(&newest["messages"], "offset"), Vec::from_iter((9..29).rev()));
    assert_eq!(column(&older["messages"], "offset"), [8, 7, 6, 4]);
    assert!(newest["waiting"] == 24 && newest["newer"].is_null(), "{newest}");
    assert!(older["newer"] == 29 && older["older"].is_null(), "{older}");
    assert_eq!(page("&all=1&before=7")["settled"], json!([5, 3, 2, 1, 0]));
}
