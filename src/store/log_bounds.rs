//! The files `log-start` and `synced`, which say where the log starts and how far it is synced.
//! With them, recovery can tell lost data from data that was never written.

use super::consume_queue::QueueEnds;
use super::parked::Parked;
use super::{Layout, StoreError, StoreResult};
use crate::disk::{self, Disk, DiskResult};
use crate::model::LogPosition;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Written before retention deletes a segment. It is not derived: once a queue's messages are
/// all gone, nothing else knows its next offset.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LogStart {
    pub position: LogPosition,
    pub min_offsets: QueueEnds,
    /// Oldest first.
    pub parked: Vec<Parked>,
}

fn write(disk: &dyn Disk, path: PathBuf, value: &impl Serialize) -> DiskResult<()> {
    disk::replace(disk, path, &encode(value))
}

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

pub fn write_log_start(disk: &dyn Disk, layout: &Layout, start: &LogStart) -> DiskResult<()> {
    write(disk, layout.log_start(), start)
}

pub fn read_log_start(disk: &dyn Disk, layout: &Layout) -> StoreResult<LogStart> {
    match disk::read_if_present(disk, &layout.log_start())? {
        Some(bytes) => decode(&bytes).ok_or_else(|| StoreError::Missing(layout.log_start())),
        None => Ok(LogStart::default()),
    }
}

/// Records how far the log is synced. Each frame records that for the frames before it, so this
/// file is needed only for the last ones.
pub fn write_synced(disk: &dyn Disk, layout: &Layout, position: LogPosition) -> DiskResult<()> {
    write(disk, layout.synced(), &position)
}

/// Only a lower bound, so an absent or damaged note counts as zero.
pub fn read_synced(disk: &dyn Disk, layout: &Layout) -> DiskResult<LogPosition> {
    let bytes = disk::unless_damaged(disk::read_if_present(disk, &layout.synced()))?;
    Ok(bytes.flatten().and_then(|bytes| decode(&bytes)).unwrap_or_default())
}
