//! Where a group starts, and offsets that are reset or lie outside their queue.

use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::wire::codes::request;
use ringmq::wire::codes::response::{INVALID_PARAMETER, NOT_FOUND, PULL_OFFSET_MOVED, SUCCESS};
use rustix::process::Signal;
use std::process::Command;
use std::time::Duration;
use support::{Client, Server, scratch_folder, wait_until};

fn send(client: &mut Connection, count: usize) {
    client.send_all("orders", 0, (0..count).map(|number| Message::new(number.to_string())));
}

fn commit(offset: u64) -> Request {
    Request::commit_offset("billing", "orders", 0, offset)
}

fn read_offset() -> Request {
    Request::read_offset("billing", "orders", 0)
}

/// The code, and where the next pull starts.
fn pull(client: &mut Connection, offset: u64) -> (i32, u64) {
    let pulled =
        client.pull(&Pull { max_messages: 2, ..Pull::new("billing", "orders", 0, offset) });
    pulled.map(|pulled| (pulled.response.code(), pulled.next_offset)).unwrap()
}

fn reset(server: &Server, offset: u64) {
    let reset =
        Request::new(request::RESET_OFFSET).field("group", "billing").field("topic", "orders");
    server.connect().call_ok(&reset.field("queueId", 0).field("offset", offset)).unwrap();
}

#[test]
fn a_reset_holds_across_a_restart_until_the_consumer_has_moved() {
    let mut server = Server::start(&[]);
    send(&mut server.connect(), 10);
    // The consumer has sent no heartbeat, as just after a restart.
    server.connect().call_ok(&commit(9)).unwrap();
    reset(&server, 3);
    server.end(Signal::KILL);
    server.start_again(&[]);
    let mut consumer = server.connect();
    let after_commit = |consumer: &mut Connection, offset| {
        consumer.call_ok(&commit(offset)).unwrap();
        consumer.number(&read_offset(), "offset")
    };

    assert_eq!(after_commit(&mut consumer, 9), 3);
    assert_eq!(pull(&mut consumer, 9), (PULL_OFFSET_MOVED, 3));
    assert_eq!(after_commit(&mut consumer, 9), 3);
    // That answer may have been lost.
    assert_eq!(pull(&mut consumer, 9), (PULL_OFFSET_MOVED, 3));
    assert_eq!(pull(&mut consumer, 3), (SUCCESS, 5));
    assert_eq!([9, 1, 5, 9].map(|offset| after_commit(&mut consumer, offset)), [3, 3, 5, 9]);

    server.end(Signal::KILL);
    server.start_again(&[]);
    assert_eq!(pull(&mut server.connect(), 7), (SUCCESS, 9));
}

#[test]
fn a_consumer_that_has_moved_may_seek() {
    let server = Server::start(&[]);
    let mut consumer = server.connect();
    send(&mut consumer, 10);
    consumer.call_ok(&commit(1)).unwrap();
    reset(&server, 8);
    assert_eq!(pull(&mut consumer, 8), (SUCCESS, 10));
    assert_eq!(pull(&mut server.connect(), 1), (PULL_OFFSET_MOVED, 8));
    assert_eq!(pull(&mut consumer, 0), (SUCCESS, 2));
}

#[test]
fn a_consumer_past_the_end_of_a_queue_that_was_made_again_goes_to_its_start() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    send(&mut client, 50);
    client.call_ok(&commit(50)).unwrap();
    client.call_ok(&Request::new(request::DELETE_TOPIC).field("topic", "orders")).unwrap();
    send(&mut client, 5);

    client.assert_refused(&commit(50), INVALID_PARAMETER, "past the end");
    let carrying = Request::pull(&Pull::new("billing", "orders", 0, 50)).field("sysFlag", 5);
    assert_eq!(client.call(&carrying.field("commitOffset", 4)).unwrap().code(), PULL_OFFSET_MOVED);
    assert_eq!(client.number(&read_offset(), "offset"), 0);
    assert_eq!(pull(&mut client, 50), (PULL_OFFSET_MOVED, 0));
    server.stop();
    server.start_again(&[]);
    assert_eq!(pull(&mut server.connect(), 50), (PULL_OFFSET_MOVED, 0));
}

/// Stops the broker, and starts another on a copy of its folder.
fn restore(mut server: Server) -> Server {
    server.stop();
    // File times come from a clock that moves in steps.
    std::thread::sleep(Duration::from_millis(20));
    let folder = scratch_folder();
    let copied = Command::new("cp").arg("-a").arg(server.data_dir()).arg(folder.path()).status();
    assert!(copied.unwrap().success());
    Server::start_in(folder, &[])
}

#[test]
fn after_a_restore_a_consumer_past_the_end_goes_to_the_end_as_it_was_recovered() {
    let server = Server::start(&[]);
    send(&mut server.connect(), 10);

    let mut restored = restore(server);
    send(&mut restored.connect(), 3);
    assert_eq!(pull(&mut restored.connect(), 20), (PULL_OFFSET_MOVED, 10));
    restored.stop();
    restored.start_again(&[]);
    assert_eq!(pull(&mut restored.connect(), 20), (PULL_OFFSET_MOVED, 10));
}

fn join(server: &Server, group: &str, from_where: &str) -> Connection {
    let heartbeat = Request::consumer_heartbeat("a", group, &[("orders", "*")]);
    let body = String::from_utf8_lossy(&heartbeat.body).replace("LAST_OFFSET", from_where);
    let mut member = server.connect();
    member.call_ok(&heartbeat.body(body)).unwrap();
    member
}

/// As a push consumer's, which names no filter and carries a commit.
fn push_pull(member: &mut Connection, offset: u64) -> (i32, u64) {
    let pull =
        Request::pull(&Pull { max_messages: 2, ..Pull::new("billing", "orders", 0, offset) });
    let answer = member.call(&pull.field("sysFlag", 1).field("commitOffset", offset)).unwrap();
    (answer.code(), answer.parse("nextBeginOffset").unwrap())
}

#[test]
fn a_push_consumer_skips_nothing_of_a_queue_that_was_made_again_and_has_grown_past_it() {
    let server = Server::start(&[]);
    let mut member = join(&server, "billing", "LAST_OFFSET");
    send(&mut member, 50);
    assert_eq!(member.number(&read_offset(), "offset"), 0);
    assert_eq!(push_pull(&mut member, 48), (SUCCESS, 50));
    member.call_ok(&Request::new(request::DELETE_TOPIC).field("topic", "orders")).unwrap();
    send(&mut member, 60);
    member.heartbeat("a", "billing", &[("orders", "*")]).unwrap();

    member.call_ok(&commit(50)).unwrap();
    assert_eq!(push_pull(&mut member, 50), (PULL_OFFSET_MOVED, 0));
    member.call_ok(&commit(50)).unwrap();
    assert_eq!(member.number(&read_offset(), "offset"), 0);
    assert_eq!([0, 2].map(|offset| push_pull(&mut member, offset)), [(SUCCESS, 2), (SUCCESS, 4)]);
}

#[test]
fn a_push_consumer_goes_on_after_a_restart_and_goes_back_after_a_restore_that_has_grown_past_it() {
    let mut server = Server::start(&[]);
    send(&mut server.connect(), 10);
    server.stop();
    server.start_again(&[]);
    let mut member = join(&server, "billing", "LAST_OFFSET");
    send(&mut member, 4);
    let pulled = [10, 12].map(|offset| push_pull(&mut member, offset));
    assert_eq!(pulled, [(SUCCESS, 12), (SUCCESS, 14)]);

    let restored = restore(server);
    let mut member = join(&restored, "billing", "LAST_OFFSET");
    send(&mut member, 10);

    assert_eq!(push_pull(&mut member, 20), (PULL_OFFSET_MOVED, 14));
}

#[test]
fn a_push_consumer_that_was_at_the_start_of_an_empty_queue_goes_on_without_asking() {
    let server = Server::start(&[]);
    let mut member = join(&server, "billing", "LAST_OFFSET");
    send(&mut member, 4);
    // Clients commit no offset of 0.
    let first = Request::pull(&Pull::new("billing", "orders", 0, 0)).field("sysFlag", 0);
    member.call_ok(&first).unwrap();
    assert_eq!(push_pull(&mut member, 2), (SUCCESS, 4));
}

#[test]
fn a_new_group_that_starts_at_a_time_is_left_to_look_it_up_but_misses_no_retry() {
    let server = Server::start(&[]);
    send(&mut server.connect(), 3);
    let mut member = join(&server, "billing", "TIMESTAMP");
    member.assert_refused(&read_offset(), NOT_FOUND, "no offset");
    assert_eq!(member.number(&Request::read_offset("billing", "%RETRY%billing", 0), "offset"), 0);
}

#[test]
fn on_a_queue_that_retention_has_cut_a_group_gets_all_that_was_sent_since_it_was_made() {
    let server = Server::start(&["--retention-size=4MiB"]);
    let mut client = server.connect();
    for _ in 0..40 {
        client.send("orders", 0, &Message::new(vec![0; 120_000])).unwrap();
    }
    wait_until("retention has cut the queue", || client.min_offset("orders", 0).unwrap() > 0);
    client.create_group("billing").unwrap();
    send(&mut client, 10);

    assert_eq!(join(&server, "billing", "LAST_OFFSET").number(&read_offset(), "offset"), 40);
    let from_first = Request::read_offset("audit", "orders", 0);
    assert!(join(&server, "audit", "FIRST_OFFSET").number(&from_first, "offset") < 40);
}
