//! Finds out which timers and half messages of the sealed files still wait.
//!
//! The shards share their sets of them, and the cleaner walks those. Once the entry that ends a
//! wait is synced, the wait cannot come back. So an old answer can only keep too much.

use super::accounts::Source;
use super::{Cleaner, LivePositions};
use crate::model::{LogPosition, Now};
use crate::store::consume_queue::Place;
use crate::store::{LogFile, StoreResult};
use std::ops::Range;
use std::time::Duration;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);
/// Added to the interval for each entry, so that walking them takes a small share of the time.
const INTERVAL_PER_WAIT: Duration = Duration::from_nanos(200);
/// Bounds the memory of one count. The other files have their turn at the next.
const POSITIONS_PER_COUNT: usize = 1 << 20;

pub(super) struct Waits {
    /// The answer holds for the files that end here or before.
    pub before: LogPosition,
    pub positions: Vec<LivePositions>,
}

/// Which of these sorted ranges holds the position.
fn range_at(ranges: &[Range<LogPosition>], position: LogPosition) -> Option<usize> {
    let at = ranges.partition_point(|range| range.end <= position);
    ranges.get(at).filter(|range| range.start <= position).map(|_| at)
}

impl Waits {
    pub fn new(before: LogPosition) -> Self {
        Self { before, positions: Vec::new() }
    }

    fn each(&self, mut visit: impl FnMut(LogPosition)) {
        self.positions.iter().for_each(|walk| walk(&mut visit));
    }

    /// Sorted, as the ranges must be.
    pub fn within(&self, ranges: &[Range<LogPosition>]) -> Vec<LogPosition> {
        let mut found = Vec::new();
        self.each(|position| found.extend(range_at(ranges, position).map(|_| position)));
        found.sort_unstable();
        found
    }
}

/// The places in a file of those of its entries that are among these sorted positions.
pub(super) fn places_among(
    source: &mut Source<'_>,
    file: &LogFile,
    positions: &[LogPosition],
) -> StoreResult<Vec<Place>> {
    let mut places = source.read(file, |index| index.waiting_places())?;
    places.retain(|place| positions.binary_search(&place.position).is_ok());
    Ok(places)
}

impl Cleaner {
    /// `None` if no sealed file has an entry that waits.
    pub(super) fn waits_due(&self) -> Option<Duration> {
        let count: usize = self.accounts.files.values().map(|file| file.waits).sum();
        let usual = self.settings.seal_age().clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let interval =
            if self.are_waits_wanted || self.is_urgent() { SHORTEST_INTERVAL } else { usual };
        let for_walk = INTERVAL_PER_WAIT.saturating_mul(count.try_into().unwrap_or(u32::MAX));
        (count > 0).then(|| self.waits_counted_at + interval + for_walk)
    }

    pub(super) fn count_waits(&mut self, waits: Waits, now: Now) {
        let files =
            self.accounts.files.values().filter(|it| it.waits > 0 && it.file.end <= waits.before);
        let ranges: Vec<_> = files.map(|account| account.file.id.base..account.file.end).collect();
        let mut counts = vec![0; ranges.len()];
        waits.each(|position| {
            range_at(&ranges, position).into_iter().for_each(|at| counts[at] += 1)
        });

        let (mut changed, mut positions) = (Vec::new(), 0);
        self.has_uncounted_waits = false;
        for (range, count) in ranges.into_iter().zip(counts) {
            let account = self.accounts.file_mut(range.start);
            if count == 0 {
                (account.waits, account.waiting_bytes, account.has_ended_waits) = (0, 0, true);
            } else if count != account.waits && positions < POSITIONS_PER_COUNT {
                changed.push(range);
                positions += count;
            } else {
                self.has_uncounted_waits |= count != account.waits;
            }
        }
        self.are_waits_wanted = self.has_uncounted_waits;
        let positions = if changed.is_empty() { Vec::new() } else { waits.within(&changed) };
        let mut source = Source { reader: &mut self.reader, view: &self.view, now: now.uptime };
        for range in changed {
            let account = self.accounts.file_mut(range.start);
            match places_among(&mut source, &account.file, &positions) {
                Ok(places) => {
                    let count_before = |end| positions.partition_point(|&position| position < end);
                    account.waits = count_before(range.end) - count_before(range.start);
                    account.waiting_bytes = places.iter().map(|place| u64::from(place.size)).sum();
                    account.has_ended_waits = true;
                }
                Err(error) => self.accounts.note_failure(range.start, &error, now.uptime),
            }
        }
        (self.waits, self.waits_counted_at) = (Some(waits), now.uptime);
    }
}
