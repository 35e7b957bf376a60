//! Retention deletes finished messages, keeps the others, and stays within its limits. Minimum
//! offsets follow, and no request fails meanwhile.

use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::model::names::dead_letter_topic;
use ringmq::wire::codes::{request, response};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::thread;
use support::{Client, Server, bodies, by_key, position_of, wait_until};

const MESSAGES: u64 = 1600;

fn body(offset: u64) -> String {
    format!("{offset:4000}")
}

/// Sends two dozen segments, while a consumer keeps reading the very messages that are to go next.
fn run_until(flag: &str, most_kept: u64) -> Server {
    let server = Server::start(&[flag]);
    let (mut producer, mut consumer) = (server.connect(), server.connect());
    producer.create_topic("orders", 1).unwrap();
    let producing = thread::spawn(move || {
        producer.send_all("orders", 0, (0..MESSAGES).map(|offset| Message::new(body(offset))));
    });
    let mut min = 0;
    wait_until("the minimum offset has followed", || {
        let pulled = consumer.pull(&Pull::new("readers", "orders", 0, min)).unwrap();
        let found = bodies(&pulled.response);
        assert!(found.iter().zip(min..).all(|(found, offset)| *found == body(offset)));
        assert!(pulled.min_offset >= min);
        min = pulled.min_offset;
        pulled.max_offset == MESSAGES && MESSAGES - min <= most_kept
    });
    producing.join().unwrap();

    let behind = consumer.pull(&Pull::new("readers", "orders", 0, 0)).unwrap();
    assert_eq!(behind.response.code(), response::PULL_OFFSET_MOVED);
    assert!(behind.next_offset >= min && behind.next_offset == behind.min_offset);
    server
}

fn numbered(count: u64) -> impl Iterator<Item = Message> {
    (0..count).map(|offset| Message::new(body(offset)))
}

fn wait_for_min_offset(client: &mut Connection, topic: &str, least: u64) {
    wait_until("retention has deleted", || client.min_offset(topic, 0).unwrap() >= least);
}

fn set_attributes(client: &mut Connection, topic: &str, attributes: &str) {
    client.call_ok(&Request::create_topic(topic, 1).field("attributes", attributes)).unwrap();
}

/// The blocks that the data folder has at one moment, or fewer. A single walk could count both a
/// file that is deleted and one that then takes its room.
fn allocated_bytes(server: &Server) -> u64 {
    let [first, second] = [(); 2].map(|()| {
        let files = server.paths().into_iter().filter_map(|path| path.metadata().ok());
        BTreeMap::from_iter(files.map(|it| ((it.ino(), it.created().ok()), it.blocks() * 512)))
    });
    first.iter().filter_map(|(file, bytes)| Some(bytes.min(second.get(file)?))).sum()
}

#[test]
fn by_size() {
    let server = run_until("--retention-size=4MiB", 1000);
    assert!(server.connect().min_offset("orders", 0).unwrap() < MESSAGES - 400);
}

#[test]
fn by_share_of_the_disk() {
    let server = run_until("--retention-disk-finished=0.000001%", 62);
    wait_until("the files are gone", || server.segments().len() <= 3);
}

#[test]
fn a_share_of_the_disk_that_no_deletion_can_keep_refuses_sends_and_spares_the_backlog() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    client.create_topic("orders", 1).unwrap();
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 0)).unwrap();
    client.send_all("orders", 0, numbered(200));
    server.stop();

    server.start_again(&["--retention-disk=0.000001%"]);

    client = server.connect();
    wait_until("the broker says why", || server.log().contains("cannot keep the store within"));
    wait_until("sends are refused", || client.send("clicks", 0, &Message::new("1")).is_err());
    assert!(client.read_queue("orders", 0).into_iter().eq((0..200).map(body)));
}

#[test]
fn by_age_down_to_an_empty_queue_that_keeps_its_offsets() {
    let mut server = run_until("--retention=300ms", 0);
    server.stop();
    server.start_again(&[]);
    let mut client = server.connect();
    assert_eq!(client.min_offset("orders", 0).unwrap(), MESSAGES);
    assert_eq!(client.send("orders", 0, &Message::new("next")).unwrap().offset, MESSAGES);
}

#[test]
fn the_file_of_a_deleted_segment_is_kept_for_a_later_one() {
    // A segment that is sealed before it is full gives back its unused end, and is not kept.
    let mut server = Server::start(&[]);
    server.connect().send_all("orders", 0, numbered(70));
    server.stop();
    let path = server.segments().into_iter().min().unwrap();
    let first = File::open(&path).unwrap();

    server.start_again(&["--retention=1s"]);

    wait_until("the segment is gone", || !path.exists());
    assert_eq!(first.metadata().unwrap().nlink(), 1);
}

fn pop(client: &mut Connection) -> Vec<String> {
    let pop = Request::new(request::POP).field("consumerGroup", "workers").field("topic", "jobs");
    let pop = pop.field("queueId", 0).field("maxMsgNums", 1).field("invisibleTime", 1000);
    bodies(&client.call(&pop).unwrap())
}

/// Leaves a backlog, a dead letter and a popped message that is never acknowledged, and then
/// messages that nobody reads. Returns when those have aged out, and the rest is compacted.
fn leave_unfinished_work(flags: &[&str]) -> Server {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    let sent = ["paid", "unpaid"]
        .map(|body| client.send("orders", 0, &Message::new(body).property("KEYS", body)).unwrap());
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 1)).unwrap();
    let back = Request::new(request::SEND_BACK).field("group", "billing").field("delayLevel", -1);
    client.call_ok(&back.field("offset", position_of(&sent[0].offset_id))).unwrap();
    client.send("jobs", 0, &Message::new("failed")).unwrap();
    assert_eq!(pop(&mut client), ["failed"]);
    client.send_all("clicks", 0, numbered(200));
    server.stop();

    server.start_again(flags);
    wait_for_min_offset(&mut server.connect(), "clicks", 200);
    let first = server.data_dir().join(format!("log/{:020}.log", 0));
    wait_until("the first segment is gone", || !first.exists());
    server
}

#[test]
fn unfinished_work_outlives_the_retention_until_it_is_finished() {
    let mut server = leave_unfinished_work(&["--retention=300ms"]);
    wait_until("the operator is told", || server.log().contains("group \"billing\" holds"));
    server.stop();
    server.start_again(&["--retention=300ms"]);

    let (mut client, dead_letters) = (server.connect(), dead_letter_topic("billing"));
    let backlog = client.pull(&Pull::new("billing", "orders", 0, 1)).unwrap();
    assert_eq!((backlog.min_offset, bodies(&backlog.response)), (1, vec!["unpaid".into()]));
    assert_eq!(bodies(&client.call_ok(&by_key("orders", "unpaid")).unwrap()), ["unpaid"]);
    assert_eq!(client.read_queue(&dead_letters, 0), ["paid"]);
    wait_until("the failed message comes again", || pop(&mut client) == ["failed"]);

    client.call_ok(&Request::commit_offset("billing", "orders", 0, 2)).unwrap();
    client.call_ok(&Request::commit_offset("inspectors", &dead_letters, 0, 1)).unwrap();
    client.call_ok(&Request::delete_group("workers")).unwrap();
    for (topic, end) in [("orders", 2), (&dead_letters, 1), ("jobs", 1)] {
        wait_for_min_offset(&mut client, topic, end);
    }
}

#[test]
fn an_age_for_unconsumed_messages_deletes_unfinished_work_and_says_so() {
    let server = leave_unfinished_work(&["--retention=300ms", "--retention-unconsumed=300ms"]);

    for (topic, end) in [("orders", 2), (&dead_letter_topic("billing"), 1), ("jobs", 1)] {
        wait_for_min_offset(&mut server.connect(), topic, end);
        let loss = format!("--retention-unconsumed deleted 1 messages of topic {topic:?}");
        assert!(server.log().contains(&loss), "{loss}");
    }
}

#[test]
fn a_topic_may_keep_its_messages_longer_than_the_broker_and_change_that_while_it_runs() {
    let server = Server::start(&["--retention=300ms"]);
    let mut client = server.connect();
    let topics = [("audit", "+retention.time=30d"), ("ledger", "+reserve.time=720")];
    for (topic, attributes) in topics {
        set_attributes(&mut client, topic, attributes);
        client.send(topic, 0, &Message::new("kept")).unwrap();
    }

    client.send_all("clicks", 0, numbered(200));

    wait_for_min_offset(&mut client, "clicks", 200);
    topics.iter().for_each(|(topic, _)| assert_eq!(client.read_queue(topic, 0), ["kept"]));
    set_attributes(&mut client, "audit", "+retention.time=1s");
    wait_for_min_offset(&mut client, "audit", 1);
    assert_eq!(client.read_queue("ledger", 0), ["kept"]);
}

#[test]
fn a_topic_may_keep_less_than_the_broker_by_time_or_by_size() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.send("orders", 0, &Message::new("kept")).unwrap();
    set_attributes(&mut client, "clicks", "+retention.time=1s");
    set_attributes(&mut client, "traces", "+retention.size=400KiB");

    client.send_all("traces", 0, numbered(400));
    client.send_all("clicks", 0, numbered(10));

    wait_for_min_offset(&mut client, "clicks", 10);
    wait_for_min_offset(&mut client, "traces", 300);
    assert!(client.min_offset("traces", 0).unwrap() < 310);
    assert_eq!(client.read_queue("orders", 0), ["kept"]);
}

/// Sends four times the limit as fast as the broker takes it, and watches the data folder.
fn flood(server: &Server, limit: u64) {
    let producers = [(); 2].map(|()| {
        let mut client = server.connect();
        thread::spawn(move || client.send_all("clicks", 0, numbered(limit / 2000)))
    });
    let mut most = 0;
    while !producers.iter().all(|producer| producer.is_finished()) {
        most = most.max(allocated_bytes(server));
        thread::sleep(std::time::Duration::from_millis(2));
    }
    producers.into_iter().for_each(|producer| producer.join().unwrap());
    assert!((limit / 2..=limit).contains(&most), "the folder took up to {most} of {limit} bytes");
}

#[test]
fn the_data_folder_stays_within_the_size_under_full_speed_sends() {
    for (flag, limit) in [("--retention-size=4MiB", 4 << 20), ("--retention-size=16MiB", 16 << 20)]
    {
        let server = Server::start(&[flag, "--segment-size=8MiB", "--ack=written"]);
        server.connect().create_topic("clicks", 1).unwrap();
        flood(&server, limit);
    }
}

#[test]
fn a_noisy_topic_under_a_size_limit_costs_no_other_topic_its_messages() {
    for is_read in [false, true] {
        let server = Server::start(&["--retention-size=4MiB"]);
        let mut client = server.connect();
        set_attributes(&mut client, "audit", "+retention.time=30d");
        ["payments", "clicks"].iter().for_each(|topic| client.create_topic(topic, 1).unwrap());
        client.call_ok(&Request::commit_offset("billing", "payments", 0, 0)).unwrap();
        if is_read {
            client.call_ok(&Request::commit_offset("analytics", "clicks", 0, 0)).unwrap();
        }
        for topic in ["audit", "payments"] {
            client.send(topic, 0, &Message::new("kept")).unwrap();
        }

        flood(&server, 4 << 20);

        for topic in ["audit", "payments"] {
            assert_eq!(client.read_queue(topic, 0), ["kept"]);
        }
        let loss = "of topic \"clicks\" that group \"analytics\" had not finished";
        assert_eq!(server.log().contains(loss), is_read);
    }
}
