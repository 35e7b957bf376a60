//! The inside of the `ringmq` and `ringmq-loadgen` commands. Not a public interface.
#![doc(hidden)]

pub mod client;
pub mod model;
pub mod wire;
pub mod disk;
pub mod store;
