//! Consuming: pulls and pops, the progress of each group, and what happens to a failed message.

pub mod assignment;
pub mod filter;
pub mod locks;
pub mod offsets;
pub mod pop;
pub mod pull;
pub mod retry;
pub mod unconsumed;
