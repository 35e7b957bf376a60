//! With `--replicas`, a real set is started, and `--kill-leader` takes it through elections.

use std::fs;

use crate::command::{SHORT, run};

const SET: &str = "--scratch-dir . --json result.json --timeout 60s --replicas";

#[test]
fn a_set_of_five_takes_the_load_and_its_leaders_cpu_time_is_reported() {
    // Elections are slow here, so that a busy machine does not cause one.
    let run = run(&format!("{SET} 5 {SHORT} --broker-arg=--election-timeout=3s"));

    run.assert_sound();
    assert_eq!(run.traffic(), [500, 500, 0, 500]);
    assert!(run.stdout.contains("a set of 5"), "{}", run.stdout);
    assert!(run.stdout.contains("The leader used"), "{}", run.stdout);
}

#[test]
fn each_kill_of_the_leader_is_timed_and_all_that_was_acknowledged_is_read_back() {
    let load = "--rate 500 --warmup 0 --threads 2 --html page.html";
    let run = run(&format!("{SET} 3 --kill-leader 2 {load}"));

    run.assert_sound();
    let [sent, acked, ..] = run.traffic();
    let [first, second, longest, read_back] = run.numbers([
        "failover/pauses_us/0",
        "failover/pauses_us/1",
        "failover/pause_max_us",
        "failover/read_back",
    ]);
    assert!(first.min(second) > 0 && longest == first.max(second), "{}", run.stdout);
    assert!(run.stdout.contains("a producer's connection broke"), "{}", run.stdout);
    assert!(acked > 0 && (acked..=sent).contains(&read_back), "{}", run.stdout);
    for report in [&run.stdout, &run.file("page.html")] {
        assert!(report.contains("The leader was killed 2 times"), "{report}");
    }
    assert_eq!(fs::read_dir(run.folder.path()).unwrap().count(), 2, "only the two results");
}

#[test]
fn a_member_that_cannot_start_has_its_reason_shown() {
    let run = run(&format!("{SET} 3 --broker-arg=--election-timeout=never"));
    assert_eq!(run.exit_code, 2);
    assert!(run.stderr.contains("member 1 did not start"), "{}", run.stderr);
    assert!(run.stderr.contains("never"), "{}", run.stderr);
}
