//! RocketMQ 5's gRPC API, spoken as its producer and its simple consumer speak it.

mod channel;
mod consumers;
mod headers;
mod http2;
mod sends;
mod transport;

pub use consumers::GrpcConsumers;
pub use sends::GrpcSends;
