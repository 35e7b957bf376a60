//! The inside of the `ringmq` and `ringmq-loadgen` commands. Not a public interface.
#![doc(hidden)]

pub mod broker;
pub mod client;
pub mod disk;
pub mod model;
pub mod store;
pub mod wire;
