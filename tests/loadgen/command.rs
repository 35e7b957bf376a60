//! Runs the load generator in a folder of its own, and reads what it leaves there.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::faulty_broker::{self, Fault};
use support::wait_until;

/// 500 messages.
pub const SHORT: &str = "--rate 1000 --duration 500ms --warmup 0";

pub struct Run {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
    pub folder: TempDir,
}

/// On the build's disk, since /tmp may be in memory.
pub fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq-loadgen"));
    command.current_dir(folder).args(arguments.split_whitespace());
    command
}

pub fn run(arguments: &str) -> Run {
    let folder = folder();
    let output = command(folder.path(), arguments).output().unwrap();
    Run {
        exit_code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
        folder,
    }
}

pub fn run_on(server: &str, arguments: &str) -> Run {
    run(&format!("--server {server} --json result.json {arguments}"))
}

pub fn run_against(fault: Fault, arguments: &str) -> Run {
    run_on(&faulty_broker::start(fault), arguments)
}

/// Runs a command of `ringmq`, which must succeed.
pub fn ringmq(server: &str, arguments: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq"));
    command.env_clear().args(arguments.split(' ')).args(["--server", server]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{arguments}: {output:?}");
}

/// A run that is under way. It ends with its test.
pub struct Running {
    child: Child,
    folder: Option<TempDir>,
}

impl Running {
    /// Returns once the load is flowing.
    pub fn start(server: &str, arguments: &str) -> Self {
        let folder = folder();
        let output = |name| File::create(folder.path().join(name)).unwrap();
        let arguments = format!("--server {server} --json result.json {arguments}");
        let mut command = command(folder.path(), &arguments);
        let child = command.stdout(output("stdout")).stderr(output("stderr")).spawn().unwrap();
        let running = Self { child, folder: Some(folder) };
        running.wait_for("acked");
        running
    }

    fn output(&self, name: &str) -> String {
        fs::read_to_string(self.folder.as_ref().unwrap().path().join(name)).unwrap()
    }

    /// Until standard error holds this.
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("it says {text:?}"), || self.output("stderr").contains(text));
    }

    pub fn finish(mut self) -> Run {
        let exit_code = self.child.wait().unwrap().code().unwrap();
        let (stdout, stderr) = (self.output("stdout"), self.output("stderr"));
        Run { exit_code, stdout, stderr, folder: self.folder.take().unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if self.folder.is_some() {
            eprintln!("{}{}", self.output("stderr"), self.output("stdout"));
        }
    }
}

impl Run {
    pub fn acked_by<const N: usize>(&self, brokers: [&str; N]) -> [u64; N] {
        brokers.map(|name| self.numbers([&format!("acked_by_broker/{name}")])[0])
    }

    /// Every send is accounted for, and all that was acknowledged has come once and in order.
    #[track_caller]
    pub fn assert_sound(&self) {
        let ([sent, acked, failed, received], output) = (self.traffic(), &self.stdout);
        assert_eq!((self.findings(), self.exit_code), ([0; 4], 0), "{}{output}", self.stderr);
        assert_eq!(sent, acked + failed, "{output}");
        assert!((acked..=sent).contains(&received), "{output}");
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name))
            .unwrap_or_else(|_| panic!("no {name} after:\n{}{}", self.stdout, self.stderr))
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.file("result.json")).unwrap()
    }

    /// Numbers from the result, by paths such as `send_latency_us/p99`.
    pub fn numbers<const N: usize>(&self, paths: [&str; N]) -> [u64; N] {
        let json = self.json();
        paths.map(|path| json.pointer(&format!("/{path}")).expect(path).as_f64().unwrap() as u64)
    }

    pub fn findings(&self) -> [u64; 4] {
        self.numbers(["lost", "duplicated", "reordered", "corrupt"])
    }

    pub fn traffic(&self) -> [u64; 4] {
        self.numbers(["sent", "acked", "failed", "received"])
    }
}
