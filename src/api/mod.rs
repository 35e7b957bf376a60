//! Protocol adapters: connections, mapped to the broker's operations.

pub mod adapter;
pub mod addresses;
pub mod budget;
pub mod grpc;
pub mod http;
pub mod remoting;
