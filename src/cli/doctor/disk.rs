//! Checks the file system under the data folder, without leaving any file there.

use super::Finding;
use crate::config::{Loaded, ServeConfig};
use crate::disk::{self, BLOCK_BYTES, Disk, RealDisk};
use crate::store::Retention;
use crate::{runtime, server};
use bytesize::ByteSize;
use memmap2::MmapMut;
use rustix::fs::OFlags;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

const PROBE_BLOCKS: usize = 256;
const PROBE_TIME: Duration = Duration::from_secs(2);
const SLOW_MEDIAN: Duration = Duration::from_millis(2);
const SLOW_TAIL: Duration = Duration::from_millis(20);
/// A store needs the open segment, a reserve of three, and room to rewrite one.
const SEGMENTS_NEEDED: u64 = 5;
const NEARLY_FULL_PERCENT: u64 = 90;

pub(super) fn check(loaded: &Loaded) -> Vec<(&'static str, Finding)> {
    let config = &loaded.config;
    if let Err(error) = server::check_new_store(loaded).and(server::check_persistence(config)) {
        return vec![("data folder", Finding::refusal(error))];
    }
    let folder = &server::nearest_folder(&config.data_dir);
    match runtime::check_direct_io(folder) {
        Err(error) => vec![("direct I/O", Finding::refusal(error))],
        Ok(()) => vec![
            ("direct I/O", file_system(folder)),
            ("disk space", space(folder, config)),
            ("sync latency", sync_latency(folder)),
        ],
    }
}

fn file_system(folder: &Path) -> Finding {
    let flaw = match rustix::fs::statfs(folder).map(|stats| stats.f_type) {
        _ if disk::memory_kind(folder).is_some() => "memory, so a reboot loses every message",
        Ok(libc::OVERLAYFS_SUPER_MAGIC) => "overlayfs, so it goes with its container",
        Ok(libc::NFS_SUPER_MAGIC) => "NFS, so each send waits for the network",
        _ => return Finding::ok(format!("works in {}", folder.display())),
    };
    let remedy = "choose a --data-dir on a local XFS or ext4 disk; in a container, mount a volume";
    Finding::warn(format!("{} is on {flaw}", folder.display()), remedy)
}

fn space(folder: &Path, config: &ServeConfig) -> Finding {
    let space = match RealDisk.space(folder) {
        Ok(space) => space,
        Err(error) => return Finding::fail(error, "choose another --data-dir"),
    };
    let percent = space.used * 100 / (space.used + space.available).max(1);
    let finding = format!("{} free, {percent}% used", ByteSize(space.available));
    let (bytes, disk_share) = (config.retention_size, config.retention_disk);
    let limits = Retention { bytes, disk_share, ..Retention::by_age(config.retention) };
    let needed = SEGMENTS_NEEDED * limits.largest_segment(space).min(config.segment_size.into());
    if space.available < needed {
        let finding = format!("{finding}, and a new store needs {}", ByteSize(needed));
        Finding::fail(finding, "free some space, or lower --segment-size")
    } else if config.retention_disk.is_some_and(|share| percent as f64 > share * 100.0) {
        let finding =
            format!("{finding}, so --retention-disk would delete messages or refuse sends");
        Finding::warn(finding, "free some space, or raise --retention-disk")
    } else if config.retention_disk_finished.is_some_and(|share| percent as f64 > share * 100.0) {
        let finding = format!("{finding}, so finished messages would be deleted at once");
        Finding::warn(finding, "free some space, or raise --retention-disk-finished")
    } else if percent >= NEARLY_FULL_PERCENT && config.retention_disk.is_none() {
        let finding = format!("{finding}, and a full disk refuses sends");
        Finding::warn(finding, "free some space, or set --retention-size or --retention-disk")
    } else {
        Finding::ok(finding)
    }
}

/// Times direct, synced writes over existing blocks, as the broker makes them. The result is
/// sorted.
fn time_writes(folder: &Path) -> io::Result<Vec<Duration>> {
    let file = tempfile::tempfile_in(folder)?;
    rustix::fs::fcntl_setfl(&file, OFlags::DIRECT)?;
    // A mapping is aligned as direct I/O needs it.
    let mut buffer = MmapMut::map_anon(PROBE_BLOCKS * BLOCK_BYTES)?;
    file.write_all_at(&buffer, 0)?;
    file.sync_all()?;
    fastrand::fill(&mut buffer[..BLOCK_BYTES]);
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || (times.len() < PROBE_BLOCKS && began.elapsed() < PROBE_TIME) {
        let start = Instant::now();
        file.write_all_at(&buffer[..BLOCK_BYTES], (times.len() * BLOCK_BYTES) as u64)?;
        file.sync_data()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times)
}

fn sync_latency(folder: &Path) -> Finding {
    match time_writes(folder) {
        Ok(times) => evaluate(&times),
        Err(error) => {
            Finding::fail(format!("a synced write failed: {error}"), "choose another --data-dir")
        }
    }
}

fn evaluate(times: &[Duration]) -> Finding {
    let (count, median, tail) =
        (times.len(), times[times.len() / 2], times[times.len() * 99 / 100]);
    let finding = format!("median {median:.1?}, p99 {tail:.1?}, over {count} writes of 4 KiB");
    let remedy = "every send waits for one; use an SSD with power-loss protection that nothing \
                  else writes to, or on a lone broker --ack written, if a power cut may take \
                  the last 100 ms";
    match median > SLOW_MEDIAN || tail > SLOW_TAIL {
        true => Finding::warn(finding, remedy),
        false => Finding::ok(finding),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Status;
    use super::*;

    #[test]
    fn a_slow_median_or_a_slow_tail_is_a_warning() {
        let status = |micros: &[u64]| {
            evaluate(&micros.iter().copied().map(Duration::from_micros).collect::<Vec<_>>()).status
        };
        assert_eq!(status(&[100, 200, 5_000]), Status::Ok);
        assert_eq!(status(&[8_000]), Status::Warn);
        assert_eq!(status(&[100, 200, 50_000]), Status::Warn);
    }
}
