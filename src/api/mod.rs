//! Protocol adapters: connections, mapped to the broker's operations.

pub mod remoting;
