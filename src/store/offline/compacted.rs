//! Reads a compacted file, through any damage.

use super::Problem;
use super::inventory::Inventory;
use super::salvage::{DamagedFile, find_entries, widen};
use crate::model::LogPosition;
use crate::store::{Entry, LogFile, StoreResult, compacted};

/// Visits the sound entries, each with whether damage comes before it. Returns what is wrong.
pub(super) fn read(
    inventory: &Inventory<'_>,
    listed: &LogFile,
    mut visit: impl FnMut(LogPosition, &Entry<'_>, bool),
) -> StoreResult<Vec<Problem>> {
    let source = DamagedFile::open(inventory.disk, &inventory.layout.file(listed.id))?;
    if !source.exists() {
        return Ok(vec![Problem::MissingSegment(listed.id.base..listed.end)]);
    }
    // A repair that was interrupted has replaced the file, and not yet the manifest.
    let footer = source.footer()?;
    let file = footer.filter(|footer| footer.id == listed.id).unwrap_or(*listed);
    let present = u64::from(file.used_bytes).min(source.size) as usize;
    let (bytes, mut next) = (source.read(0, present)?, 0);
    let mut holes = find_entries(&bytes, |at, entry| {
        let Some(position) = compacted::position_of(entry, &file) else { return false };
        visit(position, entry, std::mem::replace(&mut next, at + entry.size()) != at);
        true
    });
    holes.extend(Some(present..file.used_bytes as usize).filter(|cut_off| !cut_off.is_empty()));
    let mut problems: Vec<_> =
        holes.iter().map(|hole| Problem::Lost(widen(hole, 0), None)).collect();
    let whole_size = u64::from(file.used_bytes) + compacted::footer(&file).len() as u64;
    if problems.is_empty() && (footer != Some(*listed) || source.size != whole_size) {
        problems.push(Problem::Replaceable);
    }
    Ok(problems)
}
