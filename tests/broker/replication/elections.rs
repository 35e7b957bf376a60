//! What a connection sees when its leader dies, goes silent, or loses its majority.

use super::{GROUP, TOPIC, held_pull, join, member_ids, send, start_set};
use ringmq::client::{ClientError, Connection, Request};
use ringmq::wire::codes::{request, response};
use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use support::{Client, bodies, wait_until};

/// Only code 14 may come in between, which says that the send was not taken.
fn send_once(producer: &mut Connection, body: &str) {
    wait_until("the send is stored", || match producer.call(&send(body)).unwrap().code() {
        response::SUCCESS => true,
        response::UNAVAILABLE => false,
        other => panic!("code {other}"),
    });
}

#[test]
fn relayed_connections_outlive_the_leader_and_keep_their_groups() {
    let mut set = start_set(&[]);
    let mut clients = Vec::from_iter(set.followers().into_iter().map(|it| set[it].connect()));
    let mut pulls = Vec::new();
    for (client, id) in clients.iter_mut().zip(["a", "b"]) {
        join(client, id);
        pulls.push(client.start(&held_pull(0, 0)).unwrap());
    }
    let mut leaver = set[set.follower()].connect();
    join(&mut leaver, "left");
    let leave = Request::new(request::UNREGISTER).field("consumerGroup", GROUP);
    leaver.call_ok(&leave.field("clientID", "left")).unwrap();
    let mut direct = TcpStream::connect(set[set.leader()].broker).unwrap();
    let mut route = Vec::new();
    let head = ringmq::wire::frame::Head::request(Default::default(), request::ROUTE, 1);
    Request::route(TOPIC).encode(&mut route, head);
    std::io::Write::write_all(&mut direct, &route).unwrap();
    direct.read_exact(&mut [0]).unwrap();

    set.kill_leader();

    assert_eq!(direct.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
    set.wait_until_ready();
    for (client, pull) in clients.iter_mut().zip(pulls) {
        // The next leader answers it at once, unless the election took too long.
        let code = client.response_to(pull).unwrap().code();
        assert!(matches!(code, response::PULL_NOTHING_NEW | response::UNAVAILABLE), "{code}");
        wait_until("the new leader knows the group", || member_ids(client) == ["a", "b"]);
    }
    let pull = clients[0].start(&held_pull(0, 0)).unwrap();
    send_once(&mut clients[1], "after");
    assert_eq!(bodies(&clients[0].response_to(pull).unwrap()), ["after"]);
}

#[test]
fn without_a_majority_sends_are_refused_and_offset_queries_wait() {
    let mut set = start_set(&[]);
    let (leader, followers) = (set.leader(), set.followers());
    let mut client = set[followers[0]].connect();
    client.call_ok(&send("before")).unwrap();
    client.call_ok(&Request::commit_offset(GROUP, TOPIC, 0, 1)).unwrap();
    set[followers[1]].kill();
    set[leader].kill();
    set.wait_for("no member leads", |statuses| statuses.first()?.1.leader.is_none().then_some(()));

    let query = client.start(&Request::read_offset(GROUP, TOPIC, 0)).unwrap();
    client.one_way(&send("one-way")).unwrap();
    client.assert_refused(&send("refused"), response::UNAVAILABLE, "no leader");
    set[leader].start();

    assert_eq!(client.response_to(query).unwrap().success().unwrap().field("offset"), Some("1"));
    send_once(&mut client, "after");
    assert_eq!(client.read_queue(TOPIC, 0), ["before", "one-way", "after"]);
}

#[test]
fn a_paused_leader_loses_its_sends_connections_and_answers_nothing_from_old_state() {
    let mut set = start_set(&[]);
    let (leader, follower) = (set.leader(), set.follower());
    let (mut relayed, mut direct) = (set[follower].connect(), set[leader].connect());
    relayed.call_ok(&send("before")).unwrap();
    direct.call_ok(&Request::commit_offset(GROUP, TOPIC, 0, 0)).unwrap();

    set[leader].pause();
    assert!(matches!(relayed.call(&send("unknown")), Err(ClientError::Closed)));
    let mut client = set[follower].connect();
    send_once(&mut client, "after");
    client.call_ok(&Request::commit_offset(GROUP, TOPIC, 0, 2)).unwrap();
    let queries = [Request::read_offset(GROUP, TOPIC, 0), Request::max_offset(TOPIC, 0)];
    let queries = queries.map(|query| direct.start(&query).unwrap());
    set[leader].resume();

    for query in queries {
        assert_eq!(direct.response_to(query).unwrap().field("offset"), Some("2"));
    }
    assert_eq!(direct.read_queue(TOPIC, 0), ["before", "after"]);
}

#[test]
fn a_leader_that_loses_its_majority_closes_the_connections_whose_sends_it_took() {
    let mut set = start_set(&[]);
    let leader = set.leader();
    let (mut producer, mut idle) = (set[leader].connect(), set[leader].connect());
    idle.call_ok(&send("before")).unwrap();
    let followers = set.followers();
    followers.iter().for_each(|&follower| set[follower].kill());

    // On a slow machine it may have stepped down before it reads the send.
    match producer.call(&send("unknown")) {
        Ok(refusal) => assert_eq!(refusal.code(), response::UNAVAILABLE),
        Err(error) => assert!(matches!(error, ClientError::Closed), "{error}"),
    }

    set[followers[0]].start();
    send_once(&mut idle, "after");
    let stored = idle.read_queue(TOPIC, 0);
    assert!(
        stored == ["before", "after"] || stored == ["before", "unknown", "after"],
        "{stored:?}"
    );
}
