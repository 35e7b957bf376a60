//! The one rule by which a limit that many share is divided.
//!
//! The less room is left, the smaller the holder that is refused. One holder alone is stopped at 88%
//! of the limit. With a 16th left, those that hold over a quarter are refused, and with a 64th left,
//! those that hold over a 64th. So the largest always stops first, and even many large ones in a row
//! leave room for the small.

/// Whether someone who has `held` may take more of a limit, of which all together have `used`.
pub fn has_room(held: usize, used: usize, limit: usize) -> bool {
    let free = limit.saturating_sub(used) as u128;
    free > 0 && held as u128 * limit as u128 <= (8 * free).saturating_pow(2)
}

/// The most that one holder can come to, if the others stay at `others`.
pub fn most_for_one(others: usize, limit: usize) -> usize {
    let (mut low, mut high) = (0, limit.saturating_sub(others));
    while low < high {
        let held = low + (high - low) / 2;
        if has_room(held, others + held, limit) { low = held + 1 } else { high = held }
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 1_000_000;

    #[test]
    fn one_holder_alone_gets_most_of_a_limit() {
        assert_eq!(most_for_one(0, LIMIT) / 10_000, 88);
        assert_eq!([1, 2].map(|limit| most_for_one(0, limit)), [1, 2]);
    }

    #[test]
    fn the_largest_holder_is_refused_while_a_smaller_one_goes_on() {
        assert!(!has_room(600_000, 910_000, LIMIT) && has_room(310_000, 910_000, LIMIT));
    }

    #[test]
    fn a_hundred_holders_that_each_take_all_they_can_leave_room_for_another() {
        let used = (0..100).fold(0, |used, _| used + most_for_one(used, LIMIT));
        assert!(most_for_one(used, LIMIT) > 0 && used < LIMIT);
    }
}
