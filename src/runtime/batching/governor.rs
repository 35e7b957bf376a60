//! Chooses the batching interval from the CPU time that the host withholds from this virtual
//! machine, which Linux calls steal.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{fs, io};

const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// Batching starts when this much is stolen in a second. Less is normal on a shared host.
const STOLEN_TO_START: Duration = Duration::from_millis(15);
/// The interval grows when this much is stolen in a second, since the pauses then show in the p99.
const STOLEN_TO_GROW: Duration = Duration::from_millis(10);
const SAMPLES_PER_SECOND: u32 = 10;
/// The unit of the times in `/proc/stat`.
const TICK: Duration = Duration::from_millis(10);
/// The intervals to try, in microseconds. Below 500, no CPU is idle for long enough to sleep.
const INTERVALS: [u32; 7] = [0, 500, 750, 1000, 1250, 1500, 2000];
/// How many samples without steal must pass before a shorter interval is tried.
const FIRST_BACKOFF: u32 = 2 * SAMPLES_PER_SECOND;
/// Each failed try costs a few pauses, so the wait before the next one grows by this factor.
const BACKOFF_GROWTH: u32 = 8;
const LONGEST_BACKOFF: u32 = 600 * SAMPLES_PER_SECOND;
/// The broker is busy if it takes this many sends between two samples. With fewer, batching would
/// delay them without saving many wake-ups.
const BUSY_SENDS: usize = 300;

static INTERVAL_MICROS: AtomicU32 = AtomicU32::new(0);
/// Two counts since the last sample: the sends that an interval would not apply to, and those that
/// it would.
static SENDS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static WATCHER: OnceLock<Thread> = OnceLock::new();

/// The current interval, which is zero while the host steals no time.
pub(super) fn interval() -> Duration {
    Duration::from_micros(INTERVAL_MICROS.load(Relaxed).into())
}

pub(super) fn count_sends(sends: usize, may_keep_interval: bool) {
    let before = SENDS[usize::from(may_keep_interval)].fetch_add(sends, Relaxed);
    if may_keep_interval && before < BUSY_SENDS && before + sends >= BUSY_SENDS {
        WATCHER.get().into_iter().for_each(Thread::unpark);
    }
}

/// Whether the sends since the last call were many, and mostly of the kind that an interval helps.
fn take_busy() -> bool {
    let [others, helped] = SENDS.each_ref().map(|count| count.swap(0, Relaxed));
    helped >= BUSY_SENDS.max(3 * others)
}

/// Without this call, or without `/proc/stat`, there is never an interval.
pub fn start_governor(longest: Duration) -> io::Result<()> {
    let longest = longest.as_micros().try_into().unwrap_or(u32::MAX);
    let watcher = thread::Builder::new().name("batching".into()).spawn(move || watch(longest))?;
    WATCHER.get_or_init(|| watcher.thread().clone());
    Ok(())
}

/// Samples only while the broker is busy, so that an idle broker stays asleep.
fn watch(longest_micros: u32) {
    let read = || Steal::parse(&fs::read_to_string("/proc/stat").ok()?);
    let stays_busy = || {
        thread::sleep(SAMPLE_EVERY);
        take_busy()
    };
    let (mut governor, mut micros) = (Governor::default(), 0);
    loop {
        thread::park();
        // Discard the count so far, since it may have built up over a long time.
        take_busy();
        let mut before = None;
        while stays_busy() {
            let Some(after) = read() else { break };
            // The first period ran without an interval, so it says nothing about the current one.
            if let Some(stolen) = before.as_ref().map(|before| after.since(before)) {
                let old = std::mem::replace(&mut micros, governor.sample(stolen));
                match (old == 0, micros == 0) {
                    (true, false) => tracing::info!("the host withholds CPU time: batching sends"),
                    (false, true) => tracing::info!("the host is calm again: sends do not wait"),
                    _ => {}
                }
            }
            INTERVAL_MICROS.store(micros.min(longest_micros), Relaxed);
            before = Some(after);
        }
        INTERVAL_MICROS.store(0, Relaxed);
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

    /// The time that was stolen from each CPU, on average, between the two readings.
    fn since(&self, before: &Self) -> Duration {
        TICK * self.ticks.saturating_sub(before.ticks).try_into().unwrap_or(u32::MAX) / self.cpus
    }
}

/// Searches for the shortest interval at which no time is stolen. It counts samples and not time,
/// because a lack of steal proves nothing while the broker is idle.
#[derive(Default)]
struct Governor {
    /// An index into `INTERVALS`.
    level: usize,
    /// How often in a row each interval has been too short.
    failures: [u32; INTERVALS.len()],
    samples_at_level: u32,
    stolen: Duration,
}

impl Governor {
    /// Takes the time stolen from the average CPU since the last sample, and returns the interval
    /// in microseconds.
    fn sample(&mut self, stolen: Duration) -> u32 {
        if self.samples_at_level.is_multiple_of(SAMPLES_PER_SECOND) {
            self.stolen = Duration::ZERO;
        }
        self.stolen += stolen;
        self.samples_at_level = self.samples_at_level.saturating_add(1);
        if self.stolen >= if self.level == 0 { STOLEN_TO_START } else { STOLEN_TO_GROW } {
            let failures = &mut self.failures[self.level];
            let had_held = self.samples_at_level > FIRST_BACKOFF;
            *failures = if had_held { 1 } else { failures.saturating_add(1) };
            self.move_to((self.level + 1).min(INTERVALS.len() - 1));
        } else if self.level > 0 && self.samples_at_level >= self.backoff_for(self.level - 1) {
            self.failures[self.level] = 0;
            self.move_to(self.level - 1);
        }
        INTERVALS[self.level]
    }

    /// How many samples to wait before trying a level again. A single failure may be chance, except
    /// with no interval at all, where the pauses are longest.
    fn backoff_for(&self, level: usize) -> u32 {
        let repeats = self.failures[level].saturating_sub(u32::from(level > 0));
        BACKOFF_GROWTH.saturating_pow(repeats).saturating_mul(FIRST_BACKOFF).min(LONGEST_BACKOFF)
    }

    fn move_to(&mut self, level: usize) {
        (self.level, self.samples_at_level) = (level, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The interval after each sample. The host is modelled as a function from the sample's number
    /// and the interval to the milliseconds stolen.
    fn intervals(samples: u32, host: impl Fn(u32, u32) -> u64) -> Vec<u32> {
        let (mut governor, mut interval) = (Governor::default(), 0);
        let sample = |number| {
            interval = governor.sample(Duration::from_millis(host(number, interval)));
            interval
        };
        (0..samples).map(sample).collect()
    }

    #[test]
    fn a_neighbours_noise_delays_nothing() {
        assert!(intervals(1000, |_, _| 1).iter().all(|&interval| interval == 0));
    }

    #[test]
    fn the_interval_grows_to_its_limit_while_time_is_stolen() {
        assert_eq!(intervals(8, |_, _| 10), [0, 500, 750, 1000, 1250, 1500, 2000, 2000]);
    }

    #[test]
    fn it_settles_on_the_shortest_interval_that_is_enough_and_tries_ever_less_often() {
        let intervals = intervals(8000, |_, interval| if interval < 750 { 20 } else { 0 });
        let too_short: Vec<_> =
            (0..intervals.len()).filter(|&sample| intervals[sample] != 750).collect();
        assert_eq!(too_short, [0, 21, 182, 1463, 7464]);
    }

    #[test]
    fn the_interval_ends_step_by_step_once_the_host_is_calm() {
        let intervals = intervals(200, |sample, _| if sample < 2 { 20 } else { 0 });
        assert_eq!(
            [intervals[20], intervals[21], intervals[180], intervals[181]],
            [750, 500, 500, 0]
        );
    }

    #[test]
    fn steal_is_the_eighth_figure() {
        let stat = "cpu  1 2 3 4 5 6 7 88 9 10\ncpu0 1 1 1\ncpu1 1 1 1\nintr 5\n";
        assert_eq!(Steal::parse(stat), Some(Steal { ticks: 88, cpus: 2 }));
        assert_eq!(Steal::parse("cpu  1 2 3\n"), None);
    }
}
