//! The page, the comparison, and what bad input is told.

use crate::command::{SHORT, run, run_against};
use crate::faulty_broker::Fault;

#[test]
fn the_page_has_its_charts_fetches_nothing_and_escapes_the_label() {
    let run = run_against(Fault::None, &format!("{SHORT} --html page.html --label <script>&"));
    let page = run.file("page.html");

    assert_eq!(page.matches("<svg").count(), 4);
    assert!(page.contains("Load test of &lt;script&gt;&amp;"));
    for unwanted in ["<script", "http", "src=", "NaN"] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }
}

#[test]
fn the_floor_of_another_brokers_machine_is_shown_only_if_a_folder_is_named() {
    assert!(run_against(Fault::None, SHORT).json().get("floor").is_none());

    let run = run_against(Fault::None, &format!("{SHORT} --floor-dir . --html page.html"));
    let paths = ["floor/synced_append_us/p50", "floor/loopback_echo_us/count"];
    assert!(run.numbers(paths).iter().all(|&figure| figure > 0));
    assert!(run.numbers(["floor/synced_bytes_per_second"])[0] > 0);
    for report in [&run.stdout, &run.file("page.html")] {
        assert!(report.contains("synced append") && report.contains("an append plus an echo"));
    }
    assert_eq!(std::fs::read_dir(run.folder.path()).unwrap().count(), 2, "only the two results");
}

#[test]
fn a_comparison_draws_both_runs() {
    let runs =
        ["old", "<new>"].map(|it| run_against(Fault::None, &format!("{SHORT} --label {it}")));
    let [first, second] = runs.each_ref().map(|run| run.folder.path().join("result.json"));
    let comparison = run(&format!("compare {} {}", first.display(), second.display()));

    let page = comparison.file("compare.html");
    assert!(page.contains("old: send") && page.contains("&lt;new&gt;: send"));
    assert!(comparison.stdout.contains("send p99"), "{}", comparison.stdout);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    for (arguments, cause) in [
        ("--rate fast", "expected `max` or a number"),
        ("--size 3", "--size must be from 16"),
        ("--queues 0", "--queues must be from 1"),
        ("--duration 0", "--duration must be more than zero"),
        ("--size 1MiB --batch 8", "lower --batch or --size"),
        ("--mode timer --batch 2", "leave out --batch"),
        ("--threads 4 --producers 2", "--threads 4 needs"),
        ("--protocol grpc --mode fifo", "--mode fifo is not supported over gRPC"),
        ("--protocol grpc --mode timer", "--mode timer is not supported over gRPC"),
        ("--protocol grpc --mode transaction", "--mode transaction is not supported over gRPC"),
        ("--protocol grpc --backlog 1MiB", "--backlog is not supported over gRPC"),
        ("--protocol grpc --threads 2", "as many producers, consumers and topics"),
        ("--senders 4 --producers 8", "raise --senders"),
        ("--senders 4 --rate 100", "cannot be used with"),
        ("--server no-port --floor-dir missing", "cannot measure the disk under missing"),
        ("--replicas 4", "--replicas must be 3 or 5"),
        ("--replicas 3 --server no-port", "cannot be used with"),
        ("--kill-leader", "--replicas"),
        ("--replicas 3 --kill-leader 0", "--kill-leader must be from 1"),
        ("--replicas 3 --kill-leader --duration 5s", "cannot be used with"),
        ("--replicas 3 --kill-leader --mode pop", "--kill-leader needs --mode normal"),
        ("--polls 4", "--polls needs --protocol grpc"),
        ("--topic-prefix a/b", "--topic-prefix must be"),
        ("--json missing/result.json", "its folder does not exist"),
        ("--server no-port", "cannot connect to no-port"),
        ("compare a.json b.json", "cannot read a.json"),
    ] {
        let run = run(arguments);
        assert_eq!(run.exit_code, 2, "{arguments}");
        assert!(run.stderr.contains(cause), "{arguments}: {}", run.stderr);
    }
}

#[test]
fn a_replay_with_no_backlog_says_how_to_write_one() {
    let run = run_against(Fault::None, "--replay");
    assert_eq!(run.exit_code, 2);
    assert!(run.stderr.contains("--backlog --fill-only"), "{}", run.stderr);
}
