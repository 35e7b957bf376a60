//! Makes the `:authority` of gRPC's C library valid, which the Python and C++ clients use.
//!
//! Given several addresses, that library puts them all there, as in `10.0.0.1:8081,10.0.0.2:8081`, and
//! h2 refuses every such call. The broker does not read this header, so its separators are overwritten
//! before h2 sees them. Its length stays, and so do the tables by which HPACK compresses later headers.

/// How the library writes the header's name. Its value follows, after its length, and is not compressed.
const NAME: &[u8] = b"\x40\x0a:authority";
/// In the first byte of a length, this means that the value is compressed. In a later one, that another
/// byte follows.
const TOP_BIT: u8 = 0x80;
/// In the first byte of a length, this means that more bytes follow.
const LONG: u8 = 0x7f;

#[derive(Clone, Copy)]
pub(super) enum AuthorityRepair {
    Name { matched: usize },
    Length,
    MoreLength { sum: usize, shift: u32 },
    Value { left: usize },
    Done,
}

impl AuthorityRepair {
    /// For the start of a HEADERS frame.
    pub const START: Self = Self::Name { matched: 0 };

    /// Takes the frame's next bytes.
    pub fn read(&mut self, bytes: &mut [u8]) {
        for byte in bytes {
            *self = match *self {
                Self::Name { matched } if *byte != NAME[matched] => {
                    Self::Name { matched: usize::from(*byte == NAME[0]) }
                }
                Self::Name { matched } if matched + 1 < NAME.len() => {
                    Self::Name { matched: matched + 1 }
                }
                Self::Name { .. } => Self::Length,
                Self::Length if *byte < LONG => Self::Value { left: (*byte).into() },
                Self::Length if *byte == LONG => Self::MoreLength { sum: LONG.into(), shift: 0 },
                Self::MoreLength { sum, shift: shift @ ..=7 } => {
                    let sum = sum + (usize::from(*byte & !TOP_BIT) << shift);
                    match *byte & TOP_BIT {
                        0 => Self::Value { left: sum },
                        _ => Self::MoreLength { sum, shift: shift + 7 },
                    }
                }
                Self::Value { left: left @ 1.. } => {
                    if b",:[]".contains(byte) {
                        *byte = b'-';
                    }
                    Self::Value { left: left - 1 }
                }
                _ => return *self = Self::Done,
            };
        }
    }
}
