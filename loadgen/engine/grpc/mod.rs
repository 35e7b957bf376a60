//! RocketMQ 5's gRPC API, spoken as its producer and its simple consumer speak it.

mod channel;
mod consumers;
mod fields;
mod http2;
mod sends;

pub use consumers::GrpcConsumers;
pub use sends::GrpcSends;
