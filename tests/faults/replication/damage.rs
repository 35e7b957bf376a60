//! A member mends damaged files from the others, while producers go on.

use super::files::{assert_equal_logs, copy, segments, stop_all, stored};
use super::load::Load;
use super::{ask, make_leader};
use crate::tools::{flip, store};
use ringmq::client::{Pull, Request};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use support::{Set, bodies, paths_under};

#[derive(Clone, Copy, Debug)]
enum Damage {
    FlipBits,
    Shorten,
    Delete,
}

impl Damage {
    fn inflict(self, path: &Path) {
        eprintln!("{self:?}: {}", path.display());
        let bytes = fs::read(path).unwrap();
        // Zeros at the end of a file are mostly unused.
        let used = bytes.iter().rposition(|&byte| byte != 0).map_or(bytes.len(), |it| it + 1);
        match self {
            Self::FlipBits => {
                let places = (used / 16..used).step_by(used.div_ceil(8));
                places.for_each(|place| flip(path, place as u64));
            }
            Self::Shorten => {
                File::options().write(true).open(path).unwrap().set_len(used as u64 / 2).unwrap();
            }
            Self::Delete => fs::remove_file(path).unwrap(),
        }
    }
}

/// The set is founded on a stored store, which has compacted files and a manifest from the start.
fn start() -> (Set, Load) {
    let mut set = Set::new(3, &["--retention=99y", "--stop-grace=10ms"]);
    copy(&stored("2"), &set[0].data_dir());
    set.start_all();
    set.wait_until_all_vote();
    let load = Load::start(&set, "payments");
    load.wait_for_acks(45);
    (set, load)
}

/// Some damage shows only when the file is read, so the member has to lead.
fn assert_serves_everything(set: &Set, index: usize, load: &Load) {
    set.wait_until_all_vote();
    make_leader(set, index);
    let compacted = ask(&set[index], &Request::pull(&Pull::new("readers", "orders", 0, 1)));
    assert_eq!(bodies(&compacted), ["unpaid", "unsent"]);
    load.audit(&set[index]);
    set.wait_until_all_vote();
}

/// Damages the files that `choose` finds in one member's folder, in each way in turn.
fn survive(choose: impl Fn(&Path) -> Vec<PathBuf>) {
    let (mut set, mut load) = start();
    let victim = set.follower();
    let data = set[victim].data_dir();
    for damage in [Damage::FlipBits, Damage::Shorten, Damage::Delete] {
        set[victim].stop();
        store(&data, &["verify"]).success();
        let paths = choose(&data);
        assert!(!paths.is_empty(), "the store has no such file: {:?}", set[victim].paths());
        paths.iter().for_each(|path| damage.inflict(path));

        set[victim].start();

        assert_serves_everything(&set, victim, &load);
        load.wait_for_acks(3);
    }
    load.stop();
    assert_equal_logs(&mut set);
}

fn starting_with(prefix: &str) -> impl Fn(&Path) -> Vec<PathBuf> {
    move |data| {
        let mut paths = paths_under(data.into());
        let name = |path: &Path| path.strip_prefix(data).unwrap().to_string_lossy().into_owned();
        paths.retain(|path| path.is_file() && name(path).starts_with(prefix));
        paths.retain(|path| !name(path).ends_with(".tmp"));
        paths
    }
}

/// The first segment is the stored one, and those after it hold the load's messages.
fn sealed_segment(data: &Path, number: usize) -> PathBuf {
    let segment = segments(data).swap_remove(number);
    assert!(segment.is_sealed);
    segment.path
}

#[test]
fn an_old_segment() {
    survive(|data| vec![sealed_segment(data, 1)]);
}

#[test]
fn the_newest_segment() {
    survive(|data| vec![segments(data).pop().unwrap().path]);
}

#[test]
fn a_compacted_file() {
    survive(|data| starting_with("compacted/")(data).into_iter().take(1).collect());
}

#[test]
fn the_indexes() {
    survive(starting_with("index/"));
}

#[test]
fn both_checkpoints() {
    survive(starting_with("checkpoint-"));
}

#[test]
fn the_manifest() {
    survive(starting_with("manifest"));
}

#[test]
fn the_notes_of_what_is_synced_and_of_the_running_time() {
    survive(|data| [starting_with("synced")(data), starting_with("clock")(data)].concat());
}

#[test]
fn the_file_replica() {
    survive(starting_with("replica"));
}

#[test]
fn the_file_format() {
    survive(starting_with("format"));
}

#[test]
fn a_different_segment_on_every_member() {
    let (mut set, mut load) = start();
    set.wait_until_all_vote();
    stop_all(&mut set);
    for (index, damage) in [Damage::FlipBits, Damage::Shorten, Damage::Delete].iter().enumerate() {
        damage.inflict(&sealed_segment(&set[index].data_dir(), 1 + index));
    }

    set.start_all();

    (0..3).for_each(|index| assert_serves_everything(&set, index, &load));
    load.wait_for_acks(3);
    load.stop();
    assert_equal_logs(&mut set);
}
