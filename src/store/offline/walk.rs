//! Visits the entries of a store, without the checks of a full verification.

use super::inventory::Inventory;
use super::offset_tracker::OffsetTracker;
use super::{Finding, Visit, compacted, segments};
use crate::disk::Disk;
use crate::model::LogPosition;
use crate::store::{Entry, Layout, StoreResult, checkpoint};

/// Visits the newest sound checkpoint and the log, or from a position on only the log. Asks
/// `may_go_on` before each file. Returns the damage that it passed over.
pub fn walk(
    disk: &dyn Disk,
    layout: &Layout,
    from: Option<LogPosition>,
    visit: Visit<'_>,
    may_go_on: &dyn Fn() -> bool,
) -> StoreResult<Vec<Finding>> {
    let inventory = Inventory::take(disk, layout)?;
    let visit: Visit<'_> = &mut |path, position, entry| {
        if position >= from {
            visit(path, position, entry);
        }
    };
    visit_checkpoint(&inventory, visit);
    let mut findings = Vec::new();
    let (mut tracker, mut last) = (OffsetTracker::default(), None);
    let listed = inventory.manifest.files.iter().filter(|file| Some(file.end) > from);
    for file in listed.take_while(|_| may_go_on()) {
        let path = layout.file(file.id);
        let problems = match file.id.is_compacted() {
            true => {
                compacted::read(&inventory, file, |at, entry, _| visit(&path, Some(at), entry))?
            }
            false => segments::read(&inventory, file.id.base, None, &mut tracker, visit)?.problems,
        };
        findings.extend(Finding::all(&path, problems));
    }
    let mut next = Some(inventory.base_of(from.unwrap_or_default()));
    while let Some(base) = next.filter(|_| may_go_on()) {
        let mut report = segments::read(&inventory, base, last.as_ref(), &mut tracker, visit)?;
        findings.extend(Finding::all(&layout.segment(base), report.problems.drain(..)));
        next = report.seal.map(|_| report.segment.end());
        last = Some(report);
    }
    findings.retain(|finding| finding.problem.is_damage());
    Ok(findings)
}

pub(super) fn visit_checkpoint(inventory: &Inventory<'_>, visit: Visit<'_>) {
    let Some(newest) = &inventory.newest_checkpoint else { return };
    let is_newest = |file: &Option<_>| {
        file.as_ref().and_then(checkpoint::decode).is_some_and(|it| it.position == newest.position)
    };
    let slot = inventory.checkpoint_files.iter().position(is_newest).unwrap_or_default();
    let path = inventory.layout.checkpoint(slot);
    Entry::all(&newest.entries, LogPosition(0)).for_each(|(_, entry)| visit(&path, None, &entry));
}
