//! Sets the beat from the CPU time that the host withholds, which Linux calls steal.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{fs, io};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// Less than this share of all CPU time is an ordinary neighbour's noise.
const STOLEN_SHARE: f64 = 0.015;
const STOLEN_OVER: Duration = Duration::from_secs(1);
/// `/proc/stat` counts in these.
const TICK: Duration = Duration::from_millis(10);
/// A shorter beat leaves no CPU idle for long enough to go to sleep.
const SHORTEST_BEAT: Duration = Duration::from_millis(1);
const LONGEST_BEAT: Duration = Duration::from_millis(2);
const STEP: Duration = Duration::from_micros(250);
/// Each try of a shorter beat may cost a few stops, so tries are rare.
const CALM_FOR_A_STEP: Duration = Duration::from_secs(15);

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
    let (mut governor, started) = (Governor::default(), Instant::now());
    loop {
        thread::park();
        let mut before = read()?;
        while HAS_BUSY_CONNECTION.swap(false, Relaxed) {
            thread::sleep(LOOK_INTERVAL);
            let after = read()?;
            let ticks = after.ticks.saturating_sub(before.ticks).try_into().unwrap_or(u32::MAX);
            let new = governor.look(TICK * ticks / after.cpus, started.elapsed());
            let old = BEAT_MICROS.swap(new.as_micros() as u32, Relaxed);
            match (old == 0, new.is_zero()) {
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

#[derive(Default)]
struct Governor {
    beat: Duration,
    stolen: Duration,
    counted_since: Duration,
    calm_since: Duration,
}

impl Governor {
    /// `stolen` is from the average CPU, since the last look.
    fn look(&mut self, stolen: Duration, now: Duration) -> Duration {
        if now > self.counted_since + STOLEN_OVER {
            (self.stolen, self.counted_since) = (Duration::ZERO, now);
        }
        self.stolen += stolen;
        while !self.beat.is_zero() && now >= self.calm_since + CALM_FOR_A_STEP {
            self.calm_since += CALM_FOR_A_STEP;
            self.beat = if self.beat > SHORTEST_BEAT { self.beat - STEP } else { Duration::ZERO };
        }
        if self.stolen >= STOLEN_OVER.mul_f64(STOLEN_SHARE) {
            self.beat = (self.beat + STEP).clamp(SHORTEST_BEAT, LONGEST_BEAT);
            (self.stolen, self.counted_since, self.calm_since) = (Duration::ZERO, now, now);
        }
        self.beat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The beat in microseconds after each look, of which there are ten a second.
    fn beats(stolen_millis: impl IntoIterator<Item = u64>) -> Vec<u128> {
        let mut governor = Governor::default();
        let look = |(stolen, look)| {
            governor.look(Duration::from_millis(stolen), LOOK_INTERVAL * look).as_micros()
        };
        stolen_millis.into_iter().zip(1..).map(look).collect()
    }

    #[test]
    fn a_neighbours_noise_paces_nothing() {
        assert!(beats([1; 1000]).iter().all(|&beat| beat == 0));
    }

    #[test]
    fn the_beat_grows_to_its_limit_while_time_is_stolen() {
        assert_eq!(beats([10, 10, 20, 20, 20, 20, 20]), [0, 1000, 1250, 1500, 1750, 2000, 2000]);
    }

    #[test]
    fn pacing_ends_step_by_step_once_the_host_is_calm() {
        let beats = beats([20, 20].into_iter().chain([0; 300]));
        assert_eq!([beats[150], beats[151], beats[300], beats[301]], [1250, 1000, 1000, 0]);
    }

    #[test]
    fn steal_is_the_eighth_figure() {
        let stat = "cpu  1 2 3 4 5 6 7 88 9 10\ncpu0 1 1 1\ncpu1 1 1 1\nintr 5\n";
        assert_eq!(Steal::parse(stat), Some(Steal { ticks: 88, cpus: 2 }));
        assert_eq!(Steal::parse("cpu  1 2 3\n"), None);
    }
}
