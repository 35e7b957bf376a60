//! The bytes of one file: those that a read sees, and those that a power cut leaves.

use fastrand::Rng;

pub(super) const SECTOR_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Content {
    pub bytes: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Change>,
    /// Some of the unsynced writes have bypassed the page cache.
    pub has_direct_writes: bool,
    /// The bytes at the end that take no space.
    pub freed: usize,
    /// Reading any of these bytes fails.
    pub unreadable: std::ops::Range<usize>,
}

pub(super) enum Change {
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
    pub fn change(&mut self, change: Change) {
        change.apply(&mut self.bytes);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.synced));
        self.has_direct_writes = false;
    }

    /// Linux marks the pages clean, so they can still be read and no later sync saves them. Of
    /// direct writes, the device keeps what it likes.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        match self.has_direct_writes {
            true => self.cut_power(rng),
            false => self.unsynced.retain(|change| matches!(change, Change::Resize(_))),
        }
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut Vec<u8>)) {
        edit(&mut self.bytes);
        (self.synced, self.unsynced) = (self.bytes.clone(), Vec::new());
    }

    /// Each sector keeps any one of the versions that it has had since the last sync.
    pub fn cut_power(&mut self, rng: &mut Rng) {
        self.has_direct_writes = false;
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
