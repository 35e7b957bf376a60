//! A leader that has lost its majority may not know it yet.

use crate::requests::lock;
use ringmq::client::{ClientError, Connection, Incoming, Message, Pull, Request, Sent};
use ringmq::wire::codes::{request, response};
use serde_json::{Value, json};
use std::time::Duration;
use support::{Client, Member, Set};

fn claim(code: i32) -> Request {
    let queue = json!({ "topic": "orders", "brokerName": "broker-a", "queueId": 0 });
    let claim = json!({ "consumerGroup": "billing", "clientId": "holder", "mqSet": [queue] });
    Request::new(code).json(&claim)
}

/// One message, an offset of 1, and a lock.
fn fill(leader: &Member) {
    let mut client = leader.connect();
    client.create_topic("orders", 1).unwrap();
    client.send("orders", 0, &Message::new("old")).unwrap();
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 1)).unwrap();
    assert!(lock(&mut client, "billing", "holder", "orders"));
}

/// Requests whose answers depend on the newest state.
fn questions() -> [Request; 5] {
    [
        Request::read_offset("billing", "orders", 0),
        Request::max_offset("orders", 0),
        Request::pull(&Pull::new("readers", "orders", 0, 4)),
        claim(request::LOCK_QUEUES),
        Request::send("orders", 0, &Message::new("in doubt")),
    ]
}

/// One for each question, so that none waits for another. The leader has accepted them all.
fn connections(leader: &Member) -> [Connection; 5] {
    [(); 5].map(|()| {
        let mut client = leader.connect();
        client.max_offset("orders", 0).unwrap();
        client
    })
}

fn start_all(clients: &mut [Connection; 5]) {
    for (client, question) in clients.iter_mut().zip(questions()) {
        client.start(&question).unwrap();
    }
}

/// `None` if the member declines to answer.
fn answer(client: &mut Connection) -> Option<Incoming> {
    match client.next_response() {
        Ok(answer) => (answer.code() != response::UNAVAILABLE).then_some(answer),
        Err(ClientError::Closed | ClientError::TimedOut(_)) => None,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn a_leader_that_wakes_from_a_pause_answers_nothing_from_its_old_state() {
    let mut set = Set::start(3, &[]);
    let old = set.leader();
    fill(&set[old]);
    let mut clients = connections(&set[old]);
    set[old].pause();
    let mut client = set[set.leader()].connect();
    client.send_all("orders", 0, (0..4).map(|_| Message::new("new")));
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 5)).unwrap();
    client.call_ok(&claim(request::UNLOCK_QUEUES)).unwrap();
    assert!(lock(&mut client, "billing", "rival", "orders"));

    start_all(&mut clients);
    set[old].resume();

    let [offset, end, pulled, renewal, sent] = clients.each_mut().map(answer);
    if let Some(offset) = offset {
        assert_eq!(offset.field("offset"), Some("5"), "{offset:?}");
    }
    if let Some(end) = end {
        assert!(end.parse::<u64>("offset").unwrap() >= 5, "{end:?}");
    }
    if let Some(pulled) = pulled {
        assert_eq!(pulled.code(), response::SUCCESS, "{pulled:?}");
    }
    if let Some(renewal) = renewal {
        assert_eq!(renewal.json::<Value>().unwrap()["lockOKMQSet"], json!([]));
    }
    set.wait_until_all_vote();
    let stored = set[set.leader()].connect().read_queue("orders", 0);
    assert_eq!(stored[..5], ["old", "new", "new", "new", "new"]);
    if let Some(sent) = sent {
        assert_eq!(Sent::from_response(sent).unwrap().offset, 5);
        assert_eq!(stored[5..], ["in doubt"]);
    }
}

#[test]
fn a_leader_that_hears_from_no_follower_answers_nothing_that_another_could_have_changed() {
    let mut set = Set::start(3, &[]);
    let (leader, followers) = (set.leader(), set.followers());
    fill(&set[leader]);
    let mut clients = connections(&set[leader]);

    followers.iter().for_each(|&index| set[index].pause());
    start_all(&mut clients);
    let page = set[leader].get("/api/topics");

    assert!(page.as_ref().is_none_or(|page| page.0 == 503), "{page:?}");
    set.wait_for("the leader has stepped down", |it| it.first()?.1.leader.is_none().then_some(()));
    for (client, question) in clients.iter_mut().zip(questions()) {
        client.set_timeout(Duration::from_millis(200));
        let answer = answer(client);
        assert!(answer.is_none(), "request {} got {answer:?}", question.code);
    }
    assert!(!set[leader].is_ready());
    followers.iter().for_each(|&index| set[index].resume());
    set.wait_until_all_vote();
    assert_eq!(set[set.leader()].connect().read_queue("orders", 0)[0], "old");
}
