//! The JSON behind the console.

use super::{column, get, json};
use ringmq::client::{Message, Request};
use std::io::{Read, Write};
use std::net::TcpStream;
use support::{Client, Server, wait_until};

#[test]
fn lists_are_filtered_sorted_and_cut_into_pages() {
    let server = Server::start(&["--ack=written"]);
    let mut client = server.connect();
    let topics = (0..120).map(|number| Request::create_topic(&format!("Topic-{number:03}"), 1));
    client.call_each(topics, |response| response.success().map(drop)).unwrap();
    client.send_all("Topic-077", 0, (0..5).map(|_| Message::new("m")));
    for (group, offset) in [("ahead", 4), ("behind", 1)] {
        client.call_ok(&Request::commit_offset(group, "Topic-077", 0, offset)).unwrap();
    }

    let fullest = &json(&server, "/api/topics?sort=stored")["rows"][0];
    assert!(fullest["name"] == "Topic-077" && fullest["stored"] == 5 && fullest["lag"] == 4);
    let last = json(&server, "/api/topics?q=topic&page=99");
    assert!(
        last["total"] == 120 && last["start"] == 100 && last["rows"][19]["name"] == "Topic-119"
    );
    assert_eq!(json(&server, "/api/topics?q=C-11")["total"], 10);
    assert_eq!(column(&json(&server, "/api/groups?sort=lag")["rows"], "lag"), [4, 1]);
}

#[test]
fn a_queue_is_read_backwards_a_page_at_a_time() {
    let server = Server::start(&[]);
    server.connect().send_all("orders", 2, (0..25).map(|number| Message::new(number.to_string())));

    let newest = json(&server, "/api/queue?topic=orders&queue=2");
    let older = json(&server, "/api/queue?topic=orders&queue=2&before=5");

    let offsets = column(&newest["messages"], "offset");
    assert!(offsets.len() == 20 && offsets[0] == 24 && offsets[19] == 5, "{offsets:?}");
    assert_eq!(column(&older["messages"], "body"), ["4", "3", "2", "1", "0"]);
}

#[test]
fn a_bad_request_is_told_the_cause() {
    let server = Server::start(&[]);
    server.connect().create_topic("orders", 1).unwrap();
    for (target, status, cause) in [
        ("/api/topic", 400, "topic is missing"),
        ("/api/topic?topic=none", 404, "does not exist"),
        ("/api/topic?topic=%FF%00", 400, "use only letters"),
        ("/api/group?group=none", 404, "does not exist"),
        ("/api/topics?page=-1", 400, "not a number"),
        ("/api/topics?sort=colour", 400, "no column colour"),
        ("/api/queue?topic=orders&queue=1", 400, "out of range"),
        ("/api/stories?id=none", 404, "no message"),
        ("/../Cargo.toml", 404, "no such page"),
    ] {
        let reply = get(server.http, target, &[]);
        assert!(reply.status == status && reply.body.contains(cause), "{target}: {reply:?}");
    }
}

#[test]
fn responses_that_nobody_reads_take_only_so_much_memory() {
    let server = Server::start(&["--memory-limit=256MiB"]);
    // JSON takes six bytes for each of these characters, so a page has 3.6 MB.
    let message = |_| Message::new("m").property("note", "\u{3}".repeat(30_000));
    server.connect().send_all("orders", 0, (0..20).map(message));
    let ask_and_read_no_more = || {
        let (mut stream, mut start) = (TcpStream::connect(server.http).unwrap(), [0; 12]);
        stream
            .write_all(b"GET /api/queue?topic=orders HTTP/1.1\r\nHost: localhost\r\n\r\n")
            .unwrap();
        stream.read_exact(&mut start).unwrap();
        (&start == b"HTTP/1.1 200").then_some(stream)
    };

    let deaf: Vec<_> = std::iter::from_fn(ask_and_read_no_more).take(10).collect();

    assert_eq!(deaf.len(), 3);
    let ask = || get(server.http, "/api/queue?topic=orders", &[]);
    assert!(ask().body.contains("waiting for clients to read them"));
    assert_eq!(get(server.http, "/api/topics", &[]).status, 200);
    drop(deaf);
    wait_until("there is room again", || ask().status == 200);
}
