//! Runs on a static topic, whose queues move between real brokers.

use crate::cluster::{LONG, Pair};
use crate::command::{Running, SHORT, ringmq, run_on};
use support::wait_until;

const TOPIC: &str = "loadgen-0";

#[test]
fn a_queue_is_followed_to_another_broker_and_back_in_order() {
    for shape in ["--mode fifo --keys 4", "--batch 5 --threads 2"] {
        let pair = Pair::start();
        ringmq(&pair.address, &format!("topic create {TOPIC} --static --queues 2 --broker a"));
        let running = Running::start(&pair.address, &format!("{LONG} {shape}"));

        for (name, broker) in [("b", &pair.b), ("a", &pair.a)] {
            ringmq(&pair.address, &format!("topic move {TOPIC} --queue 1 --to {name}"));
            running.wait_for(&format!("queue 1 of {TOPIC} has moved to {name}"));
            let end = || broker.connect().max_offset(TOPIC, 1).unwrap();
            let enough = end() + 20;
            wait_until("the new leader takes sends", || end() >= enough);
        }
        let run = running.finish();

        run.assert_sound();
        let [acked, failed, received, queues] =
            run.numbers(["acked", "failed", "received", "settings/queues"]);
        assert_eq!((received, queues), (acked, 2));
        assert!(failed < 200 && run.acked_by(["b"])[0] >= 20, "{}", run.stdout);
    }
}

#[test]
fn what_a_static_topic_cannot_carry_is_refused() {
    let pair = Pair::start();
    ringmq(&pair.address, &format!("topic create {TOPIC} --static --queues 2"));
    for flag in ["--mode pop", "--mode timer", "--mode transaction", "--replay", "--backlog"] {
        let run = run_on(&pair.address, &format!("{SHORT} {flag}"));
        let cause = format!("{flag} is not supported on the static topic {TOPIC}");
        assert!(run.exit_code == 2 && run.stderr.contains(&cause), "{}", run.stderr);
    }
    let run = run_on(&pair.address, &format!("{SHORT} --threads 3"));
    assert!(run.stderr.contains("3 threads cannot share 2 writable queues"), "{}", run.stderr);
}
