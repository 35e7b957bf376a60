//! Small file systems, filled up.

use crate::requests::{ack, pop};
use ringmq::client::{Connection, Message, Request};
use ringmq::wire::codes::response;
use rustix::process::Signal;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;
use support::simulation::{self, World};
use support::small_disk::{SmallDisk, run};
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
    server.connect().call_ok(&Request::commit_offset("billing", "orders", 0, 0)).unwrap();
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

fn timer(number: usize, seconds: u32) -> Request {
    Request::send("reminders", 0, &Message::new(body(number)).property("TIMER_DELAY_SEC", seconds))
}

/// Returns how many it has taken.
fn fill_with_timers(client: &mut Connection) -> usize {
    let refusal = |number| client.call_ok(&timer(number, 10)).err().map(|error| (number, error));
    let (count, error) = (0..5000).find_map(refusal).unwrap();
    assert!(count > 200 && error.to_string().contains("room"), "{count}: {error}");
    count
}

fn wait_for_timers_and_room(client: &mut Connection, timers: usize) {
    wait_until("all have fired", || client.max_offset("reminders", 0).unwrap() == timers as u64);
    wait_until("sends are accepted", || client.call_ok(&send(0)).is_ok());
    wait_until("timers are accepted", || client.call_ok(&timer(0, 3600)).is_ok());
}

#[test]
fn a_disk_that_fills_with_timers_fires_them_all_and_takes_sends_again() {
    let Some((disk, folder)) = SmallDisk::ext4() else { return };
    let mut server = Server::start_in(folder, &[]);
    let mut client = server.connect();
    let timers = fill_with_timers(&mut client);
    // Plain sends take all that is not set aside for the timers, and then age out.
    let clicks = Request::send("clicks", 0, &Message::new(body(0)));
    assert!((1..5000).contains(&(0..5000).take_while(|_| client.call_ok(&clicks).is_ok()).count()));

    wait_until("all have fired", || client.max_offset("reminders", 0).unwrap() == timers as u64);
    let short = Request::create_topic("clicks", 1).field("attributes", "+retention.time=1s");
    client.call_ok(&short).unwrap();

    wait_for_timers_and_room(&mut client, timers);
    assert!(client.read_queue("reminders", 0).into_iter().eq((0..timers).map(body)));
    server.stop();
    drop(disk);
}

#[test]
fn timers_under_a_share_of_the_disk_are_refused_and_never_deleted() {
    let Some((disk, folder)) = SmallDisk::ext4() else { return };
    let mut server = Server::start_in(folder, &["--retention-disk=85%"]);
    let mut client = server.connect();

    let timers = fill_with_timers(&mut client);

    wait_for_timers_and_room(&mut client, timers);
    server.stop();
    drop(disk);
}

/// Format 1 let timers take all but one spare segment, and the upgrade finds the disk that way.
#[test]
fn timers_that_have_left_room_for_only_one_segment_all_fire() {
    const SEGMENT_BYTES: u32 = 1 << 20;
    let mut world = World::start(0, |config| config.store.segment_bytes = SEGMENT_BYTES);
    world.create_topic("reminders", 1);
    for number in 0..700 {
        let message = simulation::Message::new("reminders", 0, body(number));
        world.send(&message.with("TIMER_DELAY_SEC", 60)).unwrap();
    }
    world.stop();
    let files = world.disk.contents();
    files.keys().filter(|path| path.ends_with(".tmp")).for_each(|spare| world.disk.delete(spare));
    world.disk.set_capacity(world.disk.used() + u64::from(SEGMENT_BYTES) * 5 / 4);

    world.restart();
    world.advance(Duration::from_secs(3600));

    let fired = world.bodies("reminders", 0);
    assert!(fired.iter().cloned().eq((0..700).map(body)), "{} have fired", fired.len());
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
