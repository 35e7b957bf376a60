//! The commands' support for static topics: creating them, moving queues, and reading logic queues.

mod contents;
mod forgetting;
mod layout;
mod leaders;
mod moving;
mod rebalance;

pub use contents::Contents;
pub use forgetting::{Forget, forget, forget_everywhere, left_on, linked_to};
pub use layout::Layout;
pub use leaders::{leaders, no_leader, on_leader};
pub use moving::{COLUMNS as MOVE_COLUMNS, Move, create};
pub use rebalance::{Rebalance, move_all_off, rebalance, writable};

use super::cluster::Cluster;
use super::failure::Outcome;
use super::topic::Settings;
use std::collections::BTreeSet;

/// The static topics, on the brokers that answer.
pub fn names(cluster: &mut Cluster) -> Outcome<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for node in cluster.brokers()? {
        match cluster.topics_on::<Settings>(&node) {
            Err(failure) if failure.is_unreachable() => {}
            topics => {
                names.extend(topics?.into_iter().filter(|it| it.1.is_static()).map(|it| it.0))
            }
        }
    }
    Ok(names)
}
