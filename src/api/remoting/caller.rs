//! The few facts about a request that its reply needs, kept after the request itself is gone.

use super::misreading::Misreading;
use crate::wire::header::{Encoding, Header};

#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    pub opaque: i32,
    pub encoding: Encoding,
    pub wants_reply: bool,
    pub misreading: Option<Misreading>,
}

impl Caller {
    pub fn of(header: &Header) -> Self {
        Self {
            opaque: header.opaque,
            encoding: header.encoding,
            wants_reply: !header.is_one_way(),
            misreading: Misreading::of(header),
        }
    }

    /// Packs the caller into a send's ticket. No client misreads a send's errors, so that is left
    /// out.
    pub fn pack(self) -> u64 {
        let is_binary = self.encoding == Encoding::RocketMq;
        u64::from(self.opaque.cast_unsigned()) << 2
            | u64::from(is_binary) << 1
            | u64::from(self.wants_reply)
    }

    pub fn unpack(packed: u64) -> Self {
        let encoding = if packed & 2 == 0 { Encoding::Json } else { Encoding::RocketMq };
        Self {
            opaque: ((packed >> 2) as u32).cast_signed(),
            encoding,
            wants_reply: packed & 1 == 1,
            misreading: None,
        }
    }
}
