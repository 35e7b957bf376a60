//! The reads that a running broker makes for a backup, on its readers' threads.

use super::listing::{ListedCheckpoint, Listing, Origin};
use crate::disk::{self, Disk, DiskResult};
use crate::model::{LogPosition, UnixMillis};
use crate::store::commit_log::segment::Segment;
use crate::store::{FileId, Layout, LogFile, Plan, Reader, ShardStore, checkpoint, small_file};
use crate::wire::backup::{FileName, Piece};
use std::cmp::Reverse;

/// A checkpoint's header is shorter than this.
const CHECKPOINT_START_BYTES: u64 = 256;

/// A listing that lacks the end of the log.
pub struct StoreFiles {
    folder_made_at: Option<UnixMillis>,
    unbroken_from: LogPosition,
    indexed: Vec<LogFile>,
    recent: Vec<Segment>,
    checkpoints: Vec<ListedCheckpoint>,
    clock: Option<Vec<u8>>,
    changed_settings: Option<Vec<u8>>,
}

impl StoreFiles {
    /// `None` if the log has gone on beyond these files.
    pub fn up_to(self, applied: LogPosition, broker: &str, set_id: Option<u64>) -> Option<Listing> {
        let Self {
            folder_made_at,
            unbroken_from,
            mut indexed,
            recent,
            checkpoints,
            clock,
            changed_settings,
        } = self;
        // A seal is known to be committed once its segment has indexes or a checkpoint.
        let entered = checkpoints.iter().map(|it| it.position).fold(recent.first()?.base, Ord::max);
        let end = applied.max(recent.iter().find(|it| it.base == entered)?.first_frame());
        let at = recent.iter().position(|segment| end <= segment.end())?;
        indexed.extend(recent[..at].iter().copied().map(LogFile::unread));
        let lone = || Origin::Lone { broker: broker.into(), folder_made_at };
        Some(Listing {
            origin: set_id.map_or_else(lone, |id| Origin::Set { id }),
            unbroken_from,
            sealed: indexed,
            checkpoints,
            open: recent[at],
            end,
            next: recent.get(at + 1).copied(),
            clock,
            changed_settings,
        })
    }
}

impl ShardStore {
    pub fn files_for_backup(&self) -> Plan<StoreFiles> {
        self.on_disk(|reader, view| {
            let (disk, layout) = (&*reader.disk, &reader.layout);
            let mut checkpoints = Vec::new();
            for slot in 0..checkpoint::SLOTS as u8 {
                let found = disk::unless_damaged(list_checkpoint(disk, layout, slot))?.flatten();
                checkpoints.extend(found.filter(|it| it.position >= view.unbroken_from));
            }
            checkpoints.sort_by_key(|it| Reverse(it.position));
            let clock = disk::unless_damaged(disk::read_if_present(disk, &layout.clock()))?;
            Ok(StoreFiles {
                folder_made_at: disk.created_at(&layout.format()),
                unbroken_from: view.unbroken_from,
                indexed: view.files.iter().map(|known| known.file).collect(),
                recent: view.recent.clone(),
                checkpoints,
                clock: clock.flatten().filter(|bytes| small_file::checked(bytes).is_some()),
                changed_settings: disk::read_if_present(disk, &layout.changed_settings())?,
            })
        })
    }

    /// `None` if the file is gone, too short or unreadable. The bytes are not verified.
    pub fn read_for_backup(&self, piece: Piece) -> Plan<Option<Vec<u8>>> {
        self.on_disk(move |reader, _| Ok(disk::unless_damaged(read(reader, piece))?.flatten()))
    }
}

/// Reads only the header, since the file may be large.
fn list_checkpoint(
    disk: &dyn Disk,
    layout: &Layout,
    slot: u8,
) -> DiskResult<Option<ListedCheckpoint>> {
    let file = disk.open_to_read(&layout.checkpoint(slot.into()))?;
    let bytes = file.size()?;
    let start = file.read_at(0, bytes.min(CHECKPOINT_START_BYTES) as usize)?;
    let claim = checkpoint::claimed_by(&start.into());
    Ok(claim.map(|claim| ListedCheckpoint { slot, position: claim.position, bytes }))
}

fn read(Reader { disk, layout, .. }: &Reader, piece: Piece) -> DiskResult<Option<Vec<u8>>> {
    let file = disk.open_to_read(&match piece.file {
        FileName::Log { base, generation } => layout.file(FileId { base, generation, salt: 0 }),
        FileName::Checkpoint { slot } => layout.checkpoint(slot.into()),
    })?;
    if piece.offset.saturating_add(piece.length.into()) > file.size()? {
        return Ok(None);
    }
    let bytes = file.read_at(piece.offset, piece.length as usize)?;
    if piece.is_last {
        // Or a whole store would push the backlogs that consumers read out of the cache.
        file.drop_cache();
    }
    Ok(Some(bytes))
}
