//! Hand-overs and planned stops, which fail no send and double none.

use super::{TOPIC, held_pull, join, member_ids, send, send_until, start_set};
use ringmq::wire::codes::response;
use rustix::process::Signal;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use support::{Client, wait_until};

/// Ends the producers also if the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn hand_overs_under_load_keep_every_connection_and_its_order() {
    let set = start_set(&[]);
    let mut consumer = set[set.leader()].connect();
    consumer.create_topic(TOPIC, 4).unwrap();
    join(&mut consumer, "reader");
    let is_done = &AtomicBool::new(false);

    let counts = std::thread::scope(|scope| {
        let producers = [0, 1, 2].map(|index| {
            let mut producer = set[index].connect();
            scope.spawn(move || send_until(&mut producer, index as u32, || is_done.load(Relaxed)))
        });
        let done = SetOnDrop(is_done);
        for _ in 0..4 {
            let pull = consumer.start(&held_pull(3, 0)).unwrap();
            set.transfer((set.leader() + 1) % 3);
            assert_eq!(consumer.response_to(pull).unwrap().code(), response::PULL_NOTHING_NEW);
            assert_eq!(member_ids(&mut consumer), ["reader"]);
        }
        drop(done);
        producers.map(|producer| producer.join().unwrap())
    });

    for (queue, count) in (0..).zip(counts) {
        let numbers = (0..count).map(|number| number.to_string());
        assert!(count > 0 && consumer.read_queue(TOPIC, queue).into_iter().eq(numbers));
    }
}

#[test]
fn a_stopping_member_relays_until_its_clients_have_left() {
    let mut set = start_set(&["--stop-grace=10m"]);
    let leader = set.leader();
    let (mut producer, mut asker) = (set[leader].connect(), set[leader].connect());
    producer.call_ok(&send("before")).unwrap();

    set[leader].signal(Signal::TERM);
    let own = set[leader].broker.to_string();
    wait_until("it has left the routes, and another leads", || {
        let route = asker.route(TOPIC).unwrap();
        let status = set[leader].status().unwrap();
        route.broker_datas[0].broker_addrs.values().all(|address| *address != own)
            && status.leader.is_some_and(|leader| leader != status.address)
    });
    producer.call_ok(&send("relayed")).unwrap();
    drop(producer);
    assert_eq!(set[leader].wait_for_exit().code(), Some(0));

    // A consumer's heartbeats to a slave do not keep it.
    set[leader].start();
    set.wait_until_all_vote();
    let mut consumer = set[leader].connect();
    join(&mut consumer, "reader");
    set[leader].stop();

    set[leader].start();
    set.wait_until_all_vote();
    let mut stayer = set[leader].connect();
    assert_eq!(stayer.read_queue(TOPIC, 0), ["before", "relayed"]);
    let pull = stayer.start(&held_pull(0, 2)).unwrap();
    set[leader].signal(Signal::TERM);
    wait_until("it is stopping", || set[leader].status().unwrap().is_stopping);
    stayer.call_ok(&ringmq::client::Request::max_offset(TOPIC, 0)).unwrap();
    set[leader].stop();
    assert_eq!(stayer.response_to(pull).unwrap().code(), response::UNAVAILABLE);
}
