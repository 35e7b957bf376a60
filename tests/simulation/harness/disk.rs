//! A disk in memory that promises no more than POSIX does. A power cut drops, keeps or tears each
//! unsynced write, sector by sector, and drops or keeps each unsynced change to a folder.

use fastrand::Rng;
use ringmq::disk::{Disk, DiskError, DiskResult, File, Mapping, Space};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

const SECTOR_BYTES: usize = 512;

#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(offset, bytes) => write(file, *offset, bytes),
            Self::Resize(size) => resize(file, *size),
        }
    }
}

/// `Vec::resize` goes byte by byte in a debug build.
fn resize(file: &mut Vec<u8>, size: usize) {
    file.extend_from_slice(&vec![0; size.saturating_sub(file.len())]);
    file.truncate(size);
}

fn write(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    resize(file, file.len().max(offset + bytes.len()));
    file[offset..][..bytes.len()].copy_from_slice(bytes);
}

impl Content {
    fn cut_power(&mut self, rng: &mut Rng) {
        for change in std::mem::take(&mut self.unsynced) {
            match (rng.u8(..3), &change) {
                (0, _) => {}
                (1, Change::Write(offset, bytes)) => {
                    let end = offset + bytes.len();
                    let sectors = offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES);
                    for sector in sectors.filter(|_| rng.u8(..4) > 0) {
                        let from = (sector * SECTOR_BYTES).max(*offset);
                        let to = ((sector + 1) * SECTOR_BYTES).min(end);
                        write(&mut self.synced, from, &bytes[from - offset..to - offset]);
                    }
                }
                _ => change.apply(&mut self.synced),
            }
        }
        self.bytes = self.synced.clone();
    }
}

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
}

impl State {
    /// Every call that changes the disk starts here, so a crash can fall between any two.
    fn begin(&mut self, operation: &'static str, path: &Path) -> DiskResult<()> {
        self.has_failed |= self.changes_left == Some(0);
        self.changes_left = self.changes_left.map(|left| left.saturating_sub(1));
        if self.has_failed { Err(failure(operation, path, libc::EIO)) } else { Ok(()) }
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
        let used = self.files().map(|file| file.1.bytes.len() as u64).sum();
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

    pub fn has_failed(&self) -> bool {
        self.state().has_failed
    }

    pub(super) fn end_failure(&self) {
        let mut state = self.state();
        (state.changes_left, state.has_failed) = (None, false);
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
        let inode = self.state().inode(path.as_ref()).unwrap();
        let mut content = inode.lock().unwrap();
        edit(&mut content.bytes);
        (content.synced, content.unsynced) = (content.bytes.clone(), Vec::new());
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

    fn file(&self, path: &Path) -> DiskResult<Box<MemoryFile>> {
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
        for change in state.unsynced.extract_if(.., |change| change.folder == path) {
            change.apply(&mut state.synced_names);
        }
        Ok(())
    }

    fn space(&self, _: &Path) -> DiskResult<Space> {
        Ok(self.state().space())
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    path: PathBuf,
    inode: Inode,
}

impl MemoryFile {
    fn change(&self, change: Change) -> DiskResult<()> {
        self.disk.state().begin("write", &self.path)?;
        let end = match &change {
            Change::Write(offset, bytes) => offset + bytes.len(),
            Change::Resize(size) => *size,
        };
        let growth = end.saturating_sub(Mapping::size(self)) as u64;
        if growth > 0 && growth > self.disk.state().space().available {
            return Err(failure("write", &self.path, libc::ENOSPC));
        }
        let mut content = self.inode.lock().unwrap();
        change.apply(&mut content.bytes);
        content.unsynced.push(change);
        Ok(())
    }
}

impl File for MemoryFile {
    fn size(&self) -> DiskResult<u64> {
        Ok(Mapping::size(self) as u64)
    }

    fn read_at(&self, offset: u64, length: usize) -> DiskResult<Vec<u8>> {
        let content = self.inode.lock().unwrap();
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

    fn sync(&self) -> DiskResult<()> {
        self.disk.state().begin("sync", &self.path)?;
        let content = &mut *self.inode.lock().unwrap();
        content.unsynced.drain(..).for_each(|change| change.apply(&mut content.synced));
        Ok(())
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
