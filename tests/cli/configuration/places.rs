//! Where a `broker.conf` puts the store, and that no broker starts empty beside its old one.

use super::{config, setting};
use crate::run::{Ran, Run, Target, ringmq};
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use support::scratch_folder;

const ROCKETMQ_LOG: &str = "00000000000000000000";

/// Runs in `folder`, which is its home too.
fn serve(folder: &Path, file: &str, flags: &str) -> Command {
    fs::write(folder.join("broker.conf"), format!("brokerName=a\n{file}")).unwrap();
    let ports = "--namesrv-port 0 --broker-port 0 --grpc-port 0";
    let mut command =
        ringmq(&format!("serve --config broker.conf {ports} --segment-size 256KiB {flags}"));
    command.current_dir(folder).env("HOME", folder).env("RINGMQ_HTTP_PORT", "0");
    command
}

/// A port is taken, so that a broker that is not refused ends too, with another cause.
fn refusal(folder: &Path, file: &str, flags: &str) -> Ran {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = serve(folder, file, flags);
    let port = taken.local_addr().unwrap().port().to_string();
    command.env("RINGMQ_HTTP_PORT", port).run()
}

fn run_against(mut serve: Command, words: &str) -> String {
    let broker = serve.start();
    let ready = broker.next_line();
    let address = ready.split(' ').find_map(|word| word.strip_prefix("namesrv=")).unwrap();
    address.parse::<SocketAddr>().unwrap().ok(words)
}

fn touch(folder: &Path, name: &str) {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join(name), "").unwrap();
}

#[test]
fn the_store_goes_where_the_log_is_meant_to_be() {
    let cases = [
        ("storePathRootDir=/store\nstorePathCommitLog=/store/commitlog", "/store/ringmq"),
        ("storePathRootDir=/store\nstorePathCommitLog=/store2/log", "/store2/log/ringmq"),
        ("storePathRootDir=/store\nstorePathCommitLog=/store/../log", "/store/../log/ringmq"),
        ("storePathCommitLog=/log", "/log/ringmq"),
        ("storePathCommitLog=/log\ndata-dir=/own", "/own"),
    ];
    for (file, folder) in cases {
        assert_eq!(setting(&config("broker.conf", file, "", &[]).json(), "data-dir").0, folder);
    }
}

#[test]
fn no_broker_starts_empty_while_its_store_lies_at_the_old_place() {
    for (root, old) in [("storePathRootDir=store", "store/ringmq"), ("", "./ringmq-data")] {
        let scratch = scratch_folder();
        let folder = scratch.path();
        run_against(serve(folder, root, ""), "send orders hello");
        let file = format!("{root}\nstorePathCommitLog=log");

        refusal(folder, &file, "").fails(1, &format!("a ringmq store lies in {old}"));

        fs::create_dir(folder.join("log")).unwrap();
        fs::rename(folder.join(old), folder.join("log/ringmq")).unwrap();
        assert!(run_against(serve(folder, &file, ""), "consume orders -g a").contains("hello"));
        refusal(folder, "", "--data-dir log").fails(1, "a ringmq store lies in log/ringmq");
    }
}

#[test]
fn no_broker_starts_empty_beside_rocketmqs_store_unless_it_is_given_a_folder() {
    let cases = [
        ("", "", "store/commitlog", ROCKETMQ_LOG),
        ("", "--data-dir old", "old/commitlog", ROCKETMQ_LOG),
        ("storePathRootDir=old", "", "old/commitlog", ROCKETMQ_LOG),
        ("storePathRootDir=old", "", "old/consumequeue", "orders"),
        ("storePathCommitLog=log", "", "log", ROCKETMQ_LOG),
        ("readOnlyCommitLogStorePaths=a,b", "", "b", ROCKETMQ_LOG),
    ];
    for (file, flags, old, name) in cases {
        let folder = scratch_folder();
        touch(&folder.path().join(old), name);
        refusal(folder.path(), file, flags).fails(1, &format!("{old} holds messages of Apache"));
    }

    let (folder, file) = (scratch_folder(), "storePathRootDir=old");
    touch(&folder.path().join("old/commitlog"), ROCKETMQ_LOG);
    run_against(serve(folder.path(), file, "--data-dir old/ringmq"), "send orders hello");
    // From then on the file alone leads to that store.
    assert!(run_against(serve(folder.path(), file, ""), "consume orders -g a").contains("hello"));
}

#[test]
fn a_log_folder_that_is_another_disk_is_not_passed_over() {
    let (folder, other_disk) = (scratch_folder(), tempfile::tempdir_in("/dev/shm").unwrap());
    std::os::unix::fs::symlink(&other_disk, folder.path().join("commitlog")).unwrap();
    refusal(folder.path(), "storePathRootDir=.", "").fails(1, "on another disk");
}
