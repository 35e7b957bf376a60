//! `ringmq backup`, and the very commands of docs/guides/backup.md.

use crate::run::{Run, Running, Target, column, ringmq};
use ringmq::client::{Message, Request};
use ringmq::wire::codes::{request, response};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use support::guarded::{Guarded, credentials, rule};
use support::{
    Client, NameServer, Server, Set, bodies, by_key, paths_under, scratch_folder, wait_until,
};

/// The shell block under a heading, but for what needs systemd.
pub fn follow_manual(heading: &str, data_dir: &Path, archive: &Path) {
    let section = include_str!("../../docs/guides/backup.md").split_once(heading).unwrap().1;
    let block = section.split("```").nth(1).unwrap().lines().skip(1);
    let script: Vec<_> = block.filter(|line| !line.starts_with("systemctl")).collect();
    let mut shell = Command::new("sh");
    shell
        .env("DATA", data_dir)
        .env("ARCHIVE", archive)
        .env("BACKUP", archive)
        .arg("-euc")
        .arg(script.join("\n"))
        .run()
        .ok();
}

/// Leaves several segments, an offset, a timer and a topic's settings. Returns the messages.
fn fill(server: &Server) -> String {
    server.ok("topic create orders -q 2 --attribute dedup.window=1m");
    server.ok("send orders -k first hello");
    let large = (0..24).map(|number| Message::new(format!("{number:32000}")));
    server.connect().send_all("orders", 1, large);
    server.ok("consume orders -g billing -n 10");
    server.ok("send orders -k timed --delay 1h later");
    server.ok("consume orders --raw")
}

fn assert_restored(server: &Server, messages: &str) {
    assert!(server.ok("consume orders --raw") == messages);
    assert_eq!(column(&server.json("group lag"), "lag"), json!([15]));
    assert_eq!(server.json("topic describe orders")["attributes"], json!({ "dedup.window": "1m" }));
    let found = server.connect().call_ok(&by_key("orders", "first")).unwrap();
    assert_eq!(bodies(&found), ["hello"]);
    let status = server.connect().call_ok(&Request::new(request::BROKER_STATUS)).unwrap();
    assert_eq!(status.member::<Value>("table").unwrap()["timerCongestNum"], "1");
    assert_eq!(server.json("send orders -q 1 again")["queue"], 1);
}

#[test]
fn a_backup_brings_back_the_store_as_it_was_then() {
    let (mut server, folder) = (Server::start(&[]), scratch_folder());
    let (messages, archive) = (fill(&server), folder.path().join("backup.tar.gz"));
    server.stop();
    follow_manual("## Backing up", &server.data_dir(), &archive);
    server.start_again(&[]);
    server.ok("topic delete orders");
    server.stop();

    follow_manual("## Restoring", &server.data_dir(), &archive);

    assert!(!server.data_dir().join("index").exists());
    server.start_again(&["--cores=3"]);
    assert_restored(&server, &messages);
}

/// A snapshot holds what a killed broker leaves.
#[test]
fn a_backup_of_a_snapshot_has_all_that_was_acknowledged() {
    let (mut server, folder) = (Server::start(&[]), scratch_folder());
    let (messages, archive) = (fill(&server), folder.path().join("backup.tar.gz"));
    server.end(Signal::KILL);
    follow_manual("## Backing up", &server.data_dir(), &archive);

    let mut other_machine = Server::start(&[]);
    other_machine.stop();
    follow_manual("## Restoring", &other_machine.data_dir(), &archive);

    other_machine.start_again(&[]);
    assert_restored(&other_machine, &messages);
}

/// Backs up with no pauses, and returns the first broker's figures.
#[track_caller]
fn back_up(source: &impl Target, folder: &Path) -> Value {
    source.json(&format!("backup {} --rate 1GiB", folder.display()))[0].take()
}

#[track_caller]
fn refuses(source: &impl Target, folder: &Path, cause: &str) {
    let before = paths_under(folder.into());
    source.fails(&format!("backup {}", folder.display()), 1, cause);
    assert_eq!(paths_under(folder.into()), before);
}

/// Starts a slow run, and pauses it once it has verified a segment.
fn pause_in_the_middle(source: &impl Target, folder: &Path) -> Running {
    let run = source.command(&format!("backup {} --rate 512KiB", folder.display())).start();
    let is_index = |path: &PathBuf| path.extension().is_some_and(|it| it == "keys");
    wait_until("a segment is copied", || {
        paths_under(folder.join("backup-incoming/index")).iter().any(is_index)
    });
    kill_process(Pid::from_child(&run.child), Signal::STOP).unwrap();
    run
}

#[track_caller]
fn let_finish(mut run: Running) {
    kill_process(Pid::from_child(&run.child), Signal::CONT).unwrap();
    assert!(run.child.wait().unwrap().success());
}

fn copy_folder(from: &Path, to: &Path) {
    Command::new("cp").arg("-a").args([from, to]).run().ok();
}

/// Starts a broker on a copy, so that the backup stays one.
#[track_caller]
fn open_copy(backup: &Path) -> Server {
    let folder = scratch_folder();
    copy_folder(backup, &folder.path().join("data"));
    Server::start_in(folder, &[])
}

#[track_caller]
fn assert_sound(folder: &Path) {
    let report = ringmq("store verify --data-dir").arg(folder).run().ok();
    assert!(report.starts_with("segments: "), "{report}");
}

/// Eight messages fill a segment.
fn send_large(server: &Server, topic: &str, count: usize) {
    let large = (0..count).map(|number| Message::new(format!("{number:32000}")));
    server.connect().send_all(topic, 0, large);
}

#[test]
fn a_running_broker_is_copied_and_a_second_run_copies_only_what_is_new() {
    let (mut server, folder) = (Server::start(&[]), scratch_folder());
    let backup = folder.path().join("new/backup");
    back_up(&server, &backup);
    assert_sound(&backup);
    let messages = fill(&server);

    let first = back_up(&server, &backup);
    server.ok("topic create later");
    let second = server.command(&format!("backup {} --json", backup.display())).run();

    assert!(first["copied_bytes"].as_u64() > Some(24 * 32000), "{first}");
    assert_eq!(second.stderr, "", "a short run from cron sends no mail");
    let second = second.json()[0].take();
    assert!((1..1000).contains(&second["copied_bytes"].as_u64().unwrap()), "{second}");
    for path in paths_under(backup.clone()) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o77, 0, "{path:?}");
    }
    assert_sound(&backup);
    server.ok("topic delete orders");
    server.stop();
    follow_manual("### Starting from the folder", &server.data_dir(), &backup);
    server.start_again(&["--cores=3"]);
    assert_restored(&server, &messages);
    server.ok("topic describe later");
    // The restored broker goes on from the backup, so the backup can go on too.
    back_up(&server, &backup);
    assert!(open_copy(&backup).ok("consume orders --raw").contains("again"));
}

#[test]
fn a_backup_under_traffic_has_every_send_that_was_acknowledged_before_it() {
    const SENDS: u64 = 600;
    let (server, folder) = (Server::start(&[]), scratch_folder());
    let (acknowledged, mut connection) = (AtomicU64::new(0), server.connect());
    server.ok("topic create orders -q 1");
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            for number in 0..SENDS {
                let message = Message::new(format!("{number:8000}"));
                connection.call_ok(&Request::send("orders", 0, &message)).unwrap();
                acknowledged.store(number + 1, SeqCst);
            }
        });
        wait_until("sends flow", || acknowledged.load(SeqCst) > 50);
        let mut before = acknowledged.load(SeqCst);
        back_up(&server, folder.path());
        if !sender.is_finished() {
            before = acknowledged.load(SeqCst);
            back_up(&server, folder.path());
        }

        let read = open_copy(folder.path()).ok("consume orders --raw");
        let numbers = Vec::from_iter(read.lines().map(|it| it.trim().parse::<u64>().unwrap()));
        assert_eq!(numbers, Vec::from_iter(0..before.max(numbers.len() as u64)));
    });
}

#[test]
fn files_that_retention_deletes_and_rewrites_during_a_run_do_not_spoil_it() {
    let (server, folder) = (Server::start(&["--retention=1s"]), scratch_folder());
    server.ok("topic create kept -q 1 --attribute retention.time=30d");
    server.ok("topic create doomed -q 1 --attribute retention.time=30d");
    server.ok("send kept --delay 1h -k timed later");
    back_up(&server, folder.path());
    for number in 0..8 {
        server.ok(&format!("send kept {number}"));
        send_large(&server, "doomed", 8);
    }
    let holds_doomed = |path: &PathBuf| {
        let is_padding = |byte: &&u8| **byte == b' ';
        fs::read(path).is_ok_and(|bytes| bytes.iter().filter(is_padding).count() > 30_000)
    };
    let doomed = Vec::from_iter(server.segments().into_iter().filter(holds_doomed).take(6));
    let run = pause_in_the_middle(&server, folder.path());

    server.ok("topic delete doomed");
    wait_until("its segments are gone", || doomed.iter().all(|path| !path.exists()));
    let_finish(run);

    assert_sound(folder.path());
    let in_backup = |path: &PathBuf| folder.path().join("log").join(path.file_name().unwrap());
    assert!(doomed.len() == 6 && !doomed.iter().any(|path| in_backup(path).exists()));
    assert!(folder.path().join("compacted").read_dir().unwrap().next().is_some());
    let restored = open_copy(folder.path());
    assert_eq!(restored.ok("consume kept --raw"), "0\n1\n2\n3\n4\n5\n6\n7\n");
    assert!(restored.ok("message timed").contains("later"));
}

#[test]
fn an_interrupted_run_leaves_the_earlier_backup_and_the_next_goes_on_from_it() {
    let (server, folder) = (Server::start(&[]), scratch_folder());
    let (backup, unfinished) = (folder.path().join("backup"), folder.path().join("unfinished"));
    server.ok("send orders -q 0 first");
    let first = back_up(&server, &backup);
    send_large(&server, "orders", 64);

    let run = pause_in_the_middle(&server, &backup);
    refuses(&server, &backup, "in use");
    drop(run);
    drop(pause_in_the_middle(&server, &unfinished));

    let earlier = open_copy(&backup);
    assert_eq!(earlier.ok("consume orders --raw"), "first\n");
    assert!(!earlier.data_dir().join("backup-incoming").exists());
    support::command(&unfinished, &[]).run().fails(1, "never finished");
    for folder in [backup, unfinished] {
        let rest = back_up(&server, &folder);
        let new = rest["bytes"].as_u64().unwrap() - first["bytes"].as_u64().unwrap();
        assert!(rest["copied_bytes"].as_u64().unwrap() < new - 30_000, "{rest}");
        assert_eq!(open_copy(&folder).ok("consume orders --raw").lines().count(), 65);
    }
}

#[test]
fn a_run_that_stops_while_it_moves_its_files_is_completed_by_whoever_comes_next() {
    let (server, folder) = (Server::start(&[]), scratch_folder());
    let (backup, incoming) = (folder.path().join("old"), folder.path().join("old/backup-incoming"));
    server.ok("send orders -q 0 first");
    back_up(&server, &backup);
    send_large(&server, "orders", 20);
    back_up(&server, &incoming);
    let moved = paths_under(incoming.join("log")).pop().unwrap();
    fs::rename(&moved, backup.join("log").join(moved.file_name().unwrap())).unwrap();

    ringmq("store repair --data-dir").arg(&backup).run().fails(1, "in its last step");
    assert_eq!(open_copy(&backup).ok("consume orders --raw").lines().count(), 21);
    assert!(back_up(&server, &backup)["copied_bytes"].as_u64() < Some(1000));
    assert_sound(&backup);
}

#[test]
fn a_run_outlasts_a_change_of_leader_and_its_folder_opens_as_a_lone_broker() {
    let (mut set, folder) = (Set::start(3, &["--segment-size=256KiB"]), scratch_folder());
    let follower = set.follower();
    set[follower].ok("send orders -q 0 first");
    let large = (0..32).map(|number| Message::new(format!("{number:32000}")));
    set[follower].connect().send_all("orders", 0, large);
    let run = pause_in_the_middle(&set[follower], folder.path());

    set.kill_leader();
    let_finish(run);
    set[follower].ok("send orders -q 0 last");
    let second = back_up(&set[follower], folder.path());

    assert!(second["copied_bytes"].as_u64() < Some(100_000), "{second}");
    let lone = open_copy(folder.path());
    lone.ok("send orders -q 0 alone");
    let read = lone.ok("consume orders --raw");
    assert!(read.lines().count() == 35 && read.ends_with("last\nalone\n"));
}

#[test]
fn each_broker_of_a_cluster_gets_a_folder() {
    let (names, folder) = (NameServer::start(), scratch_folder());
    let (all, one) = (folder.path().join("all"), folder.path().join("one"));
    let [a, mut b] = ["a", "b"].map(|name| names.join(name, &[]));
    for (broker, body) in [(&a, "on a"), (&b, "on b")] {
        broker.connect().call_ok(&Request::send("orders", 0, &Message::new(body))).unwrap();
    }

    let rows = names.json(&format!("backup {}", all.display()));
    names.ok(&format!("backup {} --broker b", one.display()));

    assert_eq!(column(&rows, "folder"), json!([all.join("a"), all.join("b")]));
    assert_eq!(open_copy(&all.join("a")).ok("consume orders --raw"), "on a\n");
    assert_eq!(open_copy(&one).ok("consume orders --raw"), "on b\n");
    let again = names.json(&format!("backup {} --broker b", all.display()));
    assert_eq!(column(&again, "folder"), json!([all.join("b")]));
    refuses(&names, &one, "the backup of one broker");
    support::command(&all, &[]).run().fails(1, "name one of those");

    let listed = crate::cluster::list_broker(&names, "../out", a.broker, ["x", "y"]);
    names.fails(&format!("backup {}", all.display()), 1, "cannot be the name of a folder");
    assert!(!folder.path().join("out").exists());
    drop(listed);
    wait_until("it is not listed", || names.brokers().len() == 2);
    support::wait_until_remembered(a.connect(), "b");
    b.end(Signal::KILL);
    let partial = names.command(&format!("backup {}", all.display())).run();
    partial.fails(4, "b not backed up");
    assert!(partial.stdout.starts_with(b"a: copied and verified"), "{partial:?}");
}

#[test]
fn a_folder_that_holds_anything_else_is_refused_and_left_alone() {
    let (server, folder) = (Server::start(&[]), scratch_folder());
    let [backup, older, data] = ["backup", "older", "data"].map(|name| folder.path().join(name));
    server.ok("send orders -q 0 one");
    back_up(&server, &older);
    server.ok("send orders -q 0 two");
    back_up(&server, &backup);

    refuses(&server, folder.path(), "holds other files");
    server.fails(&format!("backup {}", server.data_dir().display()), 1, "in use");
    let other = Server::start(&[]);
    refuses(&other, &backup, "another store");
    // Its log is longer than the backup's, and starts alike.
    let restored = open_copy(&older);
    restored.ok("send orders -q 0 two-again three");
    refuses(&restored, &backup, "another store");

    copy_folder(&backup, &data);
    let mut served = Server::start_in(folder, &[]);
    served.stop();
    refuses(&server, &data, "has opened since");
}

#[test]
fn another_store_is_told_apart_even_when_retention_has_deleted_all_that_could_be_compared() {
    let (folder, flags) = (scratch_folder(), ["--retention=1s"]);
    let servers = [Server::start(&flags), Server::start(&flags)];
    back_up(&servers[0], folder.path());
    for server in &servers {
        let first = server.segments().remove(0);
        send_large(server, "orders", 20);
        server.ok("topic delete orders");
        wait_until("the first segment is gone", || !first.exists());
    }

    refuses(&servers[1], folder.path(), "another store");
    back_up(&servers[0], folder.path());
    assert_sound(folder.path());
}

#[test]
fn damage_on_the_broker_fails_the_run_and_damage_in_the_backup_can_be_mended() {
    let (server, folder) = (Server::start(&[]), scratch_folder());
    let (backup, name) = (folder.path().join("backup"), "log/00000000000000000000.log");
    let spoil = |store: &Path| {
        let file = fs::File::options().write(true).open(store.join(name)).unwrap();
        file.write_all_at(b"spoilt", 20_000).unwrap();
    };
    send_large(&server, "orders", 20);
    back_up(&server, &backup);

    spoil(&backup);
    ringmq("store verify --data-dir").arg(&backup).run().fails(1, "damaged");
    fs::remove_file(backup.join(name)).unwrap();
    back_up(&server, &backup);
    assert_sound(&backup);

    spoil(&server.data_dir());
    let words = format!("backup {}", folder.path().join("second").display());
    server.fails(&words, 1, &format!("{name} is damaged"));
}

#[test]
fn only_a_super_user_may_back_up_and_bad_requests_are_refused() {
    let (mut guarded, folder) = (Guarded::start(), scratch_folder());
    guarded.add_user("shop", &[rule("*", "All", "Allow")]);
    let backup_as = |user: &str| {
        let mut command = guarded.server.command(&format!("backup -u {user}"));
        command.arg(folder.path()).env("RINGMQ_SECRET", credentials(user).secret).run()
    };

    backup_as("shop").fails(5, "code 16");
    backup_as("admin").ok();

    assert_sound(folder.path());
    let read = |file: &str, offset: u64, length: u32| {
        let read = Request::new(request::BACKUP).field("step", "read").field("file", file);
        read.field("offset", offset).field("length", length)
    };
    let list = Request::new(request::BACKUP).field("step", "list");
    for (request, code) in [
        (read("0-0", 0, 4), response::SUCCESS),
        (read("../tls-key.pem", 0, 4), response::INVALID_PARAMETER),
        (read("0-0", 0, u32::MAX), response::INVALID_PARAMETER),
        (read("0-0", u64::MAX, 4), response::NOT_FOUND),
        (read("checkpoint-9", 0, 4), response::NOT_FOUND),
        (list.clone().field("format", 99), response::NOT_SUPPORTED),
        (list.field("step", "write"), response::INVALID_PARAMETER),
    ] {
        assert_eq!(guarded.admin.call(&request).unwrap().code(), code, "{request:?}");
    }
}

#[test]
fn a_backup_has_the_settings_that_were_changed_by_request_and_is_audited() {
    let (server, folder) = (Server::start(&[]), scratch_folder());
    let change = Request::new(request::UPDATE_BROKER_CONFIG);
    server.connect().call_ok(&change.body("retention=900h")).unwrap();

    back_up(&server, folder.path());

    let kept = fs::read_to_string(folder.path().join("changed-settings.json")).unwrap();
    assert!(kept.contains("900h"), "{kept}");
    assert_sound(folder.path());
    assert!(server.ok("audit").contains("broker.backup"));
}
