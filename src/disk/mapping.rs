//! A read-only mapping of a file, whose pages are loaded explicitly, one window at a time.
//!
//! Relying on page faults would cost a disk read for each page, and a failed read would kill the
//! process with SIGBUS.

use super::{DiskError, DiskResult, Mapping};
use memmap2::{Advice, MmapOptions, MmapRaw};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LoadMode {
    /// Loads little beyond what is asked for.
    Fine,
    /// Loads huge pages, with the kernel's read-ahead. Small pages take 25 times as much CPU.
    Bulk,
}

impl LoadMode {
    fn window_bytes(self) -> usize {
        match self {
            // The kernel caps one `MADV_WILLNEED` at the device's read-ahead size, which is this by
            // default.
            Self::Fine => 128 << 10,
            Self::Bulk => 2 << 20,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum WindowState {
    Untouched,
    Announced,
    Populated,
}

pub(super) struct RealMapping {
    map: MmapRaw,
    path: PathBuf,
    mode: LoadMode,
    windows: Vec<WindowState>,
    populated: usize,
}

impl RealMapping {
    pub(super) fn open(path: &Path, mode: LoadMode) -> io::Result<Self> {
        let map = MmapOptions::new().map_raw_read_only(&fs::File::open(path)?)?;
        match mode {
            LoadMode::Fine if map.len() > 0 => map.advise(Advice::Random)?,
            LoadMode::Fine => {}
            // A kernel without huge pages refuses, and still reads ahead.
            LoadMode::Bulk => drop(map.advise(Advice::HugePage)),
        }
        let windows = vec![WindowState::Untouched; map.len().div_ceil(mode.window_bytes())];
        Ok(Self { map, path: path.to_owned(), mode, windows, populated: 0 })
    }

    fn windows_of(&self, range: &Range<usize>) -> Range<usize> {
        let bytes = self.mode.window_bytes();
        range.start / bytes..range.end.div_ceil(bytes).min(self.windows.len())
    }

    fn advise(&self, advice: Advice, window: usize) -> io::Result<()> {
        let bytes = self.mode.window_bytes();
        let start = window * bytes;
        self.map.advise_range(advice, start, bytes.min(self.map.len() - start))
    }

    fn populate(&mut self, range: &Range<usize>) -> io::Result<()> {
        if range.start > range.end || range.end > self.map.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.announce(range.clone());
        for window in self.windows_of(range) {
            if self.windows[window] != WindowState::Populated {
                self.advise(Advice::PopulateRead, window)?;
                self.windows[window] = WindowState::Populated;
                self.populated += 1;
            }
        }
        Ok(())
    }
}

impl Mapping for RealMapping {
    fn size(&self) -> usize {
        self.map.len()
    }

    fn announce(&mut self, range: Range<usize>) {
        for window in self.windows_of(&range) {
            // `MADV_WILLNEED` would load small pages.
            if self.mode == LoadMode::Fine && self.windows[window] == WindowState::Untouched {
                // A failure shows again, and is reported, when the window is populated.
                let _ = self.advise(Advice::WillNeed, window);
                self.windows[window] = WindowState::Announced;
            }
        }
    }

    fn copy_to(&mut self, range: Range<usize>, out: &mut Vec<u8>) -> DiskResult<()> {
        self.populate(&range).map_err(DiskError::at("read", &self.path))?;
        out.reserve(range.len());
        // SAFETY: `populate` checked that the range lies in the mapping, store files never shrink,
        // and `reserve` made room. No reference to mapped bytes is formed, so a concurrent write
        // to the file can only give a copy that fails its checksum.
        unsafe {
            let target = out.as_mut_ptr().add(out.len());
            target.copy_from_nonoverlapping(self.map.as_ptr().add(range.start), range.len());
            out.set_len(out.len() + range.len());
        }
        Ok(())
    }

    fn resident_bytes(&self) -> usize {
        self.populated * self.mode.window_bytes()
    }
}
