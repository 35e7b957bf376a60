//! What a member tells its shards when it begins or ceases to lead.

use crate::model::{Tenure, UnixMillis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoleChange {
    /// Start the services. The shard has been given every entry of the earlier leaders.
    Lead {
        tenure: Tenure,
        /// A new random number.
        key_seed: u64,
        /// The store time of the earlier leader's last frame.
        logged_at: UnixMillis,
    },
    /// Take no more requests, answer those that were taken, and then say so.
    HandOver,
    /// Drop the services. Unless a hand-over has finished, the requests in flight get no answer.
    Follow,
}
