//! Replays the log from a checkpoint to its end.
//!
//! A member of a replica set applies only what it knows to be committed. The later frames stay in
//! the log, and wait for a leader's word.

use super::{Replay, folder, indexes, log_end};
use crate::disk::Disk;
use crate::model::LogPosition;
use crate::store::commit::LogEnd;
use crate::store::commit_log::frame::{FrameLink, HEADER_BYTES, LONE_EPOCH};
use crate::store::commit_log::scan::Scanner;
use crate::store::replication::FrameTable;
use crate::store::view::LogView;
use crate::store::{
    Checkpoint, Chunk, Entry, Frame, Layout, LoggedMembers, Sealed, StoreResult, ViewUpdate,
    small_file,
};
use crate::wire::properties::Indexed;
use std::collections::VecDeque;
use std::sync::Arc;

/// What a member knows of its log from the file `replica`.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemberStart {
    /// The frames before this position are from before the set was founded.
    pub founded_at: LogPosition,
    /// The log is committed up to here at least.
    pub committed: LogPosition,
}

/// What a replica set needs to know of the frames that recovery has read.
#[derive(Debug, Default)]
pub struct LogHistory {
    pub table: FrameTable,
    /// The last that were applied.
    pub members: Option<LoggedMembers>,
    /// Whether the checkpoint is one of the set's, so that another member can start from it.
    pub has_set_checkpoint: bool,
    pub uncommitted: Vec<Frame>,
    pub end: LogPosition,
    /// Whether the log has ever had a frame.
    pub has_frames: bool,
}

impl LogHistory {
    pub(super) fn starting_at(checkpoint: &Checkpoint, member: Option<MemberStart>) -> Self {
        let is_ours = member.is_none_or(|start| checkpoint.position > start.founded_at);
        let members = LoggedMembers::find(&checkpoint.entries).filter(|_| is_ours);
        let epoch = members.as_ref().map_or(LONE_EPOCH, |members| members.epoch);
        Self {
            table: FrameTable::after(checkpoint.link.sequence, epoch),
            has_set_checkpoint: members.is_some(),
            has_frames: checkpoint.position.0 > 0,
            members,
            ..Self::default()
        }
    }

    fn note_read(&mut self, frame: &Frame, founded_at: LogPosition) {
        self.has_frames = true;
        if frame.header.position < founded_at || frame.header.epoch == LONE_EPOCH {
            self.table = FrameTable::after(frame.sequence(), LONE_EPOCH);
        } else {
            self.table.push(frame);
        }
    }

    fn note_applied(&mut self, frame: &Frame, founded_at: LogPosition) {
        // Once a lone broker has written to it, a store is no longer its earlier set's.
        if frame.header.position < founded_at || frame.header.epoch == LONE_EPOCH {
            self.members = None;
        } else if let Some(members) = frame.members() {
            self.members = Some(members);
        }
    }
}

/// Starts at the view's one recent segment, and adds the later ones to the view.
pub(super) fn run(
    disk: &dyn Disk,
    layout: &Layout,
    state: &mut impl Replay,
    view: &mut LogView,
    mut link: FrameLink,
    member: Option<MemberStart>,
    history: &mut LogHistory,
) -> StoreResult<LogEnd> {
    let (last_checkpoint, mut segment) = (view.indexed_until(), view.recent[0]);
    let MemberStart { founded_at, committed } = member.unwrap_or_default();
    let vouched = committed.max(small_file::read_synced(disk, layout)?);
    let mut committed = if member.is_some() { vouched } else { LogPosition(u64::MAX) };
    let mut unapplied = VecDeque::new();
    state.update_view(&ViewUpdate(Arc::new(view.clone())));
    loop {
        let file = disk.open(&layout.segment(segment.base))?;
        let mut scanner = Scanner::new(&*file, segment, Some(link));
        let (mut opened, mut index_rows) = (None, 0);
        while let Some(frame) = scanner.next_frame()? {
            opened.get_or_insert(frame.header.running);
            index_rows += count_index_rows(&frame.entries);
            committed = committed.max(frame.header.synced);
            let next = frame.header.seals.then(|| {
                file.sync()?;
                folder::open_segment(disk, layout, segment.end())
            });
            let frame = Frame::scanned(frame, segment, next.transpose()?);
            view.recent.extend(frame.next);
            history.note_read(&frame, founded_at);
            unapplied.push_back(frame);
            while unapplied.front().is_some_and(|first| first.header.end() <= committed)
                && let Some(frame) = unapplied.pop_front()
            {
                history.note_applied(&frame, founded_at);
                apply(disk, layout, state, view, frame)?;
            }
        }
        link = scanner.link.unwrap_or(link);
        if !scanner.is_sealed {
            let (position, is_member) = (scanner.position, member.is_some());
            let partial_block = log_end::make_clean(
                disk,
                layout,
                &segment,
                &*file,
                &mut scanner,
                (vouched, is_member),
            )?;
            state.update_view(&ViewUpdate(Arc::new(view.clone())));
            (history.uncommitted, history.end) = (unapplied.into(), position);
            return Ok(LogEnd {
                segment,
                position,
                link,
                partial_block,
                index_rows,
                opened,
                last_checkpoint,
            });
        }
        segment = *view.recent.last().expect("a seal has added its successor");
    }
}

fn apply(
    disk: &dyn Disk,
    layout: &Layout,
    state: &mut impl Replay,
    view: &mut LogView,
    Frame { header, link, segment, entries, .. }: Frame,
) -> StoreResult<()> {
    let (position, running) = (header.position.plus(HEADER_BYTES), header.running);
    let entries = entries.into_iter().next().expect("a scanned frame is in one piece");
    state.replay(&Chunk { position, entries, memory_mark: 0, running })?;
    if header.seals {
        let sealed = Sealed { segment, link, frames_end: header.end(), wants_checkpoint: false };
        view.files.extend(indexes::open_all(disk, layout, &[sealed.file()])?);
        state.seal(sealed);
        view.recent.remove(0);
        state.update_view(&ViewUpdate(Arc::new(view.clone())));
    }
    Ok(())
}

fn count_index_rows(entries: &[u8]) -> u32 {
    let records = Entry::all(entries, LogPosition(0)).filter_map(|found| found.1.record());
    records.map(|record| 1 + Indexed::of(record.properties).all_keys().count() as u32).sum()
}
