//! The broker, or the replica set, that is started when no `--server` is given.

mod process;
mod set;

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use rustix::fs::{Advice, fadvise, statfs, statvfs};
use tempfile::TempDir;

use crate::flags::Flags;
use crate::settings::Settings;
pub use process::{HIDDEN_ARGUMENT, serve};
use process::{Launch, Process};

const DEFAULT_RETENTION: u64 = 2 << 30;
/// About what a stored message takes beside its body.
const MESSAGE_OVERHEAD: u64 = 250;
const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58F6;

pub struct OwnBroker {
    /// A lone broker is the only one. They are dropped before their folder.
    members: Vec<Process>,
    /// The member that led at the last look.
    leader: usize,
    retention_size: u64,
    scratch: TempDir,
}

impl OwnBroker {
    /// Call it on the main thread: a broker dies with the thread that started it.
    pub fn start(flags: &Flags, settings: &Settings, scratch: TempDir) -> Result<Self> {
        let retention_size = retention_size(flags, scratch.path())?;
        let mut own = Self { members: Vec::new(), leader: 0, retention_size, scratch };
        let Some(replicas) = settings.replicas else {
            own.add_member("the broker", &["--listen=127.0.0.1".to_owned()], flags)?;
            return Ok(own);
        };
        let peers = set::peer_addresses(replicas)?;
        let list = Vec::from_iter(peers.iter().map(ToString::to_string)).join(",");
        for (number, peer) in (1..).zip(peers) {
            let arguments = [
                format!("--listen={}", peer.ip()),
                format!("--peer-port={}", peer.port()),
                format!("--peers={list}"),
                // It is told to stop only when this program has died, and then it has no clients.
                "--stop-grace=1ms".to_owned(),
            ];
            own.add_member(&format!("member {number}"), &arguments, flags)?;
        }
        own.await_whole_set(settings.patience_with_set())?;
        Ok(own)
    }

    fn add_member(&mut self, name: &str, own_arguments: &[String], flags: &Flags) -> Result<()> {
        let data = self.folder().join(format!("data-{}", self.members.len() + 1));
        let log = data.with_extension("log");
        let mut arguments = vec![OsString::from("--data-dir"), data.into()];
        arguments.push(format!("--retention-size={}", self.retention_size).into());
        arguments.extend(own_arguments.iter().chain(&flags.broker_arg).map(OsString::from));
        let launch =
            Launch { name: name.to_owned(), scratch: self.folder().into(), log, arguments };
        self.members.push(Process::start(launch)?);
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    /// The lone broker, or the member that led at the last look.
    pub fn leader(&self) -> &Process {
        &self.members[self.leader]
    }

    pub fn check_alive(&mut self) -> Result<()> {
        self.members.iter_mut().try_for_each(Process::check_alive)
    }

    pub fn kill(&mut self) {
        self.members.iter_mut().for_each(Process::kill);
    }

    /// Returns which member that was.
    pub fn kill_leader(&mut self) -> usize {
        self.members[self.leader].kill();
        self.leader
    }

    /// Call it on the main thread too.
    pub fn restart(&mut self, member: usize) -> Result<()> {
        self.members[member] = Process::start(self.members[member].launch.clone())?;
        Ok(())
    }

    /// Whether so many messages of this size could have set retention to work. Its limit also
    /// covers indexes, the open segment and a reserve.
    pub fn may_have_deleted(&self, messages: u64, size: u64) -> bool {
        messages.saturating_mul(size + MESSAGE_OVERHEAD) > self.retention_size / 4
    }

    /// Drops the broker's files from the page cache, so that reading them reaches the disk.
    pub fn evict_from_page_cache(&self) -> Result<()> {
        let mut folders = vec![self.folder().to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                if path.is_dir() {
                    folders.push(path);
                // The broker may have renamed or deleted a file since it was listed.
                } else if let Ok(file) = File::open(&path) {
                    fadvise(&file, 0, None, Advice::DontNeed)
                        .with_context(|| format!("cannot evict {}", path.display()))?;
                }
            }
        }
        Ok(())
    }
}

/// `flag` is the one with which the user can name another folder.
pub fn ensure_on_disk(folder: &Path, flag: &str) -> Result<()> {
    let disk = statfs(folder).with_context(|| format!("cannot use {}", folder.display()))?;
    ensure!(
        ![TMPFS_MAGIC, RAMFS_MAGIC].contains(&(disk.f_type as u32)),
        "{} is in memory, where a sync costs nothing; give {flag} a real disk",
        folder.display()
    );
    Ok(())
}

pub fn make_scratch(chosen: Option<&Path>) -> Result<TempDir> {
    let make = |parent: &Path| {
        let cannot = || format!("cannot make a scratch folder in {}", parent.display());
        ensure_on_disk(parent, "--scratch-dir")?;
        tempfile::Builder::new().prefix("ringmq-loadgen-").tempdir_in(parent).with_context(cannot)
    };
    if let Some(parent) = chosen {
        return make(parent);
    }
    let candidates = [env::temp_dir(), PathBuf::from("/var/tmp"), PathBuf::from(".")];
    candidates.iter().find_map(|parent| make(parent).ok()).context(
        "none of $TMPDIR, /var/tmp and the current folder is writable and on a real disk; \
         name one that is with --scratch-dir",
    )
}

fn retention_size(flags: &Flags, folder: &Path) -> Result<u64> {
    let disk = statvfs(folder)?;
    let (free, copies) = (disk.f_bavail * disk.f_frsize, flags.replicas.unwrap_or(1) as u64);
    let size = flags.size.as_u64();
    let backlog =
        flags.backlog.map_or(0, |it| (it.as_u64() / size).saturating_mul(size + MESSAGE_OVERHEAD));
    ensure!(
        backlog < free / copies,
        "the backlog needs {}, but {} has only {} free; lower it, or set --scratch-dir",
        ByteSize(backlog.saturating_mul(copies)),
        folder.display(),
        ByteSize(free)
    );
    // After the kills, everything is read back.
    let wanted = if flags.kill_leader.is_some() { u64::MAX } else { DEFAULT_RETENTION };
    let default = backlog + wanted.min((free / copies - backlog) / 2);
    Ok(flags.retention_size.map_or(default, |size| size.as_u64()))
}
