//! Reads busy connections at a steady beat while the host withholds CPU time.
//!
//! A broker that wakes for every message keeps all its virtual CPUs awake, and its disk traffic
//! costs the host CPU too. A host with a quota then stops the whole machine for milliseconds, many
//! times a second. Reading once a beat costs the median half a beat, and makes stops fewer.

mod governor;

pub use governor::start_pacing;

use std::cell::Cell;
use std::time::Duration;

/// A slower connection would wait without saving many wake-ups.
const BUSY_SEND_SPACING: Duration = Duration::from_micros(250);
const COUNT_WITHOUT_BEAT: Duration = Duration::from_millis(1);

/// How fast one connection sends.
#[derive(Default)]
pub struct Pace {
    /// Since the last call of `rest`.
    new_sends: Cell<u32>,
    sends_in_beat: Cell<u32>,
    beat_end: Cell<Duration>,
}

impl Pace {
    pub fn count_send(&self) {
        self.new_sends.update(|sends| sends.saturating_add(1));
    }

    /// Call after a read that has emptied the socket.
    pub async fn rest(&self, now: Duration) {
        let beat = governor::beat();
        let counted_over = if beat.is_zero() { COUNT_WITHOUT_BEAT } else { beat };
        if let Some(left) = self.busy_for(counted_over, now) {
            governor::note_busy_connection();
            if !beat.is_zero() {
                // This timer always runs out, and then the executor has none again.
                glommio::timer::sleep(left).await;
            }
        }
    }

    /// What is left of the beat, if the last read brought sends and they come fast. All
    /// connections share the beat, so their sends share a write.
    fn busy_for(&self, beat: Duration, now: Duration) -> Option<Duration> {
        let sends = Some(self.new_sends.take()).filter(|&sends| sends > 0)?;
        if now >= self.beat_end.get() {
            let gone = Duration::from_nanos(now.as_nanos() as u64 % beat.as_nanos() as u64);
            self.beat_end.set(now + beat - gone);
            self.sends_in_beat.set(0);
        }
        self.sends_in_beat.update(|before| before.saturating_add(sends));
        (BUSY_SEND_SPACING * self.sends_in_beat.get() >= beat).then(|| self.beat_end.get() - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEAT: Duration = Duration::from_millis(1);

    fn read(pace: &Pace, sends: u32, micros: u64) -> Option<u128> {
        (0..sends).for_each(|_| pace.count_send());
        pace.busy_for(BEAT, Duration::from_micros(micros)).map(|left| left.as_micros())
    }

    #[test]
    fn a_fast_sender_waits_for_the_end_of_the_beat() {
        let pace = Pace::default();
        assert_eq!(read(&pace, 3, 5_100), None);
        assert_eq!(read(&pace, 1, 5_300), Some(700));
        assert_eq!(read(&pace, 7, 6_050), Some(950));
    }

    #[test]
    fn a_slow_sender_and_other_requests_never_wait() {
        let pace = Pace::default();
        assert!((0..100).all(|send| read(&pace, 1, send * 400).is_none()));
        assert!(read(&pace, 9, 50_000).is_some());
        assert_eq!(read(&pace, 0, 50_100), None);
    }
}
