//! Reads and repairs the store of a broker that is not running.
//!
//! A [`Verification`] reads every byte and changes none. A repair keeps each sound entry at its
//! position and each message at its queue offset, since timers, consumers and clients refer to
//! both.

mod compacted;
mod inventory;
mod listing;
mod offset_tracker;
mod repair;
mod rewrite;
pub(super) mod salvage;
mod segments;
mod verification;
mod walk;

pub use offset_tracker::LostMessages;
pub use verification::Verification;
pub use walk::walk;

use super::Entry;
use crate::model::LogPosition;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// A callback for each sound entry. It gets the entry's file and, unless that is a checkpoint, its
/// position.
pub type Visit<'a> = &'a mut dyn FnMut(&Path, Option<LogPosition>, &Entry<'_>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub path: PathBuf,
    pub problem: Problem,
}

impl Finding {
    fn all(path: &Path, problems: impl IntoIterator<Item = Problem>) -> impl Iterator<Item = Self> {
        problems.into_iter().map(|problem| Self { path: path.into(), problem })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    /// A range of the file, and the log position of the file's first byte if it is a segment.
    Lost(Range<u64>, Option<LogPosition>),
    FrameHeader(LogPosition),
    SegmentHeader,
    /// A segment's file is missing. The range is the positions that it held.
    MissingSegment(Range<LogPosition>),
    /// The log lacks its first segments, which held these positions.
    MissingStart(Range<LogPosition>),
    Missing,
    /// The file is damaged, but its content can be made again from other files.
    Replaceable,
    Manifest,
    NoCheckpoint,
    MissingIndex,
    TornTail(LogPosition),
}

impl Problem {
    /// False for what a crash leaves behind, and the next start puts right.
    pub fn is_damage(&self) -> bool {
        !matches!(self, Self::MissingIndex | Self::TornTail(_))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = |range: &Range<LogPosition>| format!("{} to {}", range.start, range.end.0 - 1);
        match self {
            Self::Lost(bytes, base) => {
                write!(out, "bytes {} to {} are damaged", bytes.start, bytes.end - 1)?;
                let Some(base) = base else { return Ok(()) };
                let at = |offset| LogPosition(base.0 + offset);
                write!(out, " (log positions {})", span(&(at(bytes.start)..at(bytes.end))))
            }
            Self::FrameHeader(at) => write!(out, "the frame header at position {at} is damaged"),
            Self::SegmentHeader => write!(out, "its header or its size is wrong"),
            Self::MissingSegment(held) => write!(out, "is missing (log positions {})", span(held)),
            Self::MissingStart(held) => {
                write!(out, "the log's start is missing (log positions {})", span(held))
            }
            Self::Missing => write!(out, "is missing or unreadable"),
            Self::Replaceable => write!(out, "is damaged, and can be made again with no loss"),
            Self::Manifest => write!(
                out,
                "is missing or damaged; the log is taken to be the files that are there"
            ),
            Self::NoCheckpoint => write!(
                out,
                "no sound checkpoint is left, so some topics, users, offsets or timers may be gone"
            ),
            Self::MissingIndex => write!(out, "indexes are missing; the next start rebuilds them"),
            Self::TornTail(at) => write!(
                out,
                "the write at position {at} was torn before its sync; the next start cuts it off"
            ),
        }
    }
}
