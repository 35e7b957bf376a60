//! A segment file: one header block, then frames.

use crate::disk::{BLOCK_BYTES, DiskResult, File};
use crate::model::LogPosition;
use crate::store::FileId;
use crate::wire::Cursor;
use bytes::BufMut;
use serde::{Deserialize, Serialize};

const MAGIC: [u8; 4] = *b"RMQS";
/// The header has not changed since the first format.
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 30;
const SIZE_AT: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// The position of the file's first byte.
    pub base: LogPosition,
    pub size: u32,
    /// Random, and never shown to a client.
    pub salt: u64,
}

impl Segment {
    pub fn id(&self) -> FileId {
        FileId { base: self.base, generation: 0, salt: self.salt }
    }

    pub fn first_frame(&self) -> LogPosition {
        self.base.plus(BLOCK_BYTES)
    }

    /// Also the base of the next segment, however early this one is sealed.
    pub fn end(&self) -> LogPosition {
        self.base.plus(self.size as usize)
    }

    /// Whether a segment can lie here and have this size. Check one that another member names.
    pub fn is_possible(&self) -> bool {
        let is_aligned = (self.base.0 | u64::from(self.size)).is_multiple_of(BLOCK_BYTES as u64);
        is_aligned
            && self.base.0 < 1 << 62
            && (4 * BLOCK_BYTES..=2 << 30).contains(&(self.size as usize))
    }

    pub fn offset_of(&self, position: LogPosition) -> usize {
        (position.0 - self.base.0) as usize
    }

    pub fn header(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u16(VERSION);
        bytes.put_u64(self.base.0);
        bytes.put_u32(self.size);
        bytes.put_u64(self.salt);
        bytes.put_u32(crc32fast::hash(&bytes));
        bytes
    }

    /// Also blanks the first block of frames: zeros after the last frame mark a clean end.
    pub fn write_header(&self, file: &dyn File) -> DiskResult<()> {
        let mut blocks = self.header();
        blocks.resize(2 * BLOCK_BYTES, 0);
        file.write_at(0, &blocks)
    }

    /// `None` if the header is damaged, or does not match the file's name or size.
    pub fn read_header(file: &dyn File, base: LogPosition) -> DiskResult<Option<Self>> {
        let Some(size) = u32::try_from(file.size()?).ok().filter(|&size| size > 0) else {
            return Ok(None);
        };
        let bytes = file.read_at(0, HEADER_BYTES.min(size as usize))?;
        let claimed = Self::claimed_by(&bytes, base);
        Ok(claimed.filter(|found| found.size == size && found.header() == bytes))
    }

    /// What the first bytes of a file say, whether or not they are sound.
    pub fn claimed_by(bytes: &[u8], base: LogPosition) -> Option<Self> {
        let mut input = Cursor(bytes.get(SIZE_AT..)?);
        Some(Self { base, size: input.u32()?, salt: input.u64()? })
    }
}
