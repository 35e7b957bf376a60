//! Stalls and failures show in the figures.

use crate::command::{SHORT, run_against};
use crate::faulty_broker::Fault;

#[test]
fn a_broker_paused_for_a_second_shows_as_a_second_in_the_tail() {
    // Large messages fill the socket, so most of the delayed sends are not even written in time.
    let flags = "--rate 500 --duration 2s --warmup 0 --size 64KiB";
    let run = run_against(Fault::PauseOneSecond, flags);

    let [p90, p99, max] =
        run.numbers(["send_latency_us/p90", "send_latency_us/p99", "send_latency_us/max"]);
    assert!((1_000_000..10_000_000).contains(&max), "max {max}");
    assert!(p99 >= 950_000 && p90 >= 750_000, "p99 {p99}, p90 {p90}");
    assert!(run.numbers(["lateness_us/p90"])[0] < 500_000, "the pause is not our lateness");
    assert_eq!(run.traffic(), [1000, 1000, 0, 1000]);
}

#[test]
fn the_warm_up_is_left_out_of_the_figures() {
    let run = run_against(Fault::None, "--rate 1000 --warmup 300ms --duration 500ms");
    assert_eq!(run.traffic(), [500, 500, 0, 500]);
    assert_eq!(run.numbers(["warmup/acked", "send_latency_us/count"]), [300, 500]);
}

#[test]
fn a_refused_send_is_counted_with_its_cause() {
    let run = run_against(Fault::Refuse, SHORT);
    assert_eq!((run.traffic(), run.exit_code), ([500, 499, 1, 499], 0));
    assert!(run.stdout.contains("1 × send refused with code 2"), "{}", run.stdout);
}

#[test]
fn an_unanswered_send_times_out_and_enters_the_tail() {
    let run = run_against(Fault::NeverAnswer, &format!("{SHORT} --timeout 2s"));
    assert_eq!(run.traffic(), [500, 499, 1, 499]);
    assert!(run.numbers(["send_latency_us/max"])[0] >= 2_000_000);
}

#[test]
fn each_synchronous_sender_waits_for_its_own_answer() {
    let flags = "--senders 5 --producers 2 --warmup 0 --duration 2s --timeout 2500ms";
    // 99 sends are answered, and then each sender makes one more.
    assert_eq!(run_against(Fault::FallSilent, flags).traffic(), [104, 99, 5, 99]);
}

#[test]
fn a_synchronous_sender_goes_on_after_a_refusal_or_a_broken_connection() {
    for fault in [Fault::Refuse, Fault::Disconnect] {
        let run = run_against(fault, "--senders 1 --warmup 0 --duration 2s");
        let [_, acked, failed, _] = run.traffic();
        assert!(acked > 99 && failed == 1, "{}", run.stdout);
    }
}

#[test]
fn a_broken_connection_is_dialled_again() {
    let run = run_against(Fault::Disconnect, "--rate 500 --duration 2s --warmup 0");
    let [sent, acked, failed, _] = run.traffic();
    assert_eq!((sent, acked + failed, run.findings()), (1000, 1000, [0; 4]));
    assert!((1..500).contains(&failed), "{failed} failed");
}

#[test]
fn with_no_consumers_nothing_is_missed() {
    let run = run_against(Fault::None, &format!("{SHORT} --consumers 0"));
    assert_eq!((run.traffic(), run.findings(), run.exit_code), ([500, 500, 0, 0], [0; 4], 0));
}

#[test]
fn a_replay_keeps_to_its_byte_rate() {
    let run = run_against(Fault::None, "--backlog 2MiB --replay-rate 2MiB --pull-batch 32");
    let [filled, received, bytes_per_second] =
        run.numbers(["fill/acked", "received", "received_bytes_per_second"]);
    assert_eq!((filled, received, run.findings()), (2048, 2048, [0; 4]));
    assert!(bytes_per_second < 2_300_000, "{bytes_per_second}");
}

#[test]
fn a_sweep_whose_bound_cannot_be_kept_says_so() {
    let run = run_against(Fault::None, "--sweep --p99 1us --rate 500 --duration 200ms --warmup 0");
    assert!(run.json()["sweep"]["best_rate"].is_null());
    assert_eq!(run.numbers(["sweep/steps/0/rate"]), [500]);
    assert!(run.stdout.contains("No rate kept the p99 within 1 µs"), "{}", run.stdout);
}
