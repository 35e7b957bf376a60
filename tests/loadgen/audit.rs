//! The audit finds each broken promise, and nothing else.

use crate::command::{SHORT, run_against, run_on};
use crate::faulty_broker::{self, Fault};

#[test]
fn a_sound_broker_passes_in_every_shape_of_load() {
    for shape in [
        "",
        "--batch 10",
        "--header binary",
        "--size 16",
        "--size 64KiB --queues 1",
        "--topics 3 --queues 5 --producers 4 --consumers 3 --threads 2",
    ] {
        let run = run_against(Fault::None, &format!("{SHORT} {shape}"));
        assert_eq!((run.traffic(), run.findings()), ([500, 500, 0, 500], [0; 4]), "{shape}");
        assert_eq!(run.exit_code, 0);
    }
}

#[test]
fn a_lost_message_fails_the_run() {
    let run = run_against(Fault::Lose, &format!("{SHORT} --timeout 2s"));
    assert_eq!((run.findings(), run.exit_code), ([1, 0, 0, 0], 1));
    assert!(run.stdout.contains("Audit FAILED: 1 lost"), "{}", run.stdout);
}

#[test]
fn a_doubled_message_is_counted_but_allowed() {
    let run = run_against(Fault::Double, SHORT);
    assert_eq!((run.findings(), run.exit_code), ([0, 1, 0, 0], 0));
    assert_eq!(run.traffic(), [500, 500, 0, 500]);
}

#[test]
fn two_swapped_messages_fail_the_run() {
    let run = run_against(Fault::Reorder, SHORT);
    assert_eq!((run.findings(), run.exit_code), ([0, 0, 2, 0], 1));
}

#[test]
fn one_flipped_bit_fails_the_run_whether_in_the_stamp_or_after_it() {
    for position in [0, 1023] {
        let run = run_against(Fault::CorruptByte(position), SHORT);
        assert_eq!((run.findings(), run.exit_code), ([0, 0, 0, 1], 1));
    }
}

#[test]
fn timers_delivered_at_once_are_early() {
    let run = run_against(Fault::None, &format!("{SHORT} --mode timer --delay 2s"));
    assert_eq!((run.numbers(["early"]), run.exit_code), ([500], 1));
}

#[test]
fn a_message_delivered_despite_its_rollback_fails_the_run() {
    let run = run_against(Fault::None, &format!("{SHORT} --mode transaction"));
    let [rolled_back, resurrected, received] =
        run.numbers(["rolled_back", "resurrected", "received"]);
    assert!((30..70).contains(&rolled_back), "{rolled_back}");
    assert_eq!((resurrected, received, run.exit_code), (rolled_back, 500 - rolled_back, 1));
}

#[test]
fn a_queue_lock_given_to_two_clients_fails_the_run() {
    let run = run_against(Fault::None, &format!("{SHORT} --mode fifo"));
    assert_eq!((run.numbers(["double_locked"]), run.findings(), run.exit_code), ([16], [0; 4], 1));
}

#[test]
fn a_replay_audits_what_an_earlier_run_wrote() {
    for (fault, findings) in [
        (Fault::None, [0; 4]),
        (Fault::Lose, [1, 0, 0, 0]),
        (Fault::Double, [0, 1, 0, 0]),
        (Fault::CorruptByte(500), [0, 0, 0, 1]),
    ] {
        let server = faulty_broker::start(fault);
        assert_eq!(run_on(&server, "--backlog 1MiB --fill-only").traffic(), [1024, 1024, 0, 0]);
        assert_eq!(run_on(&server, "--replay").findings(), findings);
    }
}
