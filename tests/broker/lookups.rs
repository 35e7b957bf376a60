//! Finding messages by key, tag, id and time, both while they are recent and from index files.

use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::wire::codes::{request, response};
use ringmq::wire::properties::{KEYS, TAGS, UNIQUE_KEY};
use std::time::Duration;
use support::{Client, Server, bodies, by_key, position_of, wait_until};

fn check_now_and_later(mut server: Server, check: impl Fn(&mut Connection)) {
    check(&mut server.connect());
    server.connect().send_all("filler", 0, (0..8).map(|_| Message::new([0; 100_000])));
    check(&mut server.connect());
    server.stop();
    server.start_again(&["--cores=3"]);
    check(&mut server.connect());
}

#[test]
fn by_key_by_unique_key_and_by_offset_id() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    // Each pair has one hash: the first in RocketMQ's index, the second in ours.
    let keys = ["Aa", "BB", "plumless", "buckeroo"];
    let ids = keys.map(|key| {
        let message = Message::new(key).property(KEYS, format!("{key} shared"));
        client.send("other", 0, &Message::new("other").property(KEYS, key)).unwrap();
        client.send("orders", 1, &message.property(UNIQUE_KEY, format!("id-{key}"))).unwrap()
    });

    check_now_and_later(server, |client| {
        let mut found = |request| bodies(&client.call_ok(&request).unwrap());
        for (key, sent) in keys.into_iter().zip(&ids) {
            let unique = by_key("orders", &format!("id-{key}")).field("_UNIQUE_KEY_QUERY", true);
            let view = Request::new(request::VIEW_BY_POSITION);
            assert_eq!(found(by_key("orders", key)), [key]);
            assert_eq!(found(unique), [key]);
            assert_eq!(found(view.field("offset", position_of(&sent.offset_id))), [key]);
        }
        assert_eq!(found(by_key("orders", "shared")), keys);
        client.assert_refused(&by_key("orders", "absent"), response::NOT_FOUND, "key");
    });
}

#[test]
fn a_key_is_found_behind_more_messages_of_another_topic_than_a_query_would_try() {
    let server = Server::start(&["--segment-size=32MiB"]);
    let mut client = server.connect();
    let keyed = |body| Message::new(body).property(KEYS, "shared");
    client.send("orders", 0, &keyed("first")).unwrap();
    let batch = Request::send_batch("clicks", 0, &vec![keyed("click"); 10_001]);
    (0..10).for_each(|_| drop(client.call_ok(&batch).unwrap()));
    client.send("orders", 0, &keyed("last")).unwrap();
    let mut found = || bodies(&client.call_ok(&by_key("orders", "shared")).unwrap());
    assert_eq!(found(), ["first", "last"]);

    server.connect().send_all("filler", 0, (0..32).map(|_| Message::new(vec![0; 1 << 20])));
    wait_until("the segment has its index", || {
        server.paths().iter().any(|path| path.extension().is_some_and(|it| it == "keys"))
    });
    assert_eq!(found(), ["first", "last"]);
}

/// Each page's bodies. It goes on from a page's last message, as a user of `mqadmin` does.
fn pages(client: &mut Connection, first: Request) -> Vec<String> {
    let (mut pages, mut request) = (Vec::new(), first.clone());
    loop {
        let page = client.call(&request).unwrap();
        if page.code() == response::NOT_FOUND {
            return pages;
        }
        let last = page.records().unwrap().pop().unwrap();
        let (id, position) = (last.property(UNIQUE_KEY).unwrap(), last.stamp.position.0);
        request = first.clone().field("lastKey", format!("0@orders@T@a@b@{id}@{position}"));
        pages.push(bodies(&page).join(" "));
        assert!(pages.len() < 10, "{pages:?}");
    }
}

#[test]
fn pages_by_tag_or_key_give_each_message_once_and_the_newest_first() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.create_topic("orders", 4).unwrap();
    for number in 0..7 {
        // The two tags have one hash.
        let tagged = |tag| Message::new(number.to_string()).property(TAGS, tag).property(KEYS, tag);
        client.send("orders", number * number % 4, &tagged("Aa")).unwrap();
        client.send_all("orders", 3, (0..4).map(|_| tagged("BB")));
        client.send("other", 0, &tagged("Aa")).unwrap();
        // So that they lie in several segments.
        client.send("filler", 0, &Message::new([0; 90_000])).unwrap();
    }

    check_now_and_later(server, |client| {
        let query = |kind| by_key("orders", "Aa").field("indexType", kind).field("maxNum", 3);
        for kind in ["T", "K"] {
            assert_eq!(pages(client, query(kind)), ["6 5 4", "3 2 1", "0"]);
        }
        let all = client.call_ok(&query("T").field("maxNum", 9)).unwrap();
        let records = all.records().unwrap();
        let (from, to) = (records[5].stamp.store_time, records[2].stamp.store_time);
        let in_time = records.iter().filter(|it| (from..=to).contains(&it.stamp.store_time));
        let in_time: Vec<_> = in_time.map(|it| String::from_utf8_lossy(it.body)).collect();
        let between = query("T").field("beginTimestamp", from).field("endTimestamp", to);
        assert_eq!(pages(client, between).join(" "), in_time.join(" "));

        let foreign = format!("0@orders@T@Aa@00FF@{}", records[0].stamp.position.0);
        client.assert_refused(&query("T").field("lastKey", foreign), response::NOT_FOUND, "broker");
        let invalid = response::INVALID_PARAMETER;
        client.assert_refused(&query("T").field("lastKey", "6"), invalid, "IndexKey");
        client.assert_refused(&query("X"), invalid, "T for a tag");
        client.assert_refused(&query("T").field("key", "absent"), response::NOT_FOUND, "tag");
    });
}

#[test]
fn an_offset_by_time() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let times = [0, 1, 2].map(|offset| {
        // So that the store times differ by more than one.
        std::thread::sleep(Duration::from_millis(3));
        client.send("orders", 0, &Message::new("timed")).unwrap();
        let pulled = client.pull(&Pull::new("readers", "orders", 0, offset)).unwrap();
        pulled.response.records().unwrap()[0].stamp.store_time
    });

    check_now_and_later(server, |client| {
        let ask = |code| Request::new(code).field("topic", "orders").field("queueId", 0);
        let mut offset_at = |time: i64, boundary| {
            let request = ask(request::OFFSET_BY_TIME).field("timestamp", time);
            client.number(&request.field("boundaryType", boundary), "offset")
        };
        let asked = [0, times[1], times[1] + 1, times[2] + 1];
        assert_eq!(asked.map(|time| offset_at(time, "LOWER")), [0, 1, 2, 3]);
        assert_eq!(asked.map(|time| offset_at(time, "UPPER")), [0, 1, 1, 2]);
        assert_eq!(client.number(&ask(request::OLDEST_TIME), "timestamp"), times[0]);
    });
}
