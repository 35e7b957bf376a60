//! Consuming: pulls and pops, the progress of each group, and what happens to a failed message.

pub mod assignment;
pub mod filter;
pub mod locks;
pub(in crate::broker) mod progress;
pub mod pull;
pub mod retry;

pub use progress::{offsets, pop};
