//! The groups' offsets through moves, restarts and outages.

use super::{A, B, C, Cluster, GROUP};
use ringmq::client::{ClientError, Message, Pull, Request, pull_flag};
use ringmq::wire::codes::{request, response::*};
use std::time::Duration;
use support::static_topic::{TOPIC, numbered, read_from};
use support::{Client, wait_until};

/// The first link has ten messages, and the middle one two.
fn moved_twice() -> Cluster {
    let mut cluster = Cluster::start(3);
    cluster.send(A, 0..10);
    cluster.move_queue(A, B);
    cluster.send(B, 10_000..10_002);
    cluster.move_queue(B, C);
    cluster
}

fn read_physical_offset() -> Request {
    Request::read_offset(GROUP, TOPIC, 0).field("lo", false).field("setZeroIfNotFound", false)
}

#[test]
fn offsets_follow_the_queue_and_need_no_earlier_owner_afterwards() {
    let mut cluster = Cluster::start(3);
    cluster.send(A, 0..10);
    cluster.commit(A, "finished", 10);
    // An offset that came with a pull may not be in the log yet.
    let pull = Request::pull(&Pull::new("behind", TOPIC, 0, 4)).field("commitOffset", 4);
    cluster
        .on(A)
        .call_ok(&pull.field("sysFlag", pull_flag::HAS_SUBSCRIPTION | pull_flag::COMMIT_OFFSET))
        .unwrap();
    cluster.move_queue(A, B);
    cluster.on(A).assert_refused(
        &Request::commit_offset("behind", TOPIC, 0, 9),
        NOT_LEADER,
        "moved",
    );
    cluster.send(B, 10_000..10_002);
    cluster.commit(B, "ahead", 10_001);
    assert_eq!(cluster.committed(B, "new"), None);
    cluster.kill(A);
    cluster.move_queue(B, C);
    assert_eq!(cluster.committed(C, "new"), None);
    cluster.kill(B);

    // From the log, and then from a checkpoint.
    for cores in ["--cores=1", "--cores=3"] {
        cluster.kill(C);
        cluster.start_again(C, &[cores]);
        let offsets =
            ["finished", "behind", "ahead", "new"].map(|group| cluster.committed(C, group));
        assert_eq!(offsets, [Some(10), Some(4), Some(10_001), None]);
        cluster.on(C).send_all("filler", 0, (0..300).map(|_| Message::new([0; 4000])));
    }
    cluster.on(C).call_ok(&Request::delete_group("behind")).unwrap();
    assert_eq!(cluster.committed(C, "behind"), None);
}

#[test]
fn an_offset_that_may_be_on_a_dead_owner_is_never_called_missing() {
    let mut cluster = Cluster::start(2);
    cluster.send(A, 0..10);
    cluster.commit(A, GROUP, 7);
    cluster.commit(A, "running", 3);
    cluster.fence(A, B);
    cluster.kill(A);
    cluster.open(B);
    cluster.send(B, 10_000..10_001);
    cluster.commit(B, "running", 10);

    let answer = cluster.on(B).call(&Request::read_offset(GROUP, TOPIC, 0));
    assert!(matches!(answer, Err(ClientError::Closed | ClientError::Io(_))), "{answer:?}");

    cluster.start_again(A, &[]);
    assert_eq!([GROUP, "running"].map(|group| cluster.committed(B, group)), [Some(7), Some(10)]);
    assert_eq!(read_from(&mut cluster.on(B), 0, 9), numbered([9, 10_000]));
}

#[test]
fn an_earlier_owner_hears_of_progress_and_passes_on_a_one_way_commit() {
    let mut cluster = Cluster::start(2);
    cluster.send(A, 0..10);
    cluster.move_queue(A, B);
    let physical = read_physical_offset();

    let mut stale = cluster.on(A);
    stale.one_way(&Request::commit_offset(GROUP, TOPIC, 0, 6)).unwrap();
    wait_until("the leader has the offset", || cluster.committed(B, GROUP) == Some(6));
    // Apache RocketMQ, as the next leader, would take a 0 here for the group's place.
    cluster.on(B).assert_refused(&physical, NOT_FOUND, "no offset");

    cluster.commit(B, GROUP, 10_000);
    wait_until("the old owner has no lag", || {
        stale.call(&physical).unwrap().field("offset") == Some("10")
    });
    assert_eq!(cluster.number(B, &physical), 0);
}

#[test]
fn a_group_holds_a_link_that_it_has_never_reached() {
    let cluster = moved_twice();
    support::wait_until_remembered(cluster.on(C), "b");

    cluster.commit(C, GROUP, 3);

    let release = Request::new(request::RELEASE_HOLD).field("consumerGroup", GROUP);
    let release = release.field("topic", TOPIC);
    wait_until("it has a hold there", || cluster.on(B).call(&release).unwrap().code() == SUCCESS);
    let physical = read_physical_offset();
    cluster.on(B).assert_refused(&physical, NOT_FOUND, "no offset");
    cluster.commit(C, GROUP, 10_001);
    wait_until("it has reached the link", || {
        cluster.on(B).call(&physical).unwrap().field("offset") == Some("1")
    });
}

#[test]
fn a_reset_to_the_first_link_makes_the_group_hold_the_second_again() {
    let cluster = moved_twice();
    let physical = read_physical_offset();
    let second_is_at =
        |offset| cluster.on(B).call(&physical).unwrap().field("offset") == Some(offset);
    cluster.commit(C, GROUP, 10_002);
    wait_until("the second link is finished", || second_is_at("2"));

    let reset = Request::new(request::RESET_OFFSET).field("group", GROUP).field("topic", TOPIC);
    cluster.on(C).call_ok(&reset.field("queueId", 0).field("offset", 3)).unwrap();

    // Apache RocketMQ, as the next leader, would take a 0 here for the group's place.
    wait_until("it is not reached", || cluster.on(B).call(&physical).unwrap().code() == NOT_FOUND);
    let status = cluster.on(B).call_ok(&Request::new(request::DRAIN_STATUS)).unwrap();
    let status: ringmq::wire::drain_status::DrainStatus = status.json().unwrap();
    let topic = status.topics.iter().find(|it| it.topic == TOPIC).unwrap();
    assert_eq!(topic.groups[0].ready, 2);
}

#[test]
fn a_reset_takes_a_running_consumer_back_into_an_earlier_link() {
    let mut cluster = Cluster::start(2);
    cluster.send(A, 0..10);
    cluster.move_queue(A, B);
    let mut consumer = cluster.on(B);
    consumer.heartbeat("one", GROUP, &[(TOPIC, "*")]).unwrap();
    cluster.commit(B, GROUP, 10_000);
    let reset = Request::new(request::RESET_OFFSET).field("group", GROUP).field("topic", TOPIC);
    let pull =
        |offset| Pull { hold: Duration::from_secs(60), ..Pull::new(GROUP, TOPIC, 0, offset) };

    let held = consumer.start(&Request::pull(&pull(10_000))).unwrap();
    consumer.call_ok(&reset.clone().field("queueId", 0).field("offset", 3)).unwrap();
    let answer = consumer.response_to(held).unwrap();
    assert_eq!((answer.code(), answer.field("nextBeginOffset")), (PULL_OFFSET_MOVED, Some("3")));

    let rows =
        consumer.call_ok(&reset.field("timestamp", 0)).unwrap().offset_table::<u64>().unwrap();
    assert_eq!((&*rows[0].0.broker_name, rows[0].1), ("__syslo__global__", 0));
    cluster.commit(B, GROUP, 8);
    assert_eq!(cluster.committed(B, GROUP), Some(0), "the consumer has not heard of it yet");
    let pulled = consumer.pull(&pull(8)).unwrap();
    assert_eq!((pulled.response.code(), pulled.next_offset), (PULL_OFFSET_MOVED, 0));
}

#[test]
fn a_reset_that_the_consumer_has_not_heard_moves_with_the_queue() {
    let mut cluster = Cluster::start(2);
    cluster.send(A, 0..10);
    let mut old = cluster.on(A);
    old.heartbeat("one", GROUP, &[(TOPIC, "*")]).unwrap();
    let reset = Request::new(request::RESET_OFFSET).field("group", GROUP).field("topic", TOPIC);
    old.call_ok(&reset.field("queueId", 0).field("offset", 3)).unwrap();
    cluster.move_queue(A, B);
    assert_eq!(cluster.committed(B, GROUP), Some(3));

    cluster.commit(B, GROUP, 8);
    let pull = |offset| {
        let pulled = cluster.on(B).pull(&Pull::new(GROUP, TOPIC, 0, offset)).unwrap();
        (pulled.response.code(), pulled.next_offset)
    };
    assert_eq!(pull(8), (PULL_OFFSET_MOVED, 3));
    assert_eq!(pull(3), (SUCCESS, 10_000), "the old owner does not repeat it");

    cluster.commit(B, GROUP, 7);
    let physical = Request::read_offset(GROUP, TOPIC, 0).field("lo", false);
    wait_until("the old owner hears of progress", || cluster.number(A, &physical) == 7);
}
