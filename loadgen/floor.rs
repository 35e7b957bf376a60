//! Measures the machine without a broker, for comparison: the lowest latency that a durable send
//! could have, and the highest rate at which a log could be written.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memmap2::MmapMut;
use rustix::fs::{OFlags, fcntl_setfl};

use crate::interrupt;
use crate::measure::{Latencies, nanos};
use crate::outcome::{Floor, Latency};
use crate::own_broker::ensure_on_disk;
use crate::settings::Settings;

const BLOCK_BYTES: usize = 4096;
const LARGE_WRITE_BYTES: usize = 4 << 20;
const MAX_LARGE_WRITES: u64 = 64;
/// A disk and a core that have just been idle answer more slowly, as they do for a broker.
const PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PROBE: Duration = Duration::from_secs(1);
/// Each probe takes this fraction of the run's duration, so that a short run stays short.
const PROBES_IN_A_RUN: u32 = 6;

/// Large writes leave a disk stalling for a while. So the latencies are measured before the run,
/// and the bandwidth after it.
pub struct FloorProbe {
    /// It has no name, so it is gone however the program ends.
    file: File,
    /// A mapping is aligned, as direct I/O needs.
    noise: MmapMut,
    time: Duration,
    floor: Floor,
}

impl FloorProbe {
    pub fn start(folder: &Path, settings: &Settings) -> Result<Self> {
        let measure = || -> Result<Self> {
            ensure_on_disk(folder, "--floor-dir")?;
            let file = tempfile::tempfile_in(folder)?;
            fcntl_setfl(&file, OFlags::DIRECT).context("its file system refuses direct I/O")?;
            let mut noise = MmapMut::map_anon(LARGE_WRITE_BYTES)?;
            fastrand::fill(&mut noise);
            let time = LONGEST_PROBE.min(settings.duration / PROBES_IN_A_RUN);
            let mut probe = Self { file, noise, time, floor: Floor::default() };
            probe.floor.synced_append_us = probe.time_appends()?;
            probe.floor.loopback_echo_us = probe.time_echoes()?;
            Ok(probe)
        };
        measure().with_context(|| format!("cannot measure the disk under {}", folder.display()))
    }

    pub fn finish(mut self) -> Result<Floor> {
        let cannot = "cannot measure the disk's bandwidth";
        self.file.set_len(0).context(cannot)?;
        let (writes, new) = self.write_large(MAX_LARGE_WRITES, 1).context(cannot)?;
        let (_, used) = self.write_large(writes, u64::MAX).context(cannot)?;
        (self.floor.new_blocks_bytes_per_second, self.floor.synced_bytes_per_second) = (new, used);
        Ok(self.floor)
    }

    fn write_synced(&self, length: usize, position: u64) -> io::Result<()> {
        self.file.write_all_at(&self.noise[..length], position)?;
        self.file.sync_data()
    }

    /// The blocks have been written before, so no sync has metadata to commit.
    fn time_appends(&self) -> io::Result<Latency> {
        self.write_synced(LARGE_WRITE_BYTES, 0)?;
        let mut position = 0;
        self.repeat(|| {
            position = (position + BLOCK_BYTES) % LARGE_WRITE_BYTES;
            self.write_synced(BLOCK_BYTES, position as u64)
        })
    }

    fn time_echoes(&self) -> io::Result<Latency> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut near = TcpStream::connect(listener.local_addr()?)?;
        let (mut far, _) = listener.accept()?;
        [&near, &far].into_iter().try_for_each(|end| end.set_nodelay(true))?;
        let mut message = [0; 1024];
        // It ends when the near end is closed.
        thread::spawn(move || {
            while far.read_exact(&mut message).is_ok() && far.write_all(&message).is_ok() {}
        });
        self.repeat(|| near.write_all(&message).and_then(|()| near.read_exact(&mut message)))
    }

    fn repeat(&self, mut operation: impl FnMut() -> io::Result<()>) -> io::Result<Latency> {
        let (mut latencies, start) = (Latencies::default(), Instant::now());
        loop {
            thread::sleep(PAUSE);
            let began = Instant::now();
            operation()?;
            latencies.record(nanos(began.elapsed()), 1);
            if self.is_over(start) {
                return Ok(latencies.summary());
            }
        }
    }

    /// Goes round the file's first `span` large blocks. Returns the writes, and the bytes a second.
    fn write_large(&self, span: u64, passes: u64) -> io::Result<(u64, f64)> {
        let (mut writes, start) = (0, Instant::now());
        loop {
            self.write_synced(LARGE_WRITE_BYTES, writes % span * LARGE_WRITE_BYTES as u64)?;
            writes += 1;
            if writes / span >= passes || self.is_over(start) {
                let bytes = writes as f64 * LARGE_WRITE_BYTES as f64;
                return Ok((writes, (bytes / start.elapsed().as_secs_f64()).round()));
            }
        }
    }

    fn is_over(&self, start: Instant) -> bool {
        start.elapsed() >= self.time || interrupt::is_requested()
    }
}
