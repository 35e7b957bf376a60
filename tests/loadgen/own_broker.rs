//! With no `--server`, a real broker is started, and nothing of it is left afterwards.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::command::{SHORT, command, folder, run};

const HERE: &str = "--scratch-dir . --json result.json";

fn scratch_folders(parent: &Path) -> usize {
    fs::read_dir(parent).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
}

/// Returns once the load is flowing.
fn start_long_run(folder: &Path) -> Child {
    let mut command = command(folder, &format!("{HERE} --rate 200 --warmup 0 --duration 30s"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("acked")));
    assert_eq!(scratch_folders(folder), 1);
    child
}

#[test]
fn with_no_rate_it_measures_latency_and_then_the_highest_rate() {
    let run = run(&format!("{HERE} --warmup 0 --duration 300ms"));

    assert_eq!((run.traffic(), run.findings()), ([3000, 3000, 0, 3000], [0; 4]));
    let [acked, received] = run.numbers(["peak/acked", "peak/received"]);
    assert!(acked >= 2048 && received == acked, "{acked} acked, {received} received");
    assert_eq!((run.exit_code, scratch_folders(run.folder.path())), (0, 0));
    assert!(run.stdout.contains("The broker used"), "{}", run.stdout);
    assert!(run.stdout.contains("16 producers"), "{}", run.stdout);
    assert!(run.stdout.contains("This machine, with no broker"), "{}", run.stdout);
}

#[test]
fn hundreds_of_producers_and_synchronous_senders_pass_the_audit() {
    for load in ["--rate 2000 --producers 512", "--senders 40", "--senders 4 --protocol grpc"] {
        let run = run(&format!("{HERE} --warmup 0 --duration 500ms {load}"));
        run.assert_sound();
        let [sent, acked, ..] = run.traffic();
        assert!(acked == sent && run.json().get("peak").is_none(), "{load}: {}", run.stdout);
    }
}

#[test]
fn every_popped_message_is_received_once_and_its_acknowledgement_is_accepted() {
    for shape in ["", "--batch 10 --topics 2 --queues 3 --consumers 2 --threads 2"] {
        let run = run(&format!("{HERE} {SHORT} --mode pop {shape}"));
        assert_eq!((run.traffic(), run.findings()), ([500, 500, 0, 500], [0; 4]), "{shape}");
        assert_eq!((&run.json()["errors"], run.exit_code), (&serde_json::json!({}), 0));
    }
}

#[test]
fn a_backlog_is_read_back_whole() {
    let run = run(&format!("{HERE} --backlog 4MiB --batch 32 --topics 3"));
    assert_eq!(run.numbers(["fill/acked", "received"]), [4096, 4096]);
    assert_eq!((run.findings(), run.exit_code), ([0; 4], 0));
}

#[test]
fn ctrl_c_keeps_the_figures_and_removes_the_broker() {
    let folder = folder();
    let mut child = start_long_run(folder.path());
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();

    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(scratch_folders(folder.path()), 0);
    let result = fs::read_to_string(folder.path().join("result.json")).unwrap();
    assert!(result.contains("\"interrupted\": true"));
}

#[test]
fn the_broker_removes_itself_when_the_load_generator_is_killed() {
    let folder = folder();
    let mut child = start_long_run(folder.path());
    child.kill().unwrap();
    child.wait().unwrap();

    let deadline = Instant::now() + Duration::from_secs(30);
    while scratch_folders(folder.path()) > 0 {
        assert!(Instant::now() < deadline, "the scratch folder is still there");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_broker_that_cannot_start_has_its_reason_shown() {
    let run = run(&format!("{HERE} --broker-arg=--ack=never"));
    assert_eq!((run.exit_code, scratch_folders(run.folder.path())), (2, 0));
    assert!(run.stderr.contains("did not start") && run.stderr.contains("never"), "{}", run.stderr);
}
