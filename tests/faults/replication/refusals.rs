//! Folders and flags that would put a set's data at risk.

use super::files::{checksums, copy, stop_all};
use crate::tools::store;
use ringmq::client::Message;
use std::path::Path;
use support::{Client, Member, Server, Set, wait_until};

fn lone_store(body: &str) -> Server {
    let mut lone = Server::start(&[]);
    lone.connect().send("orders", 0, &Message::new(body)).unwrap();
    lone.stop();
    lone
}

#[track_caller]
fn assert_fails_to_start(member: &mut Member, cause: &str) {
    let logged = member.log().len();
    member.spawn(member.command());
    assert!(!member.wait_for_exit().success());
    assert!(member.log()[logged..].contains(cause), "it does not say {cause:?}");
}

/// Whether the member has ended with an error, or else stays out and gives this cause.
fn is_refused(member: &mut Member, cause: &str) -> bool {
    if let Some(status) = member.exit_status() {
        assert!(!status.success() && member.log().contains(cause));
        return true;
    }
    assert!(!member.is_ready());
    member.status().is_some_and(|status| status.problems.iter().any(|it| it.contains(cause)))
}

fn end(member: &mut Member) {
    match member.exit_status() {
        Some(_) => drop(member.wait_for_exit()),
        None => member.stop(),
    }
}

#[test]
fn ack_written_is_refused() {
    let mut set = Set::new(3, &["--ack=written"]);

    assert_fails_to_start(&mut set[0], "--ack");
}

#[test]
fn the_folder_of_a_member_is_refused_without_peers_and_by_repair() {
    let mut set = Set::start(3, &[]);
    set[set.leader()].connect().send("orders", 0, &Message::new("kept")).unwrap();
    stop_all(&mut set);
    let (data, flags) = (set[0].data_dir(), set[0].flags.clone());
    let before = checksums(&data);

    set[0].flags.retain(|flag| !flag.starts_with("--peers"));
    assert_fails_to_start(&mut set[0], "--peers");
    store(&data, &["repair"]).failure("detach");

    assert_eq!(checksums(&data), before);
    set[0].flags = flags;
    set.start_all();
    set.wait_until_all_vote();
    assert_eq!(set[set.leader()].connect().read_queue("orders", 0), ["kept"]);
}

#[test]
fn a_folder_with_the_data_of_another_broker_or_set_is_refused_and_untouched() {
    let (lone, mut other_set) = (lone_store("of a lone broker"), Set::start(3, &[]));
    let other_leader = other_set.leader();
    other_set[other_leader].connect().send("orders", 0, &Message::new("of another set")).unwrap();
    stop_all(&mut other_set);
    let mut set = Set::start(3, &[]);
    set[set.leader()].connect().send("orders", 0, &Message::new("ours")).unwrap();
    let index = set.follower();
    set[index].kill();

    for (foreign, cause) in [
        (lone.data_dir(), "messages that are not that set's"),
        (other_set[other_leader].data_dir(), "another replica set"),
    ] {
        let member = &mut set[index];
        member.wipe();
        copy(&foreign, &member.data_dir());

        member.spawn(member.command());

        wait_until("the folder is refused", || is_refused(member, cause));
        end(member);
        let [mut after, mut before] = [member.data_dir(), foreign].map(|it| checksums(&it));
        // It must open the store to find out whose that is, and each opening notes the time.
        for files in [&mut after, &mut before] {
            files.remove(Path::new("clock")).unwrap();
        }
        assert_eq!(after, before);
        assert_eq!(set[set.leader()].connect().read_queue("orders", 0), ["ours"]);
    }
}

#[test]
fn two_founders_with_data_found_nothing() {
    let stores = ["first", "second"].map(lone_store);
    let mut set = Set::new(3, &[]);
    (0..2).for_each(|index| copy(&stores[index].data_dir(), &set[index].data_dir()));

    set.members.iter_mut().for_each(|member| member.spawn(member.command()));

    for index in 0..2 {
        wait_until("the founder says why it waits", || {
            is_refused(&mut set[index], "both hold data")
        });
    }
    assert!(!set[2].is_ready());
    set.members.iter_mut().for_each(end);
    for (index, lone) in stores.iter().enumerate() {
        assert_eq!(checksums(&set[index].data_dir()), checksums(&lone.data_dir()));
    }
}
