//! Acknowledged means stored: random traffic, disk faults and crashes, checked against a model.

mod acks;
mod audit;
mod model;
mod replication;
mod run;
mod sends;
mod traffic;
mod waits;

use crate::harness::{Planted, for_seeds};
use ringmq::store::AckMode;
use run::{CRASHES, Run};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What the runs must have met, or they would pass without showing much.
const EVENTS: [&str; 18] = [
    "acks",
    "audits behind retention",
    "changes refused with the reserve used up",
    "clean stops",
    "commits",
    CRASHES,
    "crashes in recovery",
    "crashes inside a disk call",
    "damaged indexes",
    "disk errors",
    "power cuts",
    "recalls",
    "repeated sends",
    "rollbacks",
    "sends refused on a full disk",
    "states compared with the log's",
    "stepped clocks",
    "timers delivered",
];

type EventCounts = BTreeMap<&'static str, u64>;

fn play(seed: u64, ack: AckMode, planted: Option<Planted>) -> Run {
    Run::play(seed, |config| (config.store.ack, config.planted) = (ack, planted))
}

fn add(total: &mut EventCounts, run: Run) {
    run.model
        .event_counts
        .into_iter()
        .for_each(|(event, count)| *total.entry(event).or_default() += count);
}

fn search(seeds: u64, ack: AckMode) {
    let mut event_counts = EventCounts::new();
    for_seeds(seeds, |seed| add(&mut event_counts, play(seed, ack, None)));
    if ["SIM_SEED", "SIM_SEEDS"].iter().all(|name| std::env::var(name).is_err()) {
        assert_eq!(Vec::from_iter(event_counts.into_keys()), EVENTS);
    }
}

#[test]
fn with_durable_acks_no_crash_loses_what_was_acknowledged() {
    search(120, AckMode::Durable);
}

#[test]
fn with_written_acks_only_a_power_cut_loses_anything_and_only_the_last_100_ms() {
    search(120, AckMode::Written);
}

#[test]
fn dropping_the_services_at_any_moment_loses_nothing_that_was_acknowledged() {
    let mut interrupted = 0;
    for_seeds(40, |seed| {
        let counts = Run::play_with_dropped_services(seed).model.event_counts;
        interrupted += counts.get("requests dropped with the services").unwrap_or(&0);
    });
    assert!(interrupted > 0);
}

#[test]
fn rare_runs_agree_with_the_model() {
    // A timer falls due right after a start, and a power cut takes its delivery back.
    play(668, AckMode::Written, None);
    // The clock goes back between a timer's release and its stamp.
    play(1048, AckMode::Written, None);
    // The sync of a new data folder's name fails.
    play(2091, AckMode::Durable, None);
    // Retention deletes a segment in the middle of an audit.
    play(1050, AckMode::Durable, None);
}

/// Runs each seed in both ack modes, on every CPU. `SIM_CRASHES` sets another number of crashes,
/// and `SIM_FIRST_SEED` another start.
#[test]
#[ignore = "takes minutes"]
fn a_hundred_thousand_crash_points() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (wanted, first) =
        (number("SIM_CRASHES").unwrap_or(100_000), number("SIM_FIRST_SEED").unwrap_or(0));
    let (next_seed, event_counts, failed) =
        (AtomicU64::new(first), Mutex::new(EventCounts::new()), Mutex::new(Vec::new()));
    let work = || {
        while event_counts.lock().unwrap().get(CRASHES) < Some(&wanted)
            && failed.lock().unwrap().is_empty()
        {
            let seed = next_seed.fetch_add(1, Relaxed);
            for ack in [AckMode::Durable, AckMode::Written] {
                match std::panic::catch_unwind(|| play(seed, ack, None)) {
                    Ok(run) => add(&mut event_counts.lock().unwrap(), run),
                    Err(_) => failed.lock().unwrap().push((seed, ack)),
                }
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    println!(
        "seeds {first}..{}: {:#?}",
        next_seed.into_inner(),
        event_counts.into_inner().unwrap()
    );
    assert_eq!(failed.into_inner().unwrap(), [], "repeat one with SIM_SEED");
}

#[test]
fn the_same_seed_gives_the_same_run() {
    let outcome = |seed| {
        let Run { world, model, .. } = play(seed, AckMode::Durable, None);
        assert!(model.messages.len() > 30);
        (world.disk.contents(), world.now(), world.rng.get_seed())
    };
    assert!(outcome(101) == outcome(101));
    assert!(outcome(101) != outcome(105));
}

/// A run that passes without the fault must fail with it, and for this reason.
fn assert_caught(planted: Planted, ack: AckMode, reason: &str) {
    // Writes can end out of order only where they overlap, as padded frames do.
    let large_frame_bytes = (planted == Planted::AckOutOfOrder).then_some(1);
    let play = |seed, ack, planted| {
        Run::play(seed, |config| {
            (config.store.ack, config.planted) = (ack, planted);
            large_frame_bytes.inspect(|&bytes| config.store.large_frame_bytes = bytes);
        })
    };
    let is_caught = |&seed: &u64| {
        let failure = std::panic::catch_unwind(|| drop(play(seed, ack, Some(planted)))).err();
        let text = failure.and_then(|failure| failure.downcast::<String>().ok());
        text.is_some_and(|text| text.contains(reason))
    };
    let seed = (0..300).find(is_caught).expect("no run has noticed the fault");
    println!("caught by seed {seed}");
    play(seed, ack, None);
}

#[test]
fn planted_an_ack_before_its_sync_is_caught() {
    assert_caught(Planted::AckBeforeSync, AckMode::Durable, "was acknowledged, and is lost");
}

#[test]
fn planted_an_ack_before_an_earlier_write_has_ended_is_caught() {
    assert_caught(Planted::AckOutOfOrder, AckMode::Durable, "after this one was synced");
}

#[test]
fn planted_a_retry_of_a_failed_sync_is_caught() {
    assert_caught(Planted::FailedSyncIsRetried, AckMode::Durable, "is damaged at log position");
}

#[test]
fn planted_a_segment_whose_name_is_not_synced_is_caught() {
    assert_caught(Planted::NoFolderSync, AckMode::Durable, ".log is missing");
}

#[test]
fn planted_a_recovery_that_does_not_sync_what_it_read_is_caught() {
    assert_caught(Planted::NoSyncInRecovery, AckMode::Written, "was acknowledged, and is lost");
}
