//! The protocol adapters: Remoting, gRPC and HTTP. Each reads its connections, turns requests into
//! calls on `Broker`, and writes the replies.

pub mod adapter;
pub mod addresses;
pub mod awaited_sends;
pub mod budget;
pub mod grpc;
pub mod http;
mod quotas;
pub mod remoting;
