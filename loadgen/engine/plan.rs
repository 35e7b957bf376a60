//! Describes one run to the threads that make it.

use std::net::SocketAddr;
use std::sync::Arc;

use super::RemoteControl;
use crate::cluster::{Layout, RouteFeed};
use crate::settings::Settings;

/// Every message carries this tag.
pub const TAG: &str = "loadgen";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// Send for the warm-up and the duration, with consumers reading along.
    Live,
    /// Send this many messages, with no consumer.
    Fill(u64),
    /// Only read, to the end of each queue's offsets.
    Replay,
}

pub struct Plan<'a> {
    pub work: Work,
    pub settings: &'a Settings,
    /// The layout at the start of the run.
    pub layout: Arc<Layout>,
    pub feed: &'a RouteFeed,
    pub grpc_address: SocketAddr,
    pub topics: &'a [String],
    pub consumer_group: &'a str,
    /// If there is one, it ends the sends, and each thread keeps a ledger for it.
    pub control: Option<&'a RemoteControl>,
}

/// How many of `total` items one thread gets when they are shared round-robin.
pub fn share(total: u64, thread: usize, threads: usize) -> u64 {
    total.saturating_sub(thread as u64).div_ceil(threads as u64)
}
