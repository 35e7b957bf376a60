//! A `ringmq serve` with a folder and ports of its own. It ends with its test.

use super::paths::{ringmq_binary, scratch_folder};
use super::{PATIENCE, wait_until};
use ringmq::client::Connection;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use tempfile::TempDir;

const DEFAULT_FLAGS: [&str; 8] = [
    "--namesrv-port=0",
    "--broker-port=0",
    "--grpc-port=0",
    "--http-port=0",
    // So that a broker that is given a port takes none of another test's.
    "--vip-channel=false",
    "--cores=2",
    // So that light tests cross between the cores too.
    "--pack-until=0%",
    "--segment-size=256KiB",
];

/// Each of `flags` has the form `--name=value`, and replaces a default of that name.
pub fn command(data_dir: &Path, flags: &[&str]) -> Command {
    let name = |flag: &str| flag.split('=').next().map(String::from);
    let is_kept = |default: &&str| flags.iter().all(|flag| name(flag) != name(default));
    let mut command = Command::new(ringmq_binary());
    command.env_clear().stdin(Stdio::null()).args(["serve", "--data-dir"]).arg(data_dir);
    command.args(DEFAULT_FLAGS.into_iter().filter(is_kept)).args(flags);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

/// The folder, and all that is in it.
pub fn paths_under(folder: PathBuf) -> Vec<PathBuf> {
    let mut paths = vec![folder];
    let mut next = 0;
    while let Some(path) = paths.get(next) {
        let inside = fs::read_dir(path).into_iter().flatten();
        paths.extend(inside.map(|entry| entry.unwrap().path()));
        next += 1;
    }
    paths.sort();
    paths
}

pub struct Server {
    pub namesrv: SocketAddr,
    pub broker: SocketAddr,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    child: Child,
    folder: TempDir,
}

fn launch(
    folder: &Path,
    flags: &[&str],
    prepare: impl FnOnce(&mut Command),
) -> (Child, [SocketAddr; 4]) {
    let log = File::options().create(true).append(true).open(folder.join("log")).unwrap();
    let mut command = command(&folder.join("data"), flags);
    prepare(&mut command);
    let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    let (output, (sender, first_line)) = (child.stdout.take().unwrap(), mpsc::channel());
    std::thread::spawn(move || sender.send(BufReader::new(output).lines().next()));
    let line = first_line.recv_timeout(PATIENCE).ok().flatten().and_then(Result::ok);
    let line = line.unwrap_or_default();
    let log = || fs::read_to_string(folder.join("log")).unwrap();
    assert!(line.starts_with("ringmq ready"), "the broker did not start:\n{}", log());
    let address = |name| {
        line.split_whitespace().find_map(|word| word.strip_prefix(name)?.parse().ok()).unwrap()
    };
    (child, ["namesrv=", "broker=", "grpc=", "http="].map(address))
}

impl Server {
    pub fn start(flags: &[&str]) -> Self {
        Self::start_in(scratch_folder(), flags)
    }

    /// On whatever the folder's `data` holds.
    pub fn start_in(folder: TempDir, flags: &[&str]) -> Self {
        Self::start_with(folder, flags, |_| {})
    }

    pub fn start_with(folder: TempDir, flags: &[&str], prepare: impl FnOnce(&mut Command)) -> Self {
        let (child, [namesrv, broker, grpc, http]) = launch(folder.path(), flags, prepare);
        Self { namesrv, broker, grpc, http, child, folder }
    }

    /// On the same data, after `end`.
    pub fn start_again(&mut self, flags: &[&str]) {
        (self.child, [self.namesrv, self.broker, self.grpc, self.http]) =
            launch(self.folder.path(), flags, |_| {});
    }

    pub fn connect(&self) -> Connection {
        Connection::connect(self.broker, PATIENCE).unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        assert_eq!(self.child.try_wait().unwrap(), None, "the broker has ended by itself");
        kill_process(self.pid(), signal).unwrap();
        wait_until("the broker has ended", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stop(&mut self) {
        assert_eq!(self.end(Signal::TERM).code(), Some(0));
    }

    /// Every file and folder of the store.
    pub fn paths(&self) -> Vec<PathBuf> {
        paths_under(self.data_dir())
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        let mut paths = self.paths();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        paths
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the broker's log:\n{}", self.log());
        }
    }
}
