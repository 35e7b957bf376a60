//! Sets the beat from the CPU time that the host withholds, which Linux calls steal.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{fs, io};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// In a second. Less is an ordinary neighbour's noise.
const STOLEN_TO_START: Duration = Duration::from_millis(15);
/// In a second. From here on the stops reach the p99.
const STOLEN_TO_GROW: Duration = Duration::from_millis(10);
const LOOKS_IN_A_SECOND: u32 = 10;
/// `/proc/stat` counts in these.
const TICK: Duration = Duration::from_millis(10);
/// In microseconds. Under 500, no CPU is idle for long enough to go to sleep.
const BEATS: [u32; 7] = [0, 500, 750, 1000, 1250, 1500, 2000];
/// Calm looks before a shorter beat is tried.
const FIRST_PATIENCE: u32 = 2 * LOOKS_IN_A_SECOND;
/// Each try that fails costs a few stops, so the next waits longer.
const PATIENCE_GROWTH: u32 = 8;
const MOST_PATIENCE: u32 = 600 * LOOKS_IN_A_SECOND;

static BEAT_MICROS: AtomicU32 = AtomicU32::new(0);
static HAS_BUSY_CONNECTION: AtomicBool = AtomicBool::new(false);
static WATCHER: OnceLock<Thread> = OnceLock::new();

/// Zero while nothing is paced.
pub(super) fn beat() -> Duration {
    Duration::from_micros(BEAT_MICROS.load(Relaxed).into())
}

pub(super) fn note_busy_connection() {
    if !HAS_BUSY_CONNECTION.load(Relaxed) {
        HAS_BUSY_CONNECTION.store(true, Relaxed);
        WATCHER.get().into_iter().for_each(Thread::unpark);
    }
}

/// Without this call, or without `/proc/stat`, nothing is paced.
pub fn start_pacing() -> io::Result<()> {
    let watcher = thread::Builder::new().name("pacing".into()).spawn(watch)?;
    WATCHER.get_or_init(|| watcher.thread().clone());
    Ok(())
}

/// Looks only while a connection is busy, so an idle broker stays asleep.
fn watch() -> Option<()> {
    let read = || Steal::parse(&fs::read_to_string("/proc/stat").ok()?);
    let mut governor = Governor::default();
    loop {
        thread::park();
        let mut before = read()?;
        while HAS_BUSY_CONNECTION.swap(false, Relaxed) {
            thread::sleep(LOOK_INTERVAL);
            let after = read()?;
            let ticks = after.ticks.saturating_sub(before.ticks).try_into().unwrap_or(u32::MAX);
            let new = governor.look(TICK * ticks / after.cpus);
            let old = BEAT_MICROS.swap(new, Relaxed);
            match (old == 0, new == 0) {
                (true, false) => tracing::info!("the host withholds CPU time: pacing busy senders"),
                (false, true) => tracing::info!("the host is calm again: no sender is paced"),
                _ => {}
            }
            before = after;
        }
    }
}

#[derive(Debug, PartialEq)]
struct Steal {
    ticks: u64,
    cpus: u32,
}

impl Steal {
    fn parse(stat: &str) -> Option<Self> {
        let mut rows = stat.lines().filter(|row| row.starts_with("cpu"));
        let ticks = rows.next()?.split_whitespace().nth(8)?.parse().ok()?;
        Some(Self { ticks, cpus: rows.count().max(1) as u32 })
    }
}

/// Searches for the shortest beat at which no time is stolen. It counts looks, not time, since a
/// calm host proves nothing while the broker is idle.
#[derive(Default)]
struct Governor {
    /// An index into `BEATS`.
    level: usize,
    /// How often in a row each beat has been too short.
    failures: [u32; BEATS.len()],
    looks_at_level: u32,
    stolen: Duration,
}

impl Governor {
    /// `stolen` is from the average CPU, since the last look. Returns the beat in microseconds.
    fn look(&mut self, stolen: Duration) -> u32 {
        if self.looks_at_level.is_multiple_of(LOOKS_IN_A_SECOND) {
            self.stolen = Duration::ZERO;
        }
        self.stolen += stolen;
        self.looks_at_level = self.looks_at_level.saturating_add(1);
        if self.stolen >= if self.level == 0 { STOLEN_TO_START } else { STOLEN_TO_GROW } {
            let failures = &mut self.failures[self.level];
            let had_held = self.looks_at_level > FIRST_PATIENCE;
            *failures = if had_held { 1 } else { failures.saturating_add(1) };
            self.move_to((self.level + 1).min(BEATS.len() - 1));
        } else if self.level > 0 && self.looks_at_level >= self.patience_for(self.level - 1) {
            self.failures[self.level] = 0;
            self.move_to(self.level - 1);
        }
        BEATS[self.level]
    }

    /// One failure may be chance. But without a beat the stops are longest.
    fn patience_for(&self, level: usize) -> u32 {
        let doubts = self.failures[level].saturating_sub(u32::from(level > 0));
        PATIENCE_GROWTH.saturating_pow(doubts).saturating_mul(FIRST_PATIENCE).min(MOST_PATIENCE)
    }

    fn move_to(&mut self, level: usize) {
        (self.level, self.looks_at_level) = (level, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The beat after each look, on a host that steals so many milliseconds at a look and a beat.
    fn beats(looks: u32, host: impl Fn(u32, u32) -> u64) -> Vec<u32> {
        let (mut governor, mut beat) = (Governor::default(), 0);
        let look = |number| {
            beat = governor.look(Duration::from_millis(host(number, beat)));
            beat
        };
        (0..looks).map(look).collect()
    }

    #[test]
    fn a_neighbours_noise_paces_nothing() {
        assert!(beats(1000, |_, _| 1).iter().all(|&beat| beat == 0));
    }

    #[test]
    fn the_beat_grows_to_its_limit_while_time_is_stolen() {
        assert_eq!(beats(8, |_, _| 10), [0, 500, 750, 1000, 1250, 1500, 2000, 2000]);
    }

    #[test]
    fn it_settles_on_the_shortest_beat_that_is_enough_and_tries_ever_less_often() {
        let beats = beats(8000, |_, beat| if beat < 750 { 20 } else { 0 });
        let too_short: Vec<_> = (0..beats.len()).filter(|&look| beats[look] != 750).collect();
        assert_eq!(too_short, [0, 21, 182, 1463, 7464]);
    }

    #[test]
    fn pacing_ends_step_by_step_once_the_host_is_calm() {
        let beats = beats(200, |look, _| if look < 2 { 20 } else { 0 });
        assert_eq!([beats[20], beats[21], beats[180], beats[181]], [750, 500, 500, 0]);
    }

    #[test]
    fn steal_is_the_eighth_figure() {
        let stat = "cpu  1 2 3 4 5 6 7 88 9 10\ncpu0 1 1 1\ncpu1 1 1 1\nintr 5\n";
        assert_eq!(Steal::parse(stat), Some(Steal { ticks: 88, cpus: 2 }));
        assert_eq!(Steal::parse("cpu  1 2 3\n"), None);
    }
}
