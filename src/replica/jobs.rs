//! The work that a member leaves to helper threads, since it blocks.

use super::{Address, DurableState, MemberId, Membership};
use crate::disk::Disk;
use crate::model::LogPosition;
use crate::store::commit_log::frame::LONE_EPOCH;
use crate::store::replication::{self, Copied, CopyError, FilePeer, Mark, Mending, ReadError};
use crate::store::{
    Cleaner, Committer, Frame, Layout, LogHistory, LoggedMembers, MemberStart, Recovered,
    SegmentManager, StoreError, StoreResult, small_file,
};
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const READ_BYTES: usize = 2 << 20;
/// A bad sector can look mended again and again.
const MOST_MENDINGS_OF_A_FILE: usize = 3;

pub enum Job {
    /// Write it, and answer `Saved`. A failure is fatal.
    Save(Box<DurableState>),
    Read(ReadJob),
    /// The member has dropped its committer, and no write or save is in flight. Close the store's
    /// other roles first, and let none of their messages reach the new ones.
    Reopen(Box<ReopenJob>),
}

pub struct ReadJob {
    pub(super) follower: MemberId,
    /// Tells the outcome from that of an earlier job.
    pub(super) ticket: u64,
    pub(super) from: Mark,
    pub(super) sequences: RangeInclusive<u64>,
}

pub struct ReadOutcome {
    pub(super) job: ReadJob,
    pub(super) frames: Result<Vec<Frame>, ReadError>,
}

impl ReadJob {
    pub fn run(self, disk: &dyn Disk, layout: &Layout) -> ReadOutcome {
        let frames =
            replication::read_frames(disk, layout, self.from, self.sequences.clone(), READ_BYTES);
        ReadOutcome { job: self, frames }
    }
}

pub struct ReopenJob {
    pub(super) state: DurableState,
    /// The members to fetch from, the best first.
    pub(super) sources: Vec<Address>,
    pub(super) has_leader: bool,
    /// A file in which a read has met damage, and which recovery would not read.
    pub(super) damaged: Option<PathBuf>,
}

/// What a folder holds that belongs to no set.
#[derive(Clone, Copy, Debug)]
pub(super) struct UnjoinedStore {
    pub has_data: bool,
    /// The set that it is a backup of, or zero.
    pub set_id: u64,
    /// `None` if it is damaged.
    pub end: Option<LogPosition>,
}

pub(super) enum StoreOutcome {
    Open(Box<Committer>, LogHistory),
    Unjoined(UnjoinedStore),
    /// It stays closed until the set admits this member.
    NotAdmitted,
    /// It needs a copy, or room on the disk. The text says which.
    Waiting(String),
    Damaged(String),
}

pub struct Reopened {
    pub(super) state: DurableState,
    pub(super) outcome: StoreOutcome,
    pub(super) mended_files: u64,
}

/// The roles of a store that has opened, but for the committer.
pub struct Opened<S> {
    pub shards: S,
    pub manager: SegmentManager,
    pub cleaner: Cleaner,
}

/// What a reopening needs from the process.
pub trait StoreAccess {
    /// The shards' states.
    type Shards;
    fn connect(&mut self, address: &Address) -> io::Result<Box<dyn FilePeer>>;
    fn recover(&mut self, member: Option<MemberStart>) -> StoreResult<(Self::Shards, Recovered)>;
}

fn set_of(logged: Option<LoggedMembers>) -> u64 {
    logged.and_then(|it| Membership::decode(&it.members)).map_or(0, |list| list.set_id)
}

struct Reopening<'a, A: StoreAccess> {
    job: ReopenJob,
    disk: &'a Arc<dyn Disk>,
    layout: &'a Layout,
    access: &'a mut A,
    /// With a file as often as it was mended.
    mended: Vec<PathBuf>,
    opened: Option<Opened<A::Shards>>,
}

impl ReopenJob {
    /// Finishes a cut or a copy, mends what it can, and opens the store. An error is fatal. If the
    /// store opens, its other roles must have their state before the member gets the outcome.
    pub fn run<A: StoreAccess>(
        self,
        disk: &Arc<dyn Disk>,
        layout: &Layout,
        access: &mut A,
    ) -> StoreResult<(Reopened, Option<Opened<A::Shards>>)> {
        let mut work =
            Reopening { job: self, disk, layout, access, mended: Vec::new(), opened: None };
        let outcome = work.run()?;
        Ok((
            Reopened { state: work.job.state, outcome, mended_files: work.mended.len() as u64 },
            work.opened,
        ))
    }
}

impl<A: StoreAccess> Reopening<'_, A> {
    fn save(&self) -> StoreResult<()> {
        Ok(self.job.state.write(&**self.disk, self.layout)?)
    }

    fn run(&mut self) -> StoreResult<StoreOutcome> {
        if !self.job.state.has_joined() {
            return self.inspect().map(StoreOutcome::Unjoined);
        }
        // A founder that is yet to elect itself.
        if self.job.state.admitted_at == Some(0) && self.job.state.term == LONE_EPOCH {
            small_file::write_synced(&**self.disk, self.layout, self.job.state.founded_at)?;
        }
        self.save()?;
        if let Some(cut) = self.job.state.cut.take() {
            replication::cut_log(&**self.disk, self.layout, cut)?;
            self.save()?;
        }
        if self.job.state.admitted_at.is_none() {
            return Ok(StoreOutcome::NotAdmitted);
        }
        if let Err(cause) = self.copy()? {
            // If its own store is still untouched, its vote may be what an election lacks.
            let was_member = self.job.state.copy.is_some_and(|copy| copy.least_sequence > 0);
            if self.job.has_leader
                || !was_member
                || !replication::has_manifest(&**self.disk, self.layout)
            {
                return Ok(StoreOutcome::Waiting(format!("a copy of the store: {cause}")));
            }
            self.job.state.copy = None;
            self.save()?;
        }
        if let Some(path) = self.job.damaged.take()
            && !replication::has_left_log(&**self.disk, self.layout, &path)
            && !self.mend(&path, self.job.state.committed).is_whole
        {
            return Ok(StoreOutcome::Damaged(format!("{} is damaged", path.display())));
        }
        self.open()
    }

    /// By a lone broker's rules, which refuse more kinds of damage than a member's.
    fn inspect(&mut self) -> StoreResult<UnjoinedStore> {
        match self.access.recover(None) {
            Ok((_, Recovered { history: LogHistory { has_frames, members, end, .. }, .. })) => {
                Ok(UnjoinedStore { has_data: has_frames, set_id: set_of(members), end: Some(end) })
            }
            Err(error) => {
                match set_of(replication::checkpointed_members(&**self.disk, self.layout)) {
                    set_id @ 1.. if error.damaged_file().is_some() => {
                        Ok(UnjoinedStore { has_data: true, set_id, end: None })
                    }
                    _ => Err(error),
                }
            }
        }
    }

    /// The inner error says why no member has given a copy.
    fn copy(&mut self) -> StoreResult<Result<(), String>> {
        let Some(needed) = &mut self.job.state.copy else { return Ok(Ok(())) };
        let least_sequence = needed.least_sequence;
        if std::mem::take(&mut needed.distrusts_files) {
            replication::distrust_files(&**self.disk, self.layout)?;
            self.save()?;
        }
        let mut first_cause = None;
        for source in self.job.sources.clone() {
            match self.copy_from(&source, least_sequence) {
                Ok(Copied { end, members }) => {
                    let state = &mut self.job.state;
                    state.membership = Membership::decode(&members.members).unwrap_or_default();
                    (state.founded_at, state.committed, state.copy) = (LogPosition(0), end, None);
                    return self.save().map(Ok);
                }
                Err(CopyError::Own(StoreError::Disk(error))) if error.is_shortage() => {
                    return Ok(Err(error.to_string()));
                }
                Err(CopyError::Own(error)) => return Err(error),
                Err(error) => {
                    first_cause.get_or_insert(format!("{source} gives no copy: {error}"));
                }
            }
        }
        Ok(Err(first_cause.unwrap_or_else(|| "no other member answers".into())))
    }

    /// It stays with this source for as long as it gets further. The source's retention may take a
    /// listed file away, and another member's compacted files would all have to be fetched anew.
    fn copy_from(&mut self, source: &Address, least_sequence: u64) -> Result<Copied, CopyError> {
        let set_id = self.job.state.set_id;
        let is_fit = |sequence, members: &LoggedMembers| {
            sequence >= least_sequence && set_of(Some(members.clone())) == set_id
        };
        loop {
            let (mut peer, mut has_fetched) = (self.access.connect(source)?, false);
            match replication::copy_store(
                self.disk,
                self.layout,
                &mut *peer,
                &is_fit,
                &mut has_fetched,
            ) {
                Err(CopyError::Source(_)) if has_fetched => {}
                // The members' copies of a sealed segment may be damaged in different places.
                Err(CopyError::Damaged(path))
                    if self.mend(&path, LogPosition(u64::MAX)).has_changed => {}
                other => return other,
            }
        }
    }

    /// The log is known to have reached `committed`.
    fn mend(&mut self, path: &Path, committed: LogPosition) -> Mending {
        let mut all = Mending::default();
        if self.mended.iter().filter(|&it| it == path).count() >= MOST_MENDINGS_OF_A_FILE {
            return all;
        }
        for source in &self.job.sources {
            let mended =
                self.access.connect(source).map_err(CopyError::from).and_then(|mut peer| {
                    replication::mend_file(&**self.disk, self.layout, path, committed, &mut *peer)
                });
            match mended {
                Ok(Mending { has_changed, is_whole }) => {
                    all = Mending { has_changed: all.has_changed || has_changed, is_whole }
                }
                Err(error) => tracing::info!(?path, "cannot mend the file from {source}: {error}"),
            }
            if all.is_whole {
                break;
            }
        }
        if all.has_changed {
            self.mended.push(path.into());
            tracing::warn!(?path, "mended a damaged file from another member's copy");
        }
        all
    }

    fn open(&mut self) -> StoreResult<StoreOutcome> {
        loop {
            let error = match self.access.recover(Some(self.job.state.start())) {
                Ok((shards, Recovered { committer, manager, cleaner, history, .. })) => {
                    self.opened = Some(Opened { shards, manager, cleaner });
                    return Ok(StoreOutcome::Open(Box::new(committer), history));
                }
                Err(StoreError::Disk(error)) if error.is_shortage() => {
                    return Ok(StoreOutcome::Waiting(format!("room to open its store: {error}")));
                }
                Err(error) => error,
            };
            let Some(path) = error.damaged_file() else { return Err(error) };
            if !self.mend(path, self.job.state.committed).has_changed {
                return Ok(StoreOutcome::Damaged(format!(
                    "{} is missing or damaged",
                    path.display()
                )));
            }
        }
    }
}
