//! The broker that is started when no `--server` is given.
//!
//! It is this same executable, run again with a hidden first argument: `cargo run` builds only
//! the one binary, and a separate process keeps the two sides' CPU time and memory apart.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use rustix::fs::{Advice, fadvise, statfs, statvfs};
use rustix::process::{Signal, getppid, set_parent_process_death_signal};
use tempfile::TempDir;

use crate::flags::Flags;

pub const HIDDEN_ARGUMENT: &str = "__own-broker";
const DEFAULT_RETENTION: u64 = 2 << 30;
const START_TIMEOUT: Duration = Duration::from_secs(30);
const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58F6;
const LOG_FILE: &str = "broker.log";

pub struct OwnBroker {
    pub name_server: String,
    pub grpc_endpoint: Option<String>,
    child: Child,
    scratch: TempDir,
}

impl OwnBroker {
    /// Call it on the main thread: the broker dies with the thread that started it.
    pub fn start(flags: &Flags, scratch: TempDir) -> Result<Self> {
        let retention = retention_size(flags, scratch.path())?;
        let mut child = Command::new(env::current_exe()?)
            .arg(HIDDEN_ARGUMENT)
            .arg(scratch.path())
            .args(["serve", "--listen=127.0.0.1", "--namesrv-port=0", "--broker-port=0"])
            .args(["--grpc-port=0", "--http-port=0"])
            .arg(format!("--retention-size={retention}"))
            .arg("--data-dir")
            .arg(scratch.path().join("data"))
            .args(&flags.broker_arg)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(scratch.path().join(LOG_FILE))?)
            // Out of the terminal's reach, so that Ctrl-C stops the load before the broker.
            .process_group(0)
            .spawn()
            .context("cannot start a broker")?;
        let output = BufReader::new(child.stdout.take().expect("it was piped"));
        let mut broker = Self { name_server: String::new(), grpc_endpoint: None, child, scratch };

        let (ready, is_ready) = mpsc::channel();
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                let words = || line.strip_prefix("ringmq ready").unwrap_or("").split(' ');
                let address = |name| words().find_map(|it| Some(it.strip_prefix(name)?.to_owned()));
                if let Some(name_server) = address("namesrv=") {
                    _ = ready.send((name_server, address("grpc=")));
                }
            }
        });
        (broker.name_server, broker.grpc_endpoint) = is_ready
            .recv_timeout(START_TIMEOUT)
            .map_err(|_| anyhow!("the broker did not start:\n{}", broker.end_of_log()))?;
        Ok(broker)
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("the broker ended ({status}):\n{}", self.end_of_log()),
            None => Ok(()),
        }
    }

    /// Its data is not used again, so a clean stop would gain nothing.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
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

    fn end_of_log(&self) -> String {
        let log = fs::read_to_string(self.folder().join(LOG_FILE)).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }
}

impl Drop for OwnBroker {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs in the child process. `arguments` are the scratch folder, and then those of `ringmq`.
pub fn serve(mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let parent = getppid();
    let (Some(scratch), Ok(())) =
        (arguments.next(), set_parent_process_death_signal(Some(Signal::TERM)))
    else {
        return ExitCode::FAILURE;
    };
    let code = ringmq::cli::run([OsString::from("ringmq")].into_iter().chain(arguments));
    // A parent that was killed outright could not remove the folder.
    if getppid() != parent {
        _ = fs::remove_dir_all(scratch);
    }
    code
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
    let free = disk.f_bavail * disk.f_frsize;
    // A stored message is its body and about 250 bytes more.
    let backlog = flags.backlog.map_or(0, |backlog| {
        (backlog.as_u64() / flags.size.as_u64()).saturating_mul(flags.size.as_u64() + 250)
    });
    ensure!(
        backlog < free,
        "the backlog needs {}, but {} has only {} free; lower it, or set --scratch-dir",
        ByteSize(backlog),
        folder.display(),
        ByteSize(free)
    );
    let default = backlog + DEFAULT_RETENTION.min((free - backlog) / 2);
    Ok(flags.retention_size.map_or(default, |size| size.as_u64()))
}
