//! The shape that both index files share: a header page, then tables of fixed-size rows.
//!
//! Each page has its own checksum, so a start reads only headers, and a look-up verifies only
//! what it touches.

use super::commit_log::frame::FrameLink;
use super::commit_log::mix;
use super::commit_log::segment::Segment;
use super::{StoreError, StoreResult};
use crate::disk::{self, Disk, DiskError, DiskResult, Mapping, NewFile};
use crate::model::LogPosition;
use crate::wire::Cursor;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const PAGE_BYTES: usize = 4096;
const CONTENT_BYTES: usize = PAGE_BYTES - 8;
/// An index of another version is rebuilt.
const INDEX_VERSION: u16 = 1;

pub trait Row: Sized {
    const BYTES: usize;
    const PER_PAGE: usize = CONTENT_BYTES / Self::BYTES;

    fn write(&self, out: &mut Vec<u8>);
    fn read(input: Cursor<'_>) -> Option<Self>;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TableHeader {
    version: u16,
    /// A segment's two files share a salt, and neither may pass for the other.
    is_of_keys: bool,
    /// From this a repair learns of a segment that has lost its header, or is missing.
    segment: Segment,
    /// The frame that sealed the indexed segment.
    pub seal: FrameLink,
    /// The number of rows in the first table.
    pub rows: usize,
    pages: usize,
}

/// Salted, so that a page of another segment's index does not pass.
fn page_checksum(content: &[u8], page: usize, salt: u64) -> [u8; 8] {
    mix(mix(salt, page as u64), crc32fast::hash(content).into()).to_be_bytes()
}

fn verified(page: &[u8], number: usize, salt: u64) -> Option<&[u8]> {
    let (content, checksum) = page.split_at_checked(CONTENT_BYTES)?;
    (checksum == page_checksum(content, number, salt)).then_some(content)
}

fn decode_header(
    page: &[u8],
    file_bytes: usize,
    segment: &Segment,
    path: &Path,
) -> Option<TableHeader> {
    let header: TableHeader = postcard::from_bytes(verified(page, 0, segment.salt)?).ok()?;
    let is_ours = header.segment.base == segment.base
        && header.version == INDEX_VERSION
        && header.is_of_keys == is_of_keys(path);
    (is_ours && header.fits(file_bytes)).then_some(header)
}

impl TableHeader {
    /// Whether the header's numbers fit its segment and its file. A checksum cannot show that,
    /// since a wrong file can have a right checksum.
    fn fits(&self, file_bytes: usize) -> bool {
        self.pages.checked_mul(PAGE_BYTES) == Some(file_bytes)
            && self.rows <= file_bytes
            && self.covers(self.seal.position, 0)
    }

    /// Whether these bytes of the log lie in the indexed segment.
    pub fn covers(&self, position: LogPosition, bytes: u32) -> bool {
        let room = self.segment.size.checked_sub(bytes).map(u64::from);
        position.0.checked_sub(self.segment.base.0).is_some_and(|offset| Some(offset) <= room)
    }
}

fn is_of_keys(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "keys")
}

/// `None` if the file is absent, unreadable, cut short or not this segment's.
pub fn read_header(
    disk: &dyn Disk,
    path: &Path,
    segment: &Segment,
) -> DiskResult<Option<TableHeader>> {
    let header = disk.open_to_read(path).and_then(|file| {
        let size = file.size()? as usize;
        Ok(decode_header(&file.read_at(0, PAGE_BYTES.min(size))?, size, segment, path))
    });
    Ok(disk::unless_damaged(header)?.flatten())
}

/// The segment that an index file belongs to, given the file's first page.
pub fn segment_of(page: &[u8]) -> Option<Segment> {
    let TableHeader { version, segment, .. } = postcard::from_bytes(page).ok()?;
    verified(page, 0, segment.salt).filter(|_| version == INDEX_VERSION).map(|_| segment)
}

/// Like `read_header`, and `None` too if any page is damaged.
pub fn verify(disk: &dyn Disk, path: &Path, segment: &Segment) -> DiskResult<Option<TableHeader>> {
    let bytes =
        disk::unless_damaged(disk::read_if_present(disk, path))?.flatten().unwrap_or_default();
    let mut pages = bytes.chunks(PAGE_BYTES).enumerate();
    let header = pages.next().and_then(|(_, page)| decode_header(page, bytes.len(), segment, path));
    Ok(header
        .filter(|_| pages.all(|(number, page)| verified(page, number, segment.salt).is_some())))
}

/// Turns a failure to read an index file into `DamagedIndex`, if it means damage.
pub fn blame_index(error: DiskError) -> StoreError {
    if error.is_damage() { StoreError::DamagedIndex(error.path) } else { error.into() }
}

pub fn pages_for<R: Row>(rows: usize) -> usize {
    rows.div_ceil(R::PER_PAGE)
}

pub struct TableWriter<'a> {
    file: NewFile<'a>,
    salt: u64,
    page: Vec<u8>,
    pages_written: usize,
}

impl<'a> TableWriter<'a> {
    /// `pages` counts the pages of all tables.
    pub fn create(
        file: NewFile<'a>,
        segment: &Segment,
        seal: FrameLink,
        rows: usize,
        pages: usize,
    ) -> DiskResult<Self> {
        let header = TableHeader {
            version: INDEX_VERSION,
            is_of_keys: is_of_keys(file.path()),
            segment: *segment,
            seal,
            rows,
            pages: pages + 1,
        };
        let page = postcard::to_stdvec(&header).expect("a header of numbers always encodes");
        let mut writer = Self { file, salt: segment.salt, page, pages_written: 0 };
        writer.end_page()?;
        Ok(writer)
    }

    fn end_page(&mut self) -> DiskResult<()> {
        self.page.resize(CONTENT_BYTES, 0);
        let checksum = page_checksum(&self.page, self.pages_written, self.salt);
        self.page.extend(checksum);
        self.file.append(&self.page)?;
        self.page.clear();
        self.pages_written += 1;
        Ok(())
    }

    pub fn write_table<R: Row>(&mut self, rows: impl IntoIterator<Item = R>) -> DiskResult<()> {
        for row in rows {
            row.write(&mut self.page);
            if self.page.len() + R::BYTES > CONTENT_BYTES {
                self.end_page()?;
            }
        }
        if self.page.is_empty() { Ok(()) } else { self.end_page() }
    }

    pub fn publish(self) -> DiskResult<()> {
        self.file.publish().map(drop)
    }
}

pub struct TableReader<'a> {
    mapping: &'a mut dyn Mapping,
    path: PathBuf,
    salt: u64,
    pub header: TableHeader,
    page: Vec<u8>,
    /// Which verified page `page` holds.
    page_number: Option<usize>,
}

impl<'a> TableReader<'a> {
    pub fn open(
        mapping: &'a mut dyn Mapping,
        path: PathBuf,
        segment: &Segment,
    ) -> StoreResult<Self> {
        let mut page = Vec::new();
        mapping.copy_to(0..PAGE_BYTES.min(mapping.size()), &mut page).map_err(blame_index)?;
        match decode_header(&page, mapping.size(), segment, &path) {
            Some(header) => {
                Ok(Self { mapping, path, salt: segment.salt, header, page, page_number: None })
            }
            None => Err(StoreError::DamagedIndex(path)),
        }
    }

    /// Row `index` of the table that follows `pages_before` pages of other tables.
    pub fn row<R: Row>(&mut self, pages_before: usize, index: usize) -> StoreResult<R> {
        let number = 1 + pages_before + index / R::PER_PAGE;
        if self.page_number != Some(number) {
            self.page.clear();
            self.page_number = None;
            let range = number * PAGE_BYTES..(number + 1) * PAGE_BYTES;
            self.mapping.copy_to(range, &mut self.page).map_err(blame_index)?;
            self.page_number = verified(&self.page, number, self.salt).map(|_| number);
        }
        let bytes = self.page_number.map(|_| &self.page[index % R::PER_PAGE * R::BYTES..]);
        let row = bytes.and_then(|bytes| R::read(Cursor(bytes)));
        row.ok_or_else(|| self.damaged())
    }

    pub fn damaged(&self) -> StoreError {
        StoreError::DamagedIndex(self.path.clone())
    }
}

/// `slice::partition_point`, for a test that reads from disk.
pub fn partition_point(
    length: usize,
    mut is_before: impl FnMut(usize) -> StoreResult<bool>,
) -> StoreResult<usize> {
    let (mut low, mut high) = (0, length);
    while low < high {
        let middle = low.midpoint(high);
        if is_before(middle)? { low = middle + 1 } else { high = middle }
    }
    Ok(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_that_points_outside_its_segment_or_its_file_does_not_fit() {
        let segment = Segment { base: LogPosition(8192), size: 8192, salt: 1 };
        let header = |seal, rows, pages| {
            let seal = FrameLink { position: LogPosition(seal), ..FrameLink::default() };
            TableHeader { version: INDEX_VERSION, is_of_keys: false, segment, seal, rows, pages }
        };
        assert!(header(13_000, 3, 2).fits(2 * PAGE_BYTES));
        let wrong = [(100, 3, 2), (17_000, 3, 2), (13_000, usize::MAX, 2), (13_000, 3, usize::MAX)];
        for (seal, rows, pages) in wrong {
            assert!(!header(seal, rows, pages).fits(2 * PAGE_BYTES));
        }
    }
}
