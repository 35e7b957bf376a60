//! A follower passes requests to the leader, and the leader's requests back.

use super::{GROUP, TOPIC, held_pull, join, member_ids, send, start_set};
use ringmq::client::{Credentials, Message, Pull, Request, Sent};
use ringmq::wire::codes::{request, response};
use ringmq::wire::offset_id;
use std::time::{Duration, Instant};
use support::guarded::{ADMIN, credentials, rule, secret_file, user_request};
use support::{Client, ENCODINGS, Set, bodies, scratch_folder, wait_until};

#[test]
fn a_follower_serves_sends_and_pulls_as_the_leader_does() {
    let set = start_set(&["--segment-size=16MiB"]);
    let follower = &set[set.follower()];
    let (mut consumer, mut producer) = (follower.connect(), follower.connect());
    let pull = consumer.start(&held_pull(0, 0)).unwrap();
    let sent = Sent::from_response(producer.call(&send("first")).unwrap()).unwrap();

    let pulled = consumer.response_to(pull).unwrap();
    let record = pulled.records().unwrap().remove(0);
    assert_eq!((record.born_host, record.store_host), (producer.local().unwrap(), follower.broker));
    assert_eq!(sent.offset_id, offset_id::text(follower.broker, record.stamp.position));

    let large = "x".repeat(3 << 20);
    for (offset, encoding) in (0..).zip(ENCODINGS) {
        let mut client = follower.connect().with_encoding(encoding);
        client.send(TOPIC, 1, &Message::new(large.clone())).unwrap();
        let pulled = client.pull(&Pull::new(GROUP, TOPIC, 1, offset)).unwrap();
        assert!(bodies(&pulled.response) == [large.as_str()]);
    }

    // More than a connection's credit, which they would hold for ever if their end were not told.
    let numbers = Vec::from_iter((0..600).map(|number| format!("{number:10000}")));
    for number in &numbers {
        producer.one_way(&Request::send("made-on-use", 0, &Message::new(number.clone()))).unwrap();
    }
    drop(producer);
    wait_until("all are stored", || consumer.max_offset("made-on-use", 0).ok() == Some(600));
    assert!(consumer.read_queue("made-on-use", 0) == numbers);

    let forged = Request::new(request::LINK_END).field("taken", 0);
    consumer.assert_refused(&forged, response::NOT_SUPPORTED, "not supported");
    let metrics = follower.get("/metrics").unwrap().1;
    let relayed = metrics.lines().find(|it| it.starts_with("ringmq_replica_relayed_total"));
    assert!(relayed.unwrap().rsplit_once(' ').unwrap().1.parse::<u64>().unwrap() > 600);
}

#[test]
fn a_consumer_is_one_member_for_as_long_as_any_of_its_connections_lasts() {
    let set = start_set(&[]);
    let (leader, followers) = (set.leader(), set.followers());
    let [mut direct, mut first, mut second] =
        [leader, followers[0], followers[1]].map(|index| set[index].connect());
    [&mut direct, &mut first, &mut second].into_iter().for_each(|client| join(client, "reader"));
    let mut tool = set[followers[0]].connect();
    assert_eq!(member_ids(&mut tool), ["reader"]);

    drop((direct, second));
    assert_eq!(first.next_request().unwrap().code(), request::REBALANCE);
    assert_eq!(member_ids(&mut tool), ["reader"]);

    let status = Request::new(request::CONSUMER_STATUS).field("consumerGroup", GROUP);
    let asked = tool.start(&status.field("clientId", "reader")).unwrap();
    let mut requests = std::iter::repeat_with(|| first.next_request().unwrap());
    let question = requests.find(|it| it.code() == request::CONSUMER_STATUS).unwrap();
    first.respond(&question, &Request::new(response::SUCCESS).body("well")).unwrap();
    assert_eq!(tool.response_to(asked).unwrap().body, b"well");

    drop(first);
    wait_until("the group is empty", || member_ids(&mut tool).is_empty());
}

#[test]
fn the_leader_checks_the_rights_of_a_relayed_client() {
    let folder = scratch_folder();
    let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    let set = Set::start(3, &["--access-control=true", &secret]);
    let follower = &set[set.follower()];
    let connect = |user| follower.connect().with_credentials(Some(credentials(user)));
    let mut admin = connect(ADMIN);
    admin.create_topic(TOPIC, 1).unwrap();
    let user = serde_json::json!({ "password": credentials("app").secret });
    admin.call_ok(&user_request(request::CREATE_USER, "app", user)).unwrap();

    let mut app = connect("app");
    app.route(TOPIC).unwrap();
    app.assert_refused(&send("early"), response::NO_PERMISSION, TOPIC);
    let may_send = rule(&format!("Topic:{TOPIC}"), "Pub", "Allow");
    admin.call_ok(&support::guarded::put_rules("app", "Custom", &[may_send])).unwrap();
    app.call_ok(&send("allowed")).unwrap();
    for request in [send("unsigned"), Request::route(TOPIC)] {
        assert_eq!(follower.connect().call(&request).unwrap().code(), response::NO_PERMISSION);
    }
    assert_eq!(admin.read_queue(TOPIC, 0), ["allowed"]);
}

#[test]
fn a_follower_slows_down_guesses_in_the_routes_that_it_answers_itself() {
    let folder = scratch_folder();
    let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    let set = Set::start(3, &["--access-control=true", &secret]);
    let wrong = Credentials { secret: "not the secret".into(), ..credentials(ADMIN) };
    let mut guesser = set[set.follower()].connect().with_credentials(Some(wrong));
    let start = Instant::now();

    for _ in 0..17 {
        assert_eq!(guesser.call(&Request::route(TOPIC)).unwrap().code(), response::NO_PERMISSION);
    }

    // Ten are free, and the pause doubles from 10 ms to 500 ms.
    assert!(start.elapsed() >= Duration::from_millis(1100));
}
