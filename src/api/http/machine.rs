//! What the kernel says of the process and its disk. These calls block.

use crate::store::Layout;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;
use std::fs;

/// `None` is a figure that could not be read.
#[derive(Serialize)]
pub(super) struct Usage {
    pub cpu_seconds: f64,
    pub resident_bytes: Option<u64>,
    /// The CommitLog's segments, those that are prepared, and its compacted files.
    pub log_bytes: Option<u64>,
    pub disk_free_bytes: Option<u64>,
    pub disk_size_bytes: Option<u64>,
}

impl Usage {
    pub fn measure(layout: &Layout) -> Self {
        let (cpu, folder) = (clock_gettime(ClockId::ProcessCPUTime), layout.log_dir());
        let sizes = |files: fs::ReadDir| {
            files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum::<u64>()
        };
        let compacted = fs::read_dir(layout.compacted_dir()).map_or(0, sizes);
        let disk = rustix::fs::statvfs(&folder).ok();
        Self {
            cpu_seconds: cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9,
            resident_bytes: resident_bytes(),
            log_bytes: fs::read_dir(&folder).ok().map(|files| sizes(files) + compacted),
            disk_free_bytes: disk.as_ref().map(|it| it.f_bavail * it.f_frsize),
            disk_size_bytes: disk.map(|it| it.f_blocks * it.f_frsize),
        }
    }
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}
