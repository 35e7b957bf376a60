//! A replica set under the same traffic and audits as a lone broker, with faults in its members and
//! its network. The harness also compares the members' logs and states at every seal.

mod faults;
mod run;
mod scenarios;

use super::{EventCounts, add};
use crate::harness::{SetPlanted, for_seeds};
use run::play;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What the runs must have met, or they would pass without showing much.
const EVENTS: [&str; 22] = [
    "acks",
    "clock skews",
    "commits",
    "crashes inside a disk call",
    "damaged files",
    "founded by a lone store",
    "full disks",
    "hand-overs",
    "kills",
    "lossy networks",
    "members added",
    "members removed",
    "one-way cuts",
    "partitions",
    "pauses",
    "power cuts of all",
    "renewals",
    "requests to a deposed leader",
    "restored backups",
    "stalled disks",
    "timers delivered",
    "wiped disks",
];

#[test]
fn no_fault_of_a_minority_loses_what_a_set_has_acknowledged() {
    let mut event_counts = EventCounts::new();
    for_seeds(24, |seed| add(&mut event_counts, play(seed, None)));
    if ["SIM_SEED", "SIM_SEEDS"].iter().all(|name| std::env::var(name).is_err()) {
        let missed = EVENTS.into_iter().filter(|event| !event_counts.contains_key(event));
        assert_eq!(Vec::from_iter(missed), [""; 0]);
    }
}

/// On every CPU. `SIM_SEEDS` sets another number, and `SIM_FIRST_SEED` another start.
#[test]
#[ignore = "takes many minutes"]
fn ten_thousand_seeds_of_a_set() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = number("SIM_FIRST_SEED").unwrap_or(0);
    let end = first + number("SIM_SEEDS").unwrap_or(10_000);
    let (next_seed, event_counts, failed) =
        (AtomicU64::new(first), Mutex::new(EventCounts::new()), Mutex::new(Vec::new()));
    let work = || {
        let seeds = std::iter::repeat_with(|| next_seed.fetch_add(1, Relaxed));
        for seed in seeds.take_while(|&seed| seed < end && failed.lock().unwrap().len() < 20) {
            match std::panic::catch_unwind(|| play(seed, None)) {
                Ok(run) => add(&mut event_counts.lock().unwrap(), run),
                Err(_) => {
                    eprintln!("seed {seed} has failed");
                    failed.lock().unwrap().push(seed);
                }
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    println!("seeds {first}..{end}: {:#?}", event_counts.into_inner().unwrap());
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "repeat one with SIM_SEED");
}

#[test]
fn the_same_seed_gives_the_same_run_of_a_set() {
    let outcome = |seed| {
        let mut world = play(seed, None).world;
        let disks =
            Vec::from_iter(world.set().machines.iter().map(|machine| machine.disk.contents()));
        (disks, world.now(), world.rng.get_seed())
    };
    assert!(outcome(3) == outcome(3));
}

fn failure_of(scenario: impl FnOnce() + std::panic::UnwindSafe) -> String {
    let failure = std::panic::catch_unwind(scenario).err();
    failure
        .and_then(|failure| failure.downcast::<String>().ok())
        .map(|text| *text)
        .unwrap_or_default()
}

/// A run that passes without the fault must fail with it, and for one of these reasons.
fn assert_caught(planted: SetPlanted, reasons: &[&str]) {
    let is_caught = |&seed: &u64| {
        let failure = failure_of(|| drop(play(seed, Some(planted))));
        reasons.iter().any(|reason| failure.contains(reason))
    };
    let seed = (0..100).find(is_caught).expect("no run has noticed the fault");
    println!("caught by seed {seed}");
    play(seed, None);
}

#[test]
fn planted_an_ack_before_the_majority_is_caught() {
    // Most often the followers notice that they lack committed frames, and stop voting.
    let reasons = ["was acknowledged", "the members' logs differ", "the set does not heal"];
    assert_caught(SetPlanted::AckBeforeMajority, &reasons);
}

#[test]
fn planted_a_vote_before_its_sync_is_caught() {
    assert_caught(SetPlanted::VoteBeforeSync, &["was given before it was saved"]);
}

#[test]
fn planted_a_renewal_with_no_round_of_heartbeats_is_caught() {
    assert_caught(SetPlanted::NoHeartbeatRound, &["a deposed leader has renewed a lock"]);
}

#[test]
fn planted_a_wiped_member_under_its_old_id_is_caught() {
    let failure = failure_of(|| scenarios::lose_the_second_copy_and_then_the_leader(0, true));
    assert!(failure.contains("was acknowledged, and is lost"), "{failure}");
}
