//! Runs the load generator in a folder of its own, and reads what it leaves there.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::faulty_broker::{self, Fault};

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

impl Run {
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
