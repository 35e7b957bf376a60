//! A disk in memory that promises no more than POSIX does. A power cut drops, keeps or tears each
//! unsynced write, sector by sector, and drops or keeps each unsynced change to a folder. A
//! write that fails leaves a part of its bytes, and a sync that fails loses bytes for good.

use super::content::{Change, Content};
use fastrand::Rng;
use ringmq::disk::{Disk, DiskError, DiskResult, File, Mapping, Space};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

type Inode = Arc<Mutex<Content>>;

#[derive(Clone)]
enum Node {
    Folder,
    File(Inode),
}

/// Keyed by text, which compares much faster than a path does.
type Names = BTreeMap<String, Node>;

/// Atomic, so a rename has both parts or neither.
struct NameChange {
    folder: PathBuf,
    removed: Option<String>,
    added: Option<(String, Node)>,
}

impl NameChange {
    fn apply(&self, names: &mut Names) {
        self.removed.iter().for_each(|name| drop(names.remove(name)));
        names.extend(self.added.clone());
    }
}

fn key(path: &Path) -> &str {
    path.to_str().expect("the store's names are text")
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn failure(operation: &'static str, path: &Path, code: i32) -> DiskError {
    DiskError::at(operation, path)(io::Error::from_raw_os_error(code))
}

struct State {
    names: Names,
    synced_names: Names,
    unsynced: Vec<NameChange>,
    capacity: u64,
    changes_left: Option<u32>,
    has_failed: bool,
    changes_before_error: Option<u32>,
    has_erred: bool,
    ignored_syncs: IgnoredSyncs,
    rng: Rng,
}

/// To the store's logic, a sync that does nothing is the same as one that is never called.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IgnoredSyncs {
    None,
    /// Those whose names end so.
    OfFiles(&'static str),
    OfFolder(&'static str),
}

impl State {
    /// Every call that changes the disk starts here, so a crash can fall between any two.
    fn begin(&mut self, operation: &'static str, path: &Path) -> DiskResult<()> {
        self.has_failed |= self.changes_left == Some(0);
        self.changes_left = self.changes_left.map(|left| left.saturating_sub(1));
        let errs = self.changes_before_error == Some(0);
        self.changes_before_error = self.changes_before_error.and_then(|left| left.checked_sub(1));
        self.has_erred |= errs;
        if self.has_failed || errs { Err(failure(operation, path, libc::EIO)) } else { Ok(()) }
    }

    fn inode(&self, path: &Path) -> DiskResult<Inode> {
        match self.names.get(key(path)) {
            Some(Node::File(inode)) => Ok(inode.clone()),
            _ => Err(failure("open", path, libc::ENOENT)),
        }
    }

    fn check_folder(&self, path: &Path) -> DiskResult<()> {
        match self.names.get(key(path)) {
            Some(Node::Folder) => Ok(()),
            _ => Err(failure("open", path, libc::ENOENT)),
        }
    }

    fn change_names(&mut self, removed: Option<&Path>, added: Option<(&Path, Node)>) {
        let path = added.as_ref().map(|added| added.0).or(removed).expect("something changes");
        let change = NameChange {
            folder: parent(path).into(),
            removed: removed.map(|path| key(path).into()),
            added: added.map(|(path, node)| (key(path).into(), node)),
        };
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }

    fn files(&self) -> impl Iterator<Item = (&String, MutexGuard<'_, Content>)> {
        self.names.iter().filter_map(|(name, node)| match node {
            Node::File(inode) => Some((name, inode.lock().unwrap())),
            Node::Folder => None,
        })
    }

    fn space(&self) -> Space {
        let used =
            self.files().map(|file| file.1.bytes.len().saturating_sub(file.1.freed) as u64).sum();
        Space { used, available: self.capacity.saturating_sub(used) }
    }
}

#[derive(Clone)]
pub struct MemoryDisk(Arc<Mutex<State>>);

impl Default for MemoryDisk {
    fn default() -> Self {
        let names = Names::from([("/".into(), Node::Folder)]);
        Self(Arc::new(Mutex::new(State {
            synced_names: names.clone(),
            names,
            unsynced: Vec::new(),
            capacity: 1 << 40,
            changes_left: None,
            has_failed: false,
            changes_before_error: None,
            has_erred: false,
            ignored_syncs: IgnoredSyncs::None,
            rng: Rng::with_seed(0),
        })))
    }
}

impl MemoryDisk {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Lets this many more calls change the disk. The next one stops the process, wherever it is.
    pub fn fail_after(&self, changes: u32) {
        self.state().changes_left = Some(changes);
    }

    /// Whether `fail_after` or `err_after` has yet to strike.
    pub fn is_failure_due(&self) -> bool {
        let state = self.state();
        state.changes_left.or(state.changes_before_error).is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.state().has_failed
    }

    /// Lets this many more calls change the disk. The next one alone fails, and the broker decides
    /// whether to stop.
    pub fn err_after(&self, changes: u32, rng: &mut Rng) {
        let mut state = self.state();
        (state.changes_before_error, state.rng) = (Some(changes), rng.fork());
    }

    pub fn has_erred(&self) -> bool {
        self.state().has_erred
    }

    pub(super) fn end_failure(&self) {
        let mut state = self.state();
        (state.changes_left, state.has_failed) = (None, false);
        (state.changes_before_error, state.has_erred) = (None, false);
    }

    pub(super) fn ignore_syncs(&self, which: IgnoredSyncs) {
        self.state().ignored_syncs = which;
    }

    /// May be less than what is in use, as when another program fills the disk.
    pub fn set_capacity(&self, bytes: u64) {
        self.state().capacity = bytes;
    }

    pub fn used(&self) -> u64 {
        self.state().space().used
    }

    pub(super) fn cut_power(&self, rng: &mut Rng) {
        let state = &mut *self.state();
        for change in state.unsynced.drain(..).filter(|_| rng.bool()) {
            change.apply(&mut state.synced_names);
        }
        state.names.clear();
        // A folder sorts before its contents, which are lost with it.
        for (name, node) in std::mem::take(&mut state.synced_names) {
            if name == "/" || state.names.contains_key(key(parent(Path::new(&name)))) {
                state.names.insert(name, node);
            }
        }
        state.synced_names = state.names.clone();
        state.files().for_each(|mut file| file.1.cut_power(rng));
    }

    /// Every file, by its path.
    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        self.state().files().map(|(name, file)| (name.clone(), file.bytes.clone())).collect()
    }

    /// Changes a file for good, as a failing medium or an operator would.
    pub fn edit(&self, path: impl AsRef<Path>, edit: impl FnOnce(&mut Vec<u8>)) {
        self.state().inode(path.as_ref()).unwrap().lock().unwrap().edit(edit);
    }

    /// Makes reads of these bytes fail, as a bad sector does.
    pub fn spoil(&self, path: impl AsRef<Path>, bytes: Range<usize>) {
        self.state().inode(path.as_ref()).unwrap().lock().unwrap().unreadable = bytes;
    }

    /// Another disk with the same files, all of them synced.
    pub fn copy(&self) -> Self {
        let (copy, folders) = (Self::default(), self.state().names.clone());
        let files = self.contents().into_iter().map(|(name, bytes)| {
            let mut content = Content::default();
            content.edit(|empty| *empty = bytes);
            content.freed = self.state().inode(Path::new(&name)).unwrap().lock().unwrap().freed;
            (name, Node::File(Arc::new(Mutex::new(content))))
        });
        let names: Names = folders.into_iter().chain(files).collect();
        copy.state().synced_names = names.clone();
        copy.state().names = names;
        copy
    }

    /// Deletes a file, or a folder and all in it, for good.
    pub fn delete(&self, path: impl AsRef<Path>) {
        let (state, path) = (&mut *self.state(), path.as_ref());
        state.names.retain(|name, _| !Path::new(name).starts_with(path));
        state.synced_names.retain(|name, _| !Path::new(name).starts_with(path));
        state.unsynced.retain(|change| {
            change.added.as_ref().is_none_or(|added| !Path::new(&added.0).starts_with(path))
        });
    }

    pub(super) fn file(&self, path: &Path) -> DiskResult<Box<MemoryFile>> {
        let inode = self.state().inode(path)?;
        Ok(Box::new(MemoryFile { disk: self.clone(), path: path.into(), inode }))
    }
}

impl Disk for MemoryDisk {
    fn create_dir(&self, path: &Path) -> DiskResult<()> {
        let mut state = self.state();
        state.begin("create the folder", path)?;
        for folder in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
            if state.check_folder(folder).is_err() {
                state.change_names(None, Some((folder, Node::Folder)));
            }
        }
        Ok(())
    }

    fn list(&self, path: &Path) -> DiskResult<Vec<String>> {
        let (state, prefix) = (self.state(), format!("{}/", key(path)));
        state.check_folder(path)?;
        let below = state.names.keys().filter_map(|name| name.strip_prefix(&prefix));
        Ok(below.filter(|name| !name.contains('/')).map(String::from).collect())
    }

    fn create(&self, path: &Path) -> DiskResult<Box<dyn File>> {
        let mut state = self.state();
        state.begin("create", path)?;
        state.check_folder(parent(path))?;
        if state.inode(path).is_err() {
            state.change_names(None, Some((path, Node::File(Inode::default()))));
        }
        drop(state);
        let file = self.file(path)?;
        file.change(Change::Resize(0))?;
        Ok(file)
    }

    fn open(&self, path: &Path) -> DiskResult<Box<dyn File>> {
        Ok(self.file(path)?)
    }

    fn map(&self, path: &Path) -> DiskResult<Box<dyn Mapping>> {
        Ok(self.file(path)?)
    }

    fn rename(&self, from: &Path, to: &Path) -> DiskResult<()> {
        let mut state = self.state();
        state.begin("rename", from)?;
        let node = Node::File(state.inode(from)?);
        state.change_names(Some(from), Some((to, node)));
        Ok(())
    }

    fn remove(&self, path: &Path) -> DiskResult<()> {
        let mut state = self.state();
        state.begin("delete", path)?;
        state.inode(path)?;
        state.change_names(Some(path), None);
        Ok(())
    }

    fn sync_dir(&self, path: &Path) -> DiskResult<()> {
        let state = &mut *self.state();
        state.begin("sync", path)?;
        state.check_folder(path)?;
        if matches!(state.ignored_syncs, IgnoredSyncs::OfFolder(name) if path.ends_with(name)) {
            return Ok(());
        }
        for change in state.unsynced.extract_if(.., |change| change.folder == path) {
            change.apply(&mut state.synced_names);
        }
        Ok(())
    }

    fn space(&self, _: &Path) -> DiskResult<Space> {
        Ok(self.state().space())
    }
}

pub(super) struct MemoryFile {
    disk: MemoryDisk,
    path: PathBuf,
    inode: Inode,
}

impl MemoryFile {
    fn change(&self, change: Change) -> DiskResult<()> {
        let (size, state) = (Mapping::size(self), &mut *self.disk.state());
        let end = match &change {
            Change::Write(offset, bytes) => offset + bytes.len(),
            Change::Resize(size) => *size,
        };
        let (mut outcome, mut reached) = (state.begin("write", &self.path), end);
        if outcome.is_err() {
            reached = if state.has_failed { 0 } else { state.rng.usize(..=end.min(size)) };
        } else if end > size && (end - size) as u64 > state.space().available {
            reached = size + state.space().available as usize;
            outcome = Err(failure("write", &self.path, libc::ENOSPC));
        }
        match change {
            Change::Write(offset, mut bytes) if reached > offset => {
                bytes.truncate(reached - offset);
                self.inode.lock().unwrap().change(Change::Write(offset, bytes));
            }
            Change::Resize(_) if outcome.is_ok() => self.inode.lock().unwrap().change(change),
            _ => {}
        }
        outcome
    }

    pub(super) fn write_directly(&self, offset: u64, bytes: &[u8]) -> DiskResult<()> {
        self.inode.lock().unwrap().has_direct_writes = true;
        self.write_at(offset, bytes)
    }
}

impl File for MemoryFile {
    fn size(&self) -> DiskResult<u64> {
        Ok(Mapping::size(self) as u64)
    }

    fn read_at(&self, offset: u64, length: usize) -> DiskResult<Vec<u8>> {
        let content = self.inode.lock().unwrap();
        let bad = &content.unreadable;
        if (offset as usize) < bad.end && bad.start < offset as usize + length {
            return Err(failure("read", &self.path, libc::EIO));
        }
        let bytes = content.bytes.get(offset as usize..offset as usize + length);
        let short = || DiskError::at("read", &self.path)(io::ErrorKind::UnexpectedEof);
        bytes.map(<[u8]>::to_vec).ok_or_else(short)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> DiskResult<()> {
        self.change(Change::Write(offset as usize, bytes.to_vec()))
    }

    fn write_zeros(&self, offset: u64, length: usize) -> DiskResult<()> {
        self.change(Change::Write(offset as usize, vec![0; length]))
    }

    fn allocate(&self, size: u64) -> DiskResult<()> {
        self.change(Change::Resize(Mapping::size(self).max(size as usize)))
    }

    fn free_from(&self, offset: u64) -> DiskResult<()> {
        let length = Mapping::size(self).saturating_sub(offset as usize);
        self.write_zeros(offset, length)?;
        self.inode.lock().unwrap().freed = length;
        Ok(())
    }

    fn sync(&self) -> DiskResult<()> {
        let state = &mut *self.disk.state();
        let (begun, mut content) = (state.begin("sync", &self.path), self.inode.lock().unwrap());
        let is_ignored = matches!(state.ignored_syncs, IgnoredSyncs::OfFiles(end) if key(&self.path).ends_with(end));
        match begun {
            Ok(()) if !is_ignored => content.sync(),
            Err(_) if !state.has_failed => content.fail_sync(&mut state.rng),
            _ => {}
        }
        begun
    }

    fn wait_for_writer(&self) -> DiskResult<()> {
        Ok(())
    }

    fn drop_cache(&self) {}
}

impl Mapping for MemoryFile {
    fn size(&self) -> usize {
        self.inode.lock().unwrap().bytes.len()
    }

    fn announce(&mut self, _: Range<usize>) {}

    fn copy_to(&mut self, range: Range<usize>, out: &mut Vec<u8>) -> DiskResult<()> {
        out.extend_from_slice(&self.read_at(range.start as u64, range.len())?);
        Ok(())
    }

    fn resident_bytes(&self) -> usize {
        0
    }
}
