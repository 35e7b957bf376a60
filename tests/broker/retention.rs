//! Retention deletes old segments, minimum offsets follow, and no request fails meanwhile.

use ringmq::client::{Message, Pull};
use ringmq::wire::codes::response;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::thread;
use support::{Client, Server, bodies, wait_until};

const MESSAGES: u64 = 800;

fn body(offset: u64) -> String {
    format!("{offset:4000}")
}

/// Sends a dozen segments, while a consumer keeps reading the very messages that are to go next.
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

#[test]
fn by_size() {
    let server = run_until("--retention-size=1MiB", 250);
    wait_until("the files are gone", || server.segments().len() <= 5);
    assert!(server.connect().min_offset("orders", 0).unwrap() < MESSAGES - 150);
}

#[test]
fn by_share_of_the_disk() {
    let server = run_until("--retention-disk=0.000001%", 62);
    wait_until("the files are gone", || server.segments().len() <= 2);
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
    let server = Server::start(&["--retention=1s"]);
    let path = server.segments().into_iter().min().unwrap();
    let first = File::open(&path).unwrap();

    server.connect().create_topic("orders", 1).unwrap();

    wait_until("the segment is gone", || !path.exists());
    assert_eq!(first.metadata().unwrap().nlink(), 1);
}
