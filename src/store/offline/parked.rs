//! Reads the parked files, through any damage.

use super::Problem;
use super::inventory::Inventory;
use super::salvage::{DamagedFile, find_entries, widen};
use crate::model::LogPosition;
use crate::store::parked::Parked;
use crate::store::{Layout, StoreResult};
use crate::wire::record::Stamp;
use bytes::Bytes;
use std::collections::BTreeMap;

type Entries = Vec<(LogPosition, Bytes)>;

/// The files that should be there, by base. Without `log-start`, a file's footer describes it.
pub(super) fn list(
    inventory: &Inventory<'_>,
) -> StoreResult<BTreeMap<LogPosition, Option<Parked>>> {
    let Inventory { disk, layout, start, noted_start, .. } = inventory;
    let noted = noted_start.iter().flat_map(|noted| &noted.parked);
    let mut files: BTreeMap<_, _> = noted.map(|file| (file.segment.base, Some(*file))).collect();
    if noted_start.as_ref().is_none_or(|noted| noted.position != *start) {
        let names = crate::disk::unless_damaged(disk.list(&layout.parked_dir()))?;
        for base in names.iter().flatten().filter_map(|name| Layout::base_of(name)) {
            let file = DamagedFile::open(*disk, &layout.parked(base))?;
            if base < *start && file.exists() && !files.contains_key(&base) {
                files.insert(base, Parked::from_footer(&file.read_all()?));
            }
        }
    }
    Ok(files)
}

/// The sound entries of a file, and what is wrong with it.
pub(super) fn read(
    inventory: &Inventory<'_>,
    parked: &Parked,
) -> StoreResult<(Entries, Vec<Problem>)> {
    let (segment, size) = (parked.segment, parked.entry_bytes as usize);
    let file = DamagedFile::open(inventory.disk, &inventory.layout.parked(segment.base))?;
    if !file.exists() {
        return Ok((Vec::new(), vec![Problem::Missing]));
    }
    let (bytes, mut entries) = (Bytes::from(file.read(0, size)?), Vec::new());
    let holes = find_entries(&bytes, |at, entry| {
        let position = entry.holds_record().then(|| Stamp::of(entry.payload()).position);
        let position = position.filter(|position| {
            (segment.base..segment.end()).contains(position)
                && entry.verify(*position, segment.salt)
        });
        entries.extend(position.map(|position| (position, bytes.slice(at..at + entry.size()))));
        position.is_some()
    });
    let mut problems: Vec<_> =
        holes.iter().map(|hole| Problem::Lost(widen(hole, 0), None)).collect();
    let ending = parked.ending(entries.iter().map(|entry| (entry.0, entry.1.len())));
    let is_whole = file.size == (size + ending.len()) as u64
        && file.read(size as u64, ending.len())? == ending;
    if problems.is_empty() && !is_whole {
        problems.push(Problem::Replaceable);
    }
    Ok((entries, problems))
}
