//! Reads the frames of one segment in order, verifying every byte.

use super::entry::{Entry, EntryKind};
use super::frame::{self, FrameHeader, FrameLink};
use super::mix;
use super::segment::Segment;
use crate::disk::{DiskResult, File};
use crate::model::LogPosition;
use bytes::Bytes;

const WINDOW_BYTES: usize = 1 << 20;

pub struct ScannedFrame {
    pub header: FrameHeader,
    pub link: FrameLink,
    pub entries: Bytes,
}

impl ScannedFrame {
    pub fn entries_position(&self) -> LogPosition {
        self.header.position.plus(frame::HEADER_BYTES)
    }
}

/// What follows the last whole frame of a segment that is not sealed.
pub struct Remainder {
    /// The last sound frame header, whose `synced` field tells damage from a torn write.
    pub last_header: Option<FrameHeader>,
    /// Whether a write has left any bytes there. If not, the log ends cleanly.
    pub is_torn: bool,
}

/// `None` unless these are the entries of this frame. Otherwise, the last one's kind.
pub(super) fn verify_entries(header: &FrameHeader, entries: &[u8]) -> Option<Option<EntryKind>> {
    let (mut verified_bytes, mut folded, mut last_kind) = (0, 0, None);
    for (position, entry) in Entry::all(entries, header.position.plus(frame::HEADER_BYTES)) {
        entry.verify(position, header.salt).then_some(())?;
        verified_bytes += entry.size();
        (folded, last_kind) = (mix(folded, entry.checksum()), Some(entry.kind()));
    }
    let is_whole = verified_bytes == header.entry_bytes as usize;
    (is_whole && folded as u32 == header.entries_checksum).then_some(last_kind)
}

/// Reads from the segment's file, given an offset and a length.
type Read<'a> = Box<dyn Fn(u64, usize) -> DiskResult<Vec<u8>> + 'a>;

pub struct Scanner<'a> {
    read: Read<'a>,
    segment: Segment,
    /// Where the next frame would start.
    pub position: LogPosition,
    /// The last good frame. It is `None` if the scan has no frame to link its first one to.
    pub link: Option<FrameLink>,
    pub is_sealed: bool,
    /// Whether the last good frame ends in padding.
    is_padded: bool,
    window: Bytes,
    window_offset: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(file: &'a dyn File, segment: Segment, link: Option<FrameLink>) -> Self {
        Self::over(Box::new(|offset, length| file.read_at(offset, length)), segment, link)
    }

    pub fn over(read: Read<'a>, segment: Segment, link: Option<FrameLink>) -> Self {
        let position = segment.first_frame();
        Self {
            read,
            segment,
            position,
            link,
            is_sealed: false,
            is_padded: false,
            window: Bytes::new(),
            window_offset: 0,
        }
    }

    /// Up to `length` bytes; fewer at the end of the file.
    pub fn bytes_at(&mut self, position: LogPosition, length: usize) -> DiskResult<Bytes> {
        let offset = self.segment.offset_of(position);
        let left = self.segment.size as usize - offset;
        let length = length.min(left);
        if offset < self.window_offset || offset + length > self.window_offset + self.window.len() {
            self.window = (self.read)(offset as u64, length.max(WINDOW_BYTES).min(left))?.into();
            self.window_offset = offset;
        }
        let start = offset - self.window_offset;
        Ok(self.window.slice(start..start + length))
    }

    pub fn header_at(
        &mut self,
        position: LogPosition,
    ) -> DiskResult<Option<(FrameHeader, FrameLink)>> {
        let bytes = self.bytes_at(position, frame::HEADER_BYTES)?;
        Ok(FrameHeader::decode(&bytes, position, self.segment.salt))
    }

    /// `None` after the seal, and where the next frame is absent or not whole.
    pub fn next_frame(&mut self) -> DiskResult<Option<ScannedFrame>> {
        if self.is_sealed {
            return Ok(None);
        }
        let Some((header, link)) = self.header_at(self.position)? else { return Ok(None) };
        if self.link.is_some_and(|previous| !header.follows(&previous)) {
            return Ok(None);
        }
        let start = self.position.plus(frame::HEADER_BYTES);
        let entries = self.bytes_at(start, header.entry_bytes as usize)?;
        let Some(last_kind) = verify_entries(&header, &entries) else { return Ok(None) };
        (self.position, self.link, self.is_sealed) = (header.end(), Some(link), header.seals);
        self.is_padded = last_kind == Some(EntryKind::PADDING);
        Ok(Some(ScannedFrame { header, link, entries }))
    }

    /// Whether a write seems to have begun where the scan has stopped. A write leaves zeros behind
    /// its frame, unless the frame is padded: then the old bytes of a reused file may follow.
    fn has_begun_frame(&mut self) -> DiskResult<bool> {
        let bytes = self.bytes_at(self.position, frame::HEADER_BYTES)?;
        // A frame that a repair has rewritten may have lost its padding.
        let may_be_old = self.is_padded || self.link.is_some_and(|link| link.is_rewritten);
        let is_ours = FrameHeader::is_meant_for(&bytes, self.position, self.segment.salt);
        Ok(bytes.iter().any(|&byte| byte != 0) && (is_ours || !may_be_old))
    }

    /// The first sound frame header at or after a position.
    pub fn header_from(&mut self, position: LogPosition) -> DiskResult<Option<FrameHeader>> {
        // Less than a window, so that a search from each header to the next reads no byte twice.
        const STEP_BYTES: usize = WINDOW_BYTES / 16;
        let salt = self.segment.salt.to_be_bytes();
        let mut from = position.plus(frame::SALT_AT);
        while from < self.segment.end() {
            // Overlapping, for a salt that straddles two steps.
            let step = self.bytes_at(from, STEP_BYTES + salt.len() - 1)?;
            for found in memchr::memmem::find_iter(&step, &salt) {
                let position = LogPosition(from.plus(found).0 - frame::SALT_AT as u64);
                if let Some((header, _)) = self.header_at(position)? {
                    return Ok(Some(header));
                }
            }
            from = from.plus(STEP_BYTES);
        }
        Ok(None)
    }

    /// Examines the rest of the segment, from the place where the scan stopped.
    pub fn remainder(&mut self) -> DiskResult<Remainder> {
        let (mut from, mut last) = (self.position, None);
        while let Some(header) = self.header_from(from)? {
            (from, last) = (header.position.plus(frame::HEADER_BYTES), Some(header));
        }
        Ok(Remainder { last_header: last, is_torn: last.is_some() || self.has_begun_frame()? })
    }
}
