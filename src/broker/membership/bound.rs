//! A bound that the groups of a core share, and that no one group can use up.

use crate::broker::{BrokerError, BrokerResult};
use crate::runtime::warn_rarely;

pub(in crate::broker) struct GroupBound {
    pub what: &'static str,
    pub limit: usize,
}

impl GroupBound {
    /// Whether a group that has `held` of the `used` units may have `added` more. In the last eighth,
    /// a group is refused if it would hold more than is left, so the smaller ones go on.
    pub fn check(&self, group: &str, held: usize, used: usize, added: usize) -> BrokerResult<()> {
        let Self { what, limit } = *self;
        let left = limit.saturating_sub(used);
        if added == 0 || used + added <= limit / 8 * 7 || held + added <= left {
            return Ok(());
        }
        let cause = format!(
            "the broker is near its limit of {limit} {what}: group {group:?} holds {held} and asks \
             for {added} more, and the {left} that are left are kept for smaller groups"
        );
        warn_rarely!("refusing requests: {cause}");
        Err(BrokerError::NoRoom(cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_group_that_takes_all_that_it_can_leaves_half_of_the_rest() {
        let (bound, mut used) = (GroupBound { what: "locks", limit: 800 }, 0);
        let taken = [(); 4].map(|()| {
            let held = (0..).find(|&held| bound.check("g", held, used + held, 1).is_err()).unwrap();
            used += held;
            held
        });
        assert_eq!(taken, [700, 50, 25, 13]);
        assert!(bound.check("g", 0, 800, 1).is_err() && bound.check("g", 700, 800, 0).is_ok());
    }
}
