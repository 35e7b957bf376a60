//! One `ringmq serve` process.
//!
//! It is this same executable, run again with a hidden first argument: `cargo run` builds only
//! the one binary, and a separate process keeps the two sides' CPU time and memory apart.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use rustix::param::clock_ticks_per_second;
use rustix::process::{Signal, getppid, set_parent_process_death_signal};

pub const HIDDEN_ARGUMENT: &str = "__own-broker";
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// What it takes to start a broker, and to start it again.
#[derive(Clone)]
pub struct Launch {
    /// What errors call it.
    pub name: String,
    pub scratch: PathBuf,
    pub log: PathBuf,
    /// Those after `serve`.
    pub arguments: Vec<OsString>,
}

/// The system chooses the ports anew at each start.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub name_server: SocketAddr,
    pub broker: SocketAddr,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
}

pub struct Process {
    pub launch: Launch,
    pub addresses: Addresses,
    child: Child,
}

impl Process {
    /// Call it on the main thread: the broker dies with the thread that started it.
    pub fn start(launch: Launch) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .arg(HIDDEN_ARGUMENT)
            .arg(&launch.scratch)
            .args(["serve", "--namesrv-port=0", "--broker-port=0"])
            .args(["--grpc-port=0", "--http-port=0"])
            .args(&launch.arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::options().create(true).append(true).open(&launch.log)?)
            // Out of the terminal's reach, so that Ctrl-C stops the load before the broker.
            .process_group(0)
            .spawn()
            .context("cannot start a broker")?;
        let Some(addresses) = child.stdout.take().and_then(await_ready_line) else {
            _ = child.kill();
            _ = child.wait();
            bail!("{} did not start:\n{}", launch.name, end_of_log(&launch.log));
        };
        Ok(Self { launch, addresses, child })
    }

    pub fn check_alive(&mut self) -> Result<()> {
        let Launch { name, log, .. } = &self.launch;
        match self.child.try_wait()? {
            Some(status) => bail!("{name} ended ({status}):\n{}", end_of_log(log)),
            None => Ok(()),
        }
    }

    pub fn end_of_log(&self) -> String {
        end_of_log(&self.launch.log)
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    /// User and system time of all its threads, so far.
    pub fn cpu_seconds(&self) -> Option<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).ok()?;
        // The two times are the 12th and 13th fields after the program's name.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: u64 = times.map(|field| field.parse::<u64>().ok()).sum::<Option<_>>()?;
        Some(ticks as f64 / clock_ticks_per_second() as f64)
    }
}

impl Drop for Process {
    /// Its data is not used again, so a clean stop would gain nothing.
    fn drop(&mut self) {
        self.kill();
    }
}

fn await_ready_line(output: ChildStdout) -> Option<Addresses> {
    let (ready, is_ready) = mpsc::channel();
    thread::spawn(move || {
        let lines = BufReader::new(output).lines().map_while(Result::ok);
        lines.filter_map(|line| parse_ready_line(&line)).for_each(|it| _ = ready.send(it));
    });
    is_ready.recv_timeout(START_TIMEOUT).ok()
}

fn parse_ready_line(line: &str) -> Option<Addresses> {
    let words = line.strip_prefix("ringmq ready")?.split(' ');
    let address = |name| words.clone().find_map(|it| it.strip_prefix(name)?.parse().ok());
    Some(Addresses {
        name_server: address("namesrv=")?,
        broker: address("broker=")?,
        grpc: address("grpc=")?,
        http: address("http=")?,
    })
}

fn end_of_log(path: &Path) -> String {
    let log = fs::read_to_string(path).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(10)..].join("\n")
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
