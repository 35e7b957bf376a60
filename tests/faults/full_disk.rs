//! Small file systems, filled up.

pub mod small_disk;

use crate::requests::{ack, pop};
use ringmq::client::{Connection, Message, Request};
use ringmq::wire::codes::response;
use rustix::process::Signal;
use small_disk::{SmallDisk, run};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use support::{Client, Server, wait_until};
use tempfile::TempDir;

fn body(offset: usize) -> String {
    format!("{offset:8000}")
}

fn send(offset: usize) -> Request {
    Request::send("orders", 0, &Message::new(body(offset)))
}

/// Returns how many messages the queue then has.
fn fill(client: &mut Connection, from: usize) -> usize {
    let count = (from..5000).find(|&offset| client.call_ok(&send(offset)).is_err()).unwrap();
    for cause in ["disk is full", "--retention-disk"] {
        client.assert_refused(&send(count), response::UNAVAILABLE, cause);
    }
    count
}

fn readiness(server: &Server) -> String {
    let mut stream = TcpStream::connect(server.http).unwrap();
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

fn assert_holds(client: &mut Connection, count: usize) {
    assert!(client.read_queue("orders", 0).into_iter().eq((0..count).map(body)));
}

#[test]
fn sends_are_refused_while_the_rest_goes_on_and_resume_by_themselves() {
    let Some((disk, folder)) = SmallDisk::ext4() else { return };
    refuses_sends_and_goes_on(disk, folder);
}

#[test]
fn a_full_btrfs_disk_refuses_sends_and_goes_on_too() {
    let Some((disk, folder)) = SmallDisk::btrfs() else { return };
    refuses_sends_and_goes_on(disk, folder);
}

fn refuses_sends_and_goes_on(disk: SmallDisk, folder: TempDir) {
    let ballast = disk.take("ballast", 2 << 20);
    let mut server = Server::start_in(folder, &[]);
    let mut client = server.connect();
    let count = fill(&mut client, 0);
    assert!(count > 200, "{count}");
    let last_bytes = disk.take("last-bytes", u64::MAX);

    assert_holds(&mut client, count);
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 9)).unwrap();
    let popped = client.call_ok(&pop("workers", "orders", 1)).unwrap();
    client.call_ok(&ack("workers", "orders", popped.parse("popTime").unwrap(), 0)).unwrap();
    client.create_topic("payments", 1).unwrap();

    server.end(Signal::KILL);
    server.start_again(&[]);
    client = server.connect();
    assert_holds(&mut client, count);
    assert_eq!(client.number(&Request::read_offset("billing", "orders", 0), "offset"), 9);
    assert_eq!(client.number(&Request::read_offset("workers", "orders", 0), "offset"), 1);
    client.route("payments").unwrap();

    // Past the reserve, a change is refused and does not hang.
    let large = |number| {
        Request::create_topic("payments", 1)
            .field("attributes", format!("+dedup.window={:01980}s", number + 1))
    };
    let refused = (0..1000).find(|&number| client.call_ok(&large(number)).is_err()).unwrap();
    client.assert_refused(&large(refused), response::UNAVAILABLE, "disk is full");
    assert_eq!(readiness(&server), "HTTP/1.0 200 OK");
    assert_holds(&mut client, count);

    [ballast, last_bytes].iter().for_each(|path| disk.give_back(path));
    wait_until("sends are accepted", || client.call_ok(&send(count)).is_ok());
    client.call_ok(&large(refused)).unwrap();
    assert_holds(&mut client, count + 1);
    assert!(!server.log().contains("deleted"));
    server.stop();
    drop(disk);
}

#[test]
fn the_setting_that_the_refusal_names_deletes_instead() {
    let Some((disk, folder)) = SmallDisk::ext4() else { return };
    let mut server = Server::start_in(folder, &[]);
    let count = fill(&mut server.connect(), 0);
    server.stop();

    server.start_again(&["--retention-disk=70%"]);

    let mut client = server.connect();
    for offset in count..2 * count {
        wait_until("the send is accepted", || client.call_ok(&send(offset)).is_ok());
    }
    assert_eq!(client.max_offset("orders", 0).unwrap(), 2 * count as u64);
    assert!(client.min_offset("orders", 0).unwrap() > count as u64);
    server.stop();
    assert!(server.log().contains("--retention-disk deleted"));
    drop(disk);
}

#[test]
fn a_write_that_a_snapshot_leaves_no_room_for_waits_while_the_rest_is_refused() {
    let Some((disk, folder)) = SmallDisk::btrfs() else { return };
    let mut server = Server::start_in(folder, &[]);
    let mut client = server.connect();
    client.call_ok(&send(0)).unwrap();
    // The first pull creates the group, which takes a write.
    assert_holds(&mut client, 1);
    let data = server.data_dir();
    run(Command::new("btrfs").args(["subvolume", "snapshot", "-r"]).arg(&data).arg(data.join("a")));
    let last_bytes = disk.take("last-bytes", u64::MAX);

    let mut sender = server.connect();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(move || sender.call_ok(&send(1)).map(drop));
        wait_until("the write waits", || server.log().contains("reserve is used up"));
        // The log line comes a moment before the shards know.
        wait_until("the broker is ready", || readiness(&server) == "HTTP/1.0 200 OK");
        assert_holds(&mut client, 1);
        client.assert_refused(&send(0), response::UNAVAILABLE, "disk is full");

        disk.give_back(&last_bytes);

        waiting.join().unwrap().unwrap();
        wait_until("sends are accepted", || client.call_ok(&send(2)).is_ok());
        assert_holds(&mut client, 3);
    });
    server.stop();
    drop(disk);
}
