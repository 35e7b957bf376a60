//! The encoding of the small files, each of which is one value and its CRC. The file `synced` is
//! the simplest: with it, recovery can tell lost data from data that was never written.

use super::Layout;
use crate::disk::{self, Disk, DiskResult};
use crate::model::LogPosition;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_stdvec(value).expect("numbers always encode");
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes
}

/// The content of a file that ends in its CRC.
pub fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (content, crc) = bytes.split_last_chunk()?;
    (crc32fast::hash(content).to_be_bytes() == *crc).then_some(content)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(checked(bytes)?).ok()
}

/// Records how far the log is synced. Each frame records that for the frames before it, so this
/// file is needed only for the last ones.
pub fn write_synced(disk: &dyn Disk, layout: &Layout, position: LogPosition) -> DiskResult<()> {
    disk::replace(disk, layout.synced(), &encode(&position))
}

/// Only a lower bound, so an absent or damaged note counts as zero.
pub fn read_synced(disk: &dyn Disk, layout: &Layout) -> DiskResult<LogPosition> {
    find_synced(disk, layout).map(Option::unwrap_or_default)
}

/// `None` if the note is absent or damaged.
pub fn find_synced(disk: &dyn Disk, layout: &Layout) -> DiskResult<Option<LogPosition>> {
    let bytes = disk::unless_damaged(disk::read_if_present(disk, &layout.synced()))?;
    Ok(bytes.flatten().and_then(|bytes| decode(&bytes)))
}
