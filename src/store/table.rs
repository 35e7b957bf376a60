//! The shape that both index files share: a header page, then tables of fixed-size rows.
//!
//! Each page has its own checksum, so a start reads only headers, and a look-up verifies only
//! what it touches.

use super::commit_log::mix;
use super::{FileId, LogFile, StoreError, StoreResult};
use crate::disk::{self, Disk, DiskError, DiskResult, Mapping, NewFile};
use crate::model::LogPosition;
use crate::wire::Cursor;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const PAGE_BYTES: usize = 4096;
const CONTENT_BYTES: usize = PAGE_BYTES - 8;
/// An index of another version is rebuilt.
const INDEX_VERSION: u16 = 2;
/// A `.keys` file whose rows name their topics. One of `INDEX_VERSION` is read too.
const KEYS_VERSION: u16 = 3;

pub trait Row: Sized {
    const BYTES: usize;
    const PER_PAGE: usize = CONTENT_BYTES / Self::BYTES;

    fn write(&self, out: &mut Vec<u8>);
    fn read(input: Cursor<'_>) -> Option<Self>;
}

/// The most tables that a file has.
const TABLES: usize = 3;
/// What the header's page has room for behind the header.
pub const SUMMARY_BYTES: usize = CONTENT_BYTES - 256;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TableHeader {
    version: u16,
    /// A file's two indexes share a salt, and neither may pass for the other.
    is_of_keys: bool,
    /// From this a repair learns of a segment that has lost its header, or is missing.
    pub file: LogFile,
    /// The number of rows in each table.
    pub rows: [usize; TABLES],
    pages: usize,
    summary_bytes: usize,
}

/// Salted, so that a page of another file's index does not pass.
fn page_checksum(content: &[u8], page: usize, salt: u64) -> [u8; 8] {
    mix(mix(salt, page as u64), crc32fast::hash(content).into()).to_be_bytes()
}

fn verified(page: &[u8], number: usize, salt: u64) -> Option<&[u8]> {
    let (content, checksum) = page.split_at_checked(CONTENT_BYTES)?;
    (checksum == page_checksum(content, number, salt)).then_some(content)
}

/// Also returns the summary that follows the header.
fn decode_header<'a>(
    page: &'a [u8],
    file_bytes: usize,
    id: FileId,
    path: &Path,
) -> Option<(TableHeader, &'a [u8])> {
    let (header, rest) =
        postcard::take_from_bytes::<TableHeader>(verified(page, 0, id.salt)?).ok()?;
    let is_ours =
        header.file.id == id && header.has_known_version() && header.is_of_keys == is_of_keys(path);
    (is_ours && header.fits(file_bytes)).then_some((header, rest.get(..header.summary_bytes)?))
}

impl TableHeader {
    fn has_known_version(&self) -> bool {
        self.version == INDEX_VERSION || self.has_topics_of_keys()
    }

    pub fn has_topics_of_keys(&self) -> bool {
        self.is_of_keys && self.version == KEYS_VERSION
    }

    /// Whether the header's numbers fit each other and its file. A checksum cannot show that, since
    /// a wrong file can have a right checksum.
    fn fits(&self, file_bytes: usize) -> bool {
        let LogFile { id, end, used_bytes, .. } = self.file;
        let is_inside = self.file.segment().is_some_and(|segment| used_bytes <= segment.size);
        self.pages.checked_mul(PAGE_BYTES) == Some(file_bytes)
            && self.rows.iter().all(|&rows| rows <= file_bytes)
            && id.base < end
            && (is_inside || id.is_compacted())
    }

    pub fn file_bytes(&self) -> u64 {
        (self.pages * PAGE_BYTES) as u64
    }

    /// Whether these bytes of the log lie in the indexed file.
    pub fn covers(&self, position: LogPosition, bytes: u32) -> bool {
        let room = self.file.end.0.checked_sub(position.0);
        position >= self.file.id.base && room >= Some(bytes.into()) && bytes <= self.file.used_bytes
    }
}

fn is_of_keys(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "keys")
}

/// The header and its summary. `None` if the index is absent, unreadable, cut short or not this
/// file's.
pub fn read_header(
    disk: &dyn Disk,
    path: &Path,
    id: FileId,
) -> DiskResult<Option<(TableHeader, Vec<u8>)>> {
    let header = disk.open_to_read(path).and_then(|file| {
        let size = file.size()? as usize;
        let page = file.read_at(0, PAGE_BYTES.min(size))?;
        Ok(decode_header(&page, size, id, path).map(|(header, summary)| (header, summary.into())))
    });
    Ok(disk::unless_damaged(header)?.flatten())
}

/// The file that an index belongs to, given the index's first page.
pub fn file_of(page: &[u8]) -> Option<LogFile> {
    let header = postcard::from_bytes(page).ok().filter(TableHeader::has_known_version)?;
    verified(page, 0, header.file.id.salt).map(|_| header.file)
}

/// Like `read_header`, and `None` too if any page is damaged.
pub fn verify(disk: &dyn Disk, path: &Path, id: FileId) -> DiskResult<Option<TableHeader>> {
    let bytes =
        disk::unless_damaged(disk::read_if_present(disk, path))?.flatten().unwrap_or_default();
    let mut pages = bytes.chunks(PAGE_BYTES).enumerate();
    let header = pages.next().and_then(|(_, page)| decode_header(page, bytes.len(), id, path));
    Ok(header
        .map(|found| found.0)
        .filter(|_| pages.all(|(number, page)| verified(page, number, id.salt).is_some())))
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
    /// `pages` counts the pages of all tables. `summary` goes into the header's page.
    pub fn create(
        output: NewFile<'a>,
        file: LogFile,
        rows: [usize; TABLES],
        pages: usize,
        summary: &[u8],
    ) -> DiskResult<Self> {
        let is_of_keys = is_of_keys(output.path());
        let header = TableHeader {
            version: if is_of_keys { KEYS_VERSION } else { INDEX_VERSION },
            is_of_keys,
            file,
            rows,
            pages: pages + 1,
            summary_bytes: summary.len(),
        };
        let mut page = postcard::to_stdvec(&header).expect("a header of numbers always encodes");
        page.extend(summary);
        let mut writer = Self { file: output, salt: file.id.salt, page, pages_written: 0 };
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

    /// Returns the file's size.
    pub fn publish(self) -> DiskResult<u64> {
        self.file.publish()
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
    pub fn open(mapping: &'a mut dyn Mapping, path: PathBuf, id: FileId) -> StoreResult<Self> {
        let mut page = Vec::new();
        mapping.copy_to(0..PAGE_BYTES.min(mapping.size()), &mut page).map_err(blame_index)?;
        match decode_header(&page, mapping.size(), id, &path) {
            Some((header, _)) => {
                Ok(Self { mapping, path, salt: id.salt, header, page, page_number: None })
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
        let header = |used_bytes, rows, pages| {
            let id = FileId { base: LogPosition(8192), generation: 0, salt: 1 };
            let (end, (sealed_at, sealed_running, first_running)) =
                (LogPosition(16_384), (0, 0, 0));
            let file = LogFile { id, end, used_bytes, sealed_at, sealed_running, first_running };
            let (version, rows) = (INDEX_VERSION, [rows, 0, 0]);
            TableHeader { version, is_of_keys: false, file, rows, pages, summary_bytes: 0 }
        };
        assert!(header(5000, 3, 2).fits(2 * PAGE_BYTES));
        for (used, rows, pages) in [(9000, 3, 2), (5000, usize::MAX, 2), (5000, 3, usize::MAX)] {
            assert!(!header(used, rows, pages).fits(2 * PAGE_BYTES));
        }
    }
}
