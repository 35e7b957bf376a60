//! The inside of the `ringmq` and `ringmq-loadgen` commands. Not a public interface.
#![doc(hidden)]

pub mod api;
pub mod broker;
pub mod cli;
pub mod client;
pub mod cluster;
pub mod config;
pub mod disk;
pub mod metrics;
pub mod model;
pub mod peer;
pub mod replica;
pub mod runtime;
pub mod server;
pub mod store;
pub mod wire;
