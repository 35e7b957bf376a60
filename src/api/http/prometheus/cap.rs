//! Limits how many series a metric has. The keys beyond the limit are added up in one more series.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

pub(super) const SERIES: usize = 1000;

/// Two figures for each key that has a series, and their sums over the rest, if there is a rest.
pub(super) struct Capped<K> {
    pub named: Vec<(K, [u64; 2])>,
    pub rest: Option<[u64; 2]>,
}

fn add(sums: &mut Option<[u64; 2]>, [first, second]: [u64; 2]) {
    let sums = sums.get_or_insert_default();
    *sums = [sums[0] + first, sums[1] + second];
}

/// Names the rows whose first figure ranks first. Only those are sorted.
fn first_by<K: Ord, R: Ord>(mut rows: Vec<(K, [u64; 2])>, rank: fn(u64) -> R) -> Capped<K> {
    let order = |one: &(K, [u64; 2]), other: &(K, [u64; 2])| {
        (rank(one.1[0]), &one.0).cmp(&(rank(other.1[0]), &other.0))
    };
    let mut rest = None;
    if rows.len() > SERIES {
        rows.select_nth_unstable_by(SERIES, order);
        rows.drain(SERIES..).for_each(|row| add(&mut rest, row.1));
    }
    rows.sort_unstable_by(order);
    Capped { named: rows, rest }
}

/// Caps a gauge. The largest values get a series, so that the worst case always shows.
pub(super) fn largest<K: Ord>(rows: Vec<(K, [u64; 2])>) -> Capped<K> {
    first_by(rows, Reverse)
}

/// Caps a gauge whose worst value is 0.
pub(super) fn smallest<K: Ord>(rows: Vec<(K, [u64; 2])>) -> Capped<K> {
    first_by(rows, |value| value)
}

/// Caps a counter. A counter must never fall, so a key keeps its series for as long as it exists.
pub(super) struct CounterCap<K> {
    named: HashSet<K>,
    /// The figures that the rest's sums include.
    added: HashMap<K, [u64; 2]>,
    rest: Option<[u64; 2]>,
}

impl<K> Default for CounterCap<K> {
    fn default() -> Self {
        Self { named: HashSet::new(), added: HashMap::new(), rest: None }
    }
}

impl<K: Clone + Eq + Hash> CounterCap<K> {
    pub fn cap(&mut self, mut rows: Vec<(K, [u64; 2])>) -> Capped<K> {
        rows.sort_by_key(|row| Reverse(row.1[0]));
        let (mut named, others): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| self.named.contains(&row.0));
        let added = std::mem::replace(&mut self.added, HashMap::with_capacity(others.len()));
        // When there are too many keys, an idle one would hold a series that a busy one needs
        // later.
        let is_crowded = named.len() + others.len() > SERIES;
        for (key, figures) in others {
            if named.len() < SERIES && (figures[0] > 0 || !is_crowded) {
                named.push((key, figures));
                continue;
            }
            let before = added.get(&key).copied().unwrap_or_default();
            add(&mut self.rest, [0, 1].map(|at| figures[at].saturating_sub(before[at])));
            self.added.insert(key, [0, 1].map(|at| figures[at].max(before[at])));
        }
        self.named = named.iter().filter(|row| row.1[0] > 0).map(|row| row.0.clone()).collect();
        Capped { named, rest: self.rest }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_keeps_its_series_and_the_rest_never_falls() {
        let mut counter_cap = CounterCap::default();
        let first: Vec<_> = (0..SERIES).map(|key| (key, [5, 50])).collect();
        let with = |more: &[(usize, [u64; 2])]| [&first[..], more].concat();
        assert_eq!(counter_cap.cap(first.clone()).rest, None);

        let crowded = counter_cap.cap(with(&[(7_000, [9, 90]), (8_000, [1, 10])]));
        let after_a_deletion = counter_cap.cap(with(&[(8_000, [3, 30])]));

        assert_eq!((&crowded.named, crowded.rest), (&first, Some([10, 100])));
        assert_eq!(after_a_deletion.rest, Some([12, 120]));
    }

    #[test]
    fn idle_keys_leave_room_for_a_busy_one() {
        let mut counter_cap = CounterCap::default();
        let idle = || (0..SERIES).map(|key| (key, [0, 0]));
        assert_eq!(counter_cap.cap(idle().collect()).named.len(), SERIES);

        let capped = counter_cap.cap(idle().chain([(7_000, [1, 10])]).collect());

        assert_eq!(capped.named, [(7_000, [1, 10])]);
    }

    #[test]
    fn the_largest_gauges_are_named_and_nothing_is_left_out_of_the_sum() {
        let capped = largest((0..SERIES as u64 + 3).map(|key| (key, [key, 1])).collect());
        assert_eq!((capped.named[0].0, capped.rest), (SERIES as u64 + 2, Some([3, 3])));
    }
}
