//! Reading, searching and locking a queue that has moved.

use super::{A, B, C, Cluster, GROUP};
use ringmq::client::{Message, Pull, Request};
use ringmq::wire::codes::{request, response::*};
use serde_json::{Value, json};
use support::static_topic::{
    TOPIC, UNDECIDED, mapping, mapping_on, numbered, read_from, read_with,
};
use support::{Client, position_of, wait_until};

/// Offsets 0 to 39 are on a, none on b, 20,000 to 20,004 on c, and 30,000 to 30,002 on a again.
fn there_and_back() -> (Cluster, Vec<u64>) {
    let mut cluster = Cluster::start(3);
    cluster.send(A, 0..40);
    cluster.move_queue(A, B);
    cluster.move_queue(B, C);
    cluster.send(C, 20_000..20_005);
    cluster.move_queue(C, A);
    cluster.send(A, 30_000..30_003);
    (cluster, (0..40).chain(20_000..20_005).chain(30_000..30_003).collect())
}

#[test]
fn the_leader_reads_every_link_in_order_with_the_consumers_filter() {
    let (cluster, offsets) = there_and_back();
    let leader = &mut cluster.on(A);
    for from in [0, 39, 40, 9_999, 10_000, 20_004, 20_005, 30_003] {
        let expected = offsets.iter().copied().filter(|&offset| offset >= from);
        assert_eq!(read_from(leader, 0, from), numbered(expected), "from {from}");
    }
    let odd =
        read_with(leader, 0, 0, |pull| pull.field("subscription", "odd").field("maxMsgNums", 3));
    assert_eq!(odd, numbered(offsets.iter().copied().filter(|offset| offset % 2 == 1)));
    let sql = |pull: Request| {
        pull.field("expressionType", "SQL92").field("subscription", "n = 7 OR n > 30001")
    };
    assert_eq!(read_with(leader, 0, 0, sql), numbered([7, 30_002]));

    let beyond = leader.pull(&Pull::new(GROUP, TOPIC, 0, 40_000)).unwrap();
    assert_eq!((beyond.response.code(), beyond.next_offset), (PULL_OFFSET_MOVED, 30_000));
    let led = |name: &str| {
        cluster.name_server.route(TOPIC).unwrap().topic_queue_mapping_by_broker[name]
            .curr_id_map
            .clone()
    };
    assert_eq!(["a", "b", "c"].map(led), [[(0, 1)].into(), [].into(), [].into()]);
}

#[test]
fn offsets_by_time_span_the_links() {
    let (cluster, offsets) = there_and_back();
    let time_of = |offset| {
        let pulled = cluster.on(A).pull(&Pull::new(GROUP, TOPIC, 0, offset)).unwrap();
        pulled.response.records().unwrap()[0].stamp.store_time
    };
    let stored: Vec<_> = offsets.iter().map(|&offset| (time_of(offset), offset as i64)).collect();
    let about = |code| Request { code, ..Request::min_offset(TOPIC, 0) };
    assert_eq!([31, 30].map(|code| cluster.number(A, &about(code))), [0, 30_003]);
    assert_eq!(cluster.on(A).number(&about(request::OLDEST_TIME), "timestamp"), stored[0].0);
    for time in stored[37..].iter().chain(&stored[..1]).flat_map(|it| it.0 - 1..=it.0 + 1) {
        let lower = about(request::OFFSET_BY_TIME).field("timestamp", time);
        let first_after = stored.iter().find(|it| it.0 >= time).map_or(30_003, |it| it.1);
        assert_eq!(cluster.number(A, &lower), first_after);
        let last_before = stored.iter().rfind(|it| it.0 <= time).map_or(0, |it| it.1);
        assert_eq!(cluster.number(A, &lower.field("boundaryType", "UPPER")), last_before);
    }
}

#[test]
fn in_the_order_of_rocketmqs_tools_the_new_broker_waits_for_the_fence() {
    let mut cluster = Cluster::start(2);
    let send = Request::send(TOPIC, 0, &Message::new("early"));
    cluster.chain.push(("b", 0, UNDECIDED));
    cluster.tell(B);
    cluster.on(B).assert_refused(&send, NOT_LEADER, "not finished");
    assert!(
        cluster.name_server.route(TOPIC).unwrap().topic_queue_mapping_by_broker["b"]
            .curr_id_map
            .is_empty()
    );
    cluster.send(A, 0..2);

    // All three steps have one epoch.
    cluster.epoch -= 1;
    cluster.tell(A);
    cluster.epoch -= 1;
    cluster.open(B);
    cluster.send(B, 10_000..10_001);
    assert_eq!(read_from(&mut cluster.on(B), 0, 0), numbered([0, 1, 10_000]));
}

#[test]
fn an_earlier_owner_that_is_down_holds_up_only_its_own_messages() {
    let mut cluster = Cluster::start(2);
    cluster.send(A, 0..5);
    cluster.move_queue(A, B);
    cluster.send(B, 10_000..10_002);
    assert_eq!(cluster.committed(B, GROUP), None);
    cluster.kill(A);

    let pull = Request::pull(&Pull::new(GROUP, TOPIC, 0, 4));
    cluster.on(B).assert_refused(&pull, ERROR, "offsets from 0 on are on a");
    assert_eq!(read_from(&mut cluster.on(B), 0, 5), numbered(10_000..10_002));
    assert_eq!(cluster.number(B, &Request::read_offset(GROUP, TOPIC, 0)), 0);

    cluster.start_again(A, &[]);
    assert_eq!(read_from(&mut cluster.on(B), 0, 4), numbered([4, 10_000, 10_001]));
}

#[test]
fn a_link_that_retention_has_emptied_is_passed_over_and_dropped() {
    let mut cluster = Cluster::start(2);
    cluster.send(A, 0..5);
    cluster.fence(A, B);
    // A link is kept while the locks of its broker count, so this move is dated long ago.
    let open = mapping("b", 9, &[&[("a", 0, 0), ("b", 0, 10_000)]]);
    let dated = str::from_utf8(&open.body).unwrap().replace(r#"OfStart":-1"#, r#"OfStart":1"#);
    cluster.on(B).call_ok(&open.body(dated)).unwrap();
    cluster.send(B, 10_000..10_001);
    cluster.commit(B, GROUP, 2);
    cluster.kill(A);
    cluster.start_again(A, &["--retention=1s", "--retention-unconsumed=1s"]);
    wait_until("the link is empty", || cluster.number(B, &Request::min_offset(TOPIC, 0)) == 10_000);

    let pulled = cluster.on(B).pull(&Pull::new(GROUP, TOPIC, 0, 2)).unwrap();
    assert_eq!((pulled.response.code(), pulled.next_offset), (PULL_OFFSET_MOVED, 10_000));
    // A broker looks for such links in its first round, and then once a minute.
    cluster.kill(B);
    cluster.start_again(B, &[]);
    let links = || mapping_on(&mut cluster.on(B))["hostedQueues"]["0"].clone();
    wait_until("the link is dropped", || links()[0]["bname"] == "b");
    assert_eq!(cluster.committed(B, GROUP), Some(10_000));
}

#[test]
fn a_lock_from_before_the_move_keeps_other_consumers_out() {
    let mut cluster = Cluster::start(3);
    let claim = |cluster: &Cluster, broker, code, client: &str| {
        let queue = json!({ "topic": TOPIC, "brokerName": "__syslo__global__", "queueId": 0 });
        let body = json!({ "consumerGroup": GROUP, "clientId": client, "mqSet": [queue] });
        let answer = cluster.on(broker).call_ok(&Request::new(code).json(&body)).unwrap();
        answer.member::<Vec<Value>>("lockOKMQSet").is_ok_and(|held| held == [queue])
    };
    let locks =
        |cluster: &Cluster, broker, client| claim(cluster, broker, request::LOCK_QUEUES, client);
    assert!(locks(&cluster, A, "one"));
    cluster.move_queue(A, B);
    cluster.move_queue(B, C);

    assert!(!locks(&cluster, A, "one"), "a fenced owner renews nothing");
    assert!(!locks(&cluster, C, "two"));
    assert!(locks(&cluster, C, "one"));
    claim(&cluster, C, request::UNLOCK_QUEUES, "one");
    assert!(locks(&cluster, C, "two"));
}

#[test]
fn a_position_from_another_broker_retries_no_other_message() {
    let mut cluster = Cluster::start(2);
    cluster.move_queue(A, B);
    let mut leader = cluster.on(B);
    let sent = leader.send(TOPIC, 0, &Message::new("x").property("UNIQ_KEY", "OURS")).unwrap();
    let send_back = Request::new(request::SEND_BACK)
        .field("group", GROUP)
        .field("offset", position_of(&sent.offset_id))
        .field("delayLevel", -1)
        .field("originTopic", TOPIC);

    leader.assert_refused(
        &send_back.clone().field("originMsgId", "THEIRS"),
        ERROR,
        "another broker",
    );
    leader.call_ok(&send_back.field("originMsgId", "OURS")).unwrap();
    assert_eq!(leader.read_queue("%DLQ%billing", 0), ["x"]);
}

#[test]
fn a_length_that_a_forced_mapping_has_wiped_is_fetched_again() {
    let mut cluster = Cluster::start(2);
    cluster.send(A, 0..3);
    cluster.move_queue(A, B);
    cluster.send(B, 10_000..10_001);
    assert_eq!(read_from(&mut cluster.on(B), 0, 2), numbered([2, 10_000]));

    cluster.on(B).call_ok(&mapping("b", 9, &[&cluster.chain]).field("force", true)).unwrap();

    assert_eq!(read_from(&mut cluster.on(B), 0, 2), numbered([2, 10_000]));
}

#[test]
fn a_search_by_time_goes_on_behind_links_that_retention_has_trimmed() {
    let mut cluster = Cluster::start(3);
    cluster.send(A, 0..5);
    for (from, to, first) in [(A, B, 10_000), (B, C, 20_000)] {
        cluster.move_queue(from, to);
        cluster.kill(to);
        cluster.start_again(to, &["--retention-size=4MiB"]);
        cluster.send(to, first..first + 2);
        let mut leader = cluster.on(to);
        for _ in 0..80 {
            leader.send("filler", 0, &Message::new(vec![0; 64 << 10])).unwrap();
        }
        let oldest = Request::min_offset(TOPIC, 0).field("lo", false);
        wait_until("the link is trimmed", || leader.number(&oldest, "offset") == 2);

        let search = Request { code: request::OFFSET_BY_TIME, ..Request::min_offset(TOPIC, 0) };
        assert_eq!(cluster.number(to, &search.clone().field("timestamp", 0)), 0);
        let last = search.field("timestamp", i64::MAX).field("boundaryType", "UPPER");
        assert_eq!(cluster.number(to, &last), 4);
    }
}
