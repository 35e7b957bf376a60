//! The fields of ringmq's own request for a backup. The broker keeps nothing between two requests.
//!
//! | `step` | Other fields | Answer |
//! |---|---|---|
//! | `list` | `format`: the store format that the caller writes | The store's listing |
//! | `read` | Those of a [`Piece`] | Its bytes, or `NOT_FOUND` if the file does not have them |

use crate::model::LogPosition;
use std::fmt;
use std::str::FromStr;

pub const LIST: &str = "list";
pub const READ: &str = "read";
pub const MOST_PIECE_BYTES: u32 = 1 << 20;

/// It is made of numbers, so that no request can name another file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileName {
    /// A segment, whose generation is zero, or a compacted file.
    Log {
        base: LogPosition,
        generation: u32,
    },
    Checkpoint {
        slot: u8,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub file: FileName,
    pub offset: u64,
    pub length: u32,
    /// The caller wants no more of the file, so the broker need not keep it in the page cache.
    pub is_last: bool,
}

impl fmt::Display for FileName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Log { base, generation } => write!(out, "{base}-{generation}"),
            Self::Checkpoint { slot } => write!(out, "checkpoint-{slot}"),
        }
    }
}

impl FromStr for FileName {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.split_once('-').unwrap_or((text, "")) {
            ("checkpoint", slot) => Self::Checkpoint { slot: slot.parse()? },
            (base, generation) => {
                Self::Log { base: LogPosition(base.parse()?), generation: generation.parse()? }
            }
        })
    }
}
