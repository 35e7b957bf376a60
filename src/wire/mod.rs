//! Codecs for RocketMQ's protocols. No I/O, and for Remoting no allocation per message.

pub mod audit;
pub mod backup;
pub mod batch;
pub mod bodies;
pub mod codes;
pub mod compression;
mod cursor;
pub mod drain_status;
pub mod frame;
pub mod grpc;
pub mod header;
pub mod inspection;
pub mod java_json;
mod json_header;
pub mod mapping;
pub mod offset_id;
pub mod pop;
pub mod properties;
pub mod quotas;
pub mod record;
pub mod registration;
pub mod retention;
mod search;
pub mod sharing;
pub mod signature;
pub mod usage;
pub mod users;
pub mod waiting;

pub use cursor::Cursor;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("a frame claims {0} bytes; the limits are 4 and {max}", max = frame::MAX_BYTES)]
    FrameLength(u32),
    #[error("a header claims {0} bytes, more than its frame holds or the limit allows")]
    HeaderLength(usize),
    #[error("header encoding {0} is neither JSON (0) nor ROCKETMQ (1)")]
    Encoding(u8),
    #[error("malformed {0}")]
    Malformed(&'static str),
}
