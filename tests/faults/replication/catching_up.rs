//! A member that lacks part of the log gets it with no command, while producers go on.

use super::files::{assert_equal_logs, copy, segments};
use super::load::Load;
use super::make_leader;
use ringmq::client::Message;
use std::fs;
use support::{Client, Set, scratch_folder, wait_until};

/// Starts the members, and kills the leader once they vote. Each must then hold every message.
fn catch_up(set: &mut Set, returning: &[usize], loads: &mut [Load]) {
    catch_up_once(set, returning, loads, |_| true);
}

/// Until `has_begun`, the members may still pass for being in step.
fn catch_up_once(
    set: &mut Set,
    returning: &[usize],
    loads: &mut [Load],
    has_begun: impl Fn(&Set) -> bool,
) {
    let term = |set: &Set| set[set.leader()].status().unwrap().term;
    let load = loads.last().unwrap();
    // For a moment the leader still counts a member that has just died as in step.
    wait_until("the leader misses them", || {
        let members = set[set.leader()].status().unwrap().members;
        members.iter().filter(|it| !it.is_in_step).count() >= returning.len()
    });
    let (term_before, failures_before) = (term(set), load.failures());

    returning.iter().for_each(|&index| set[index].start());
    wait_until("they have begun", || has_begun(set) || term(set) != term_before);
    set.wait_until_all_vote();

    load.wait_for_acks(5);
    // A machine that is too busy causes elections of its own.
    if term(set) == term_before {
        assert_eq!(load.failures(), failures_before, "catching up has failed sends");
    }
    let leader = set.leader();
    let listed = set[leader].status().unwrap().members;
    assert_eq!(listed.len(), set.members.len(), "a member has not been replaced: {listed:?}");
    set[leader].kill();
    load.wait_for_acks(5);
    for &index in returning.iter().filter(|&&index| index != leader) {
        make_leader(set, index);
        loads.iter().for_each(|load| load.audit(&set[index]));
    }
    loads.iter_mut().for_each(Load::stop);
    assert_equal_logs(set);
}

fn start(count: usize, flags: &[&str]) -> (Set, Load) {
    let set = Set::start(count, flags);
    let load = Load::start(&set, "orders");
    load.wait_for_acks(14);
    (set, load)
}

#[test]
fn after_a_short_absence() {
    let (mut set, load) = start(3, &[]);
    let away = set.follower();
    set[away].kill();
    load.wait_for_acks(25);

    catch_up(&mut set, &[away], &mut [load]);
}

#[test]
fn after_an_absence_in_which_retention_has_deleted_what_it_missed() {
    let (mut set, mut early) = start(3, &["--retention=300ms"]);
    early.stop();
    let (away, leader) = (set.follower(), set.leader());
    set[away].kill();
    let filler = (0..100).map(|_| Message::new([b' '; 16 << 10]));
    set[leader].connect().send_all("filler", 0, filler);
    let has_gap = |index: usize| {
        let base = |it: &std::path::Path| it.file_stem()?.to_str()?.parse::<u64>().ok();
        let segments = segments(&set[index].data_dir());
        let bases = Vec::from_iter(segments.iter().filter_map(|it| base(&it.path)));
        bases.windows(2).any(|pair| pair[1] - pair[0] > 1 << 20)
    };
    wait_until("the others have deleted the filler", || set.running().into_iter().all(has_gap));
    let late = Load::start(&set, "payments");
    late.wait_for_acks(14);

    catch_up(&mut set, &[away], &mut [early, late]);
}

#[test]
fn after_a_wipe() {
    let (mut set, load) = start(3, &[]);
    let wiped = set.follower();
    set[wiped].kill();
    set[wiped].wipe();

    catch_up(&mut set, &[wiped], &mut [load]);
}

#[test]
fn after_two_of_five_are_wiped() {
    let (mut set, load) = start(5, &[]);
    let wiped = [set.follower(), set.leader()];
    for index in wiped {
        set[index].kill();
        set[index].wipe();
    }
    load.wait_for_acks(5);

    catch_up(&mut set, &wiped, &mut [load]);
}

fn restore(keeps_identity: bool) {
    let ((mut set, load), backup) = (start(3, &[]), scratch_folder());
    let restored = set.follower();
    set[restored].stop();
    copy(&set[restored].data_dir(), backup.path());
    if !keeps_identity {
        fs::remove_file(backup.path().join("replica")).unwrap();
    }
    set[restored].start();
    load.wait_for_acks(20);
    set.wait_until_all_vote();
    load.wait_for_acks(5);
    set[restored].kill();
    set[restored].wipe();
    copy(backup.path(), &set[restored].data_dir());

    let has_begun = |set: &Set| !keeps_identity || set[restored].log().contains("its set anew");
    catch_up_once(&mut set, &[restored], &mut [load], has_begun);
}

#[test]
fn after_a_restore_from_a_backup() {
    restore(false);
}

/// The leader remembers that this member had more than it has now.
#[test]
fn after_a_restore_from_a_backup_that_wrongly_holds_the_file_replica() {
    restore(true);
}
