//! The shape that both index files share: a header page, then tables of fixed-size rows.
//!
//! Each page has its own checksum, so a start reads only headers, and a look-up verifies only
//! what it touches.

use super::commit_log::frame::Link;
use super::commit_log::mix;
use super::commit_log::segment::Segment;
use super::{StoreError, StoreResult};
use crate::disk::{Disk, DiskResult, Mapping, NewFile};
use crate::wire::Cursor;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const PAGE_BYTES: usize = 4096;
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
    /// The frame that sealed the indexed segment.
    pub seal: Link,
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

fn decode_header(page: &[u8], file_bytes: usize, salt: u64) -> Option<TableHeader> {
    let header: TableHeader = postcard::from_bytes(verified(page, 0, salt)?).ok()?;
    (header.version == INDEX_VERSION && header.pages * PAGE_BYTES == file_bytes).then_some(header)
}

/// `None` if the file is absent, cut short or not this segment's.
pub fn read_header(
    disk: &dyn Disk,
    path: &Path,
    segment: &Segment,
) -> DiskResult<Option<TableHeader>> {
    let file = match disk.open(path) {
        Err(error) if error.is_not_found() => return Ok(None),
        other => other?,
    };
    let size = file.size()? as usize;
    Ok(decode_header(&file.read_at(0, PAGE_BYTES.min(size))?, size, segment.salt))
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
        seal: Link,
        rows: usize,
        pages: usize,
    ) -> DiskResult<Self> {
        let header = TableHeader { version: INDEX_VERSION, seal, rows, pages: pages + 1 };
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
        mapping.copy_to(0..PAGE_BYTES.min(mapping.size()), &mut page)?;
        match decode_header(&page, mapping.size(), segment.salt) {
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
            self.mapping.copy_to(number * PAGE_BYTES..(number + 1) * PAGE_BYTES, &mut self.page)?;
            self.page_number = verified(&self.page, number, self.salt).map(|_| number);
        }
        let bytes = self.page_number.map(|_| &self.page[index % R::PER_PAGE * R::BYTES..]);
        let row = bytes.and_then(|bytes| R::read(Cursor(bytes)));
        row.ok_or_else(|| StoreError::DamagedIndex(self.path.clone()))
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
