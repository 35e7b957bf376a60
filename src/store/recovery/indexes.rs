//! Checks the index files of sealed files, and rebuilds those that are missing.

use crate::disk::Disk;
use crate::store::view::IndexedFile;
use crate::store::{Layout, LogFile, StoreResult, indexing};
use std::sync::Arc;

/// Logs a line each time that a long job has done another per cent.
pub(super) struct Progress {
    what: &'static str,
    done: usize,
    total: usize,
}

impl Progress {
    pub fn start(what: &'static str, total: usize) -> Self {
        let progress = Self { what, done: 0, total };
        if total > 0 {
            progress.log();
        }
        progress
    }

    fn log(&self) {
        let Self { what, done, total } = self;
        tracing::info!("{what}: {}% ({done} of {total} files)", 100 * done / total);
    }

    pub fn step(&mut self) {
        self.done += 1;
        if 100 * self.done / self.total > 100 * (self.done - 1) / self.total {
            self.log();
        }
    }
}

/// Of a segment, only the identity and the end need be known.
pub(super) fn open_all(
    disk: &dyn Disk,
    layout: &Layout,
    files: &[LogFile],
) -> StoreResult<Vec<Arc<IndexedFile>>> {
    let open = |file: &LogFile| {
        let found = indexing::open_indexes(disk, layout, file.id)?;
        Ok(found
            .filter(|it| it.file == *file || (it.file.end == file.end && !file.id.is_compacted())))
    };
    let found = files.iter().map(open).collect::<StoreResult<Vec<_>>>()?;
    let missing = found.iter().filter(|found| found.is_none()).count();
    let mut progress = Progress::start("rebuilding index/", missing);
    let complete = |(&file, found): (&LogFile, Option<IndexedFile>)| {
        let rebuild = || indexing::rebuild(disk, layout, file).inspect(|_| progress.step());
        found.map_or_else(rebuild, Ok).map(Arc::new)
    };
    files.iter().zip(found).map(complete).collect()
}
