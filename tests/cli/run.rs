//! Runs the binary, and looks at what it did.

use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use support::guarded::credentials;
use support::{NameServer, PATIENCE, Server};

/// `words` are split at spaces.
pub fn ringmq(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq"));
    command.env_clear().args(words.split_whitespace());
    command
}

pub trait Target {
    fn namesrv(&self) -> SocketAddr;

    fn command(&self, words: &str) -> Command {
        let mut command = ringmq(words);
        command.env("RINGMQ_SERVER", self.namesrv().to_string()).arg("--timeout=30s");
        command
    }

    #[track_caller]
    fn ok(&self, words: &str) -> String {
        self.command(words).run().ok()
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        self.command(words).arg("--json").run().json()
    }

    /// Each line's JSON, in an array.
    #[track_caller]
    fn json_lines(&self, words: &str) -> Value {
        let text = self.command(words).arg("--json").run().ok();
        text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
    }

    #[track_caller]
    fn fails(&self, words: &str, code: i32, cause: &str) {
        self.command(words).run().fails(code, cause);
    }
}

impl Target for Server {
    fn namesrv(&self) -> SocketAddr {
        self.namesrv
    }
}

impl Target for NameServer {
    fn namesrv(&self) -> SocketAddr {
        self.address
    }
}

/// Commands to a name server as a user, who has the secret that `credentials` gives it.
pub struct User(pub SocketAddr, pub &'static str);

impl Target for User {
    fn namesrv(&self) -> SocketAddr {
        self.0
    }

    fn command(&self, words: &str) -> Command {
        let mut command = ringmq(words);
        command.env("RINGMQ_SERVER", self.0.to_string()).env("RINGMQ_USER", self.1);
        command.env("RINGMQ_SECRET", credentials(self.1).secret).arg("--timeout=30s");
        command
    }
}

/// One member of each object of an array.
pub fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) {
        let Self { code: found, stderr, .. } = self;
        assert!(*found == Some(code) && stderr.contains(cause), "{found:?}: {stderr}");
    }
}

pub trait Run {
    fn run_with(&mut self, input: &[u8]) -> Ran;
    fn start(&mut self) -> Running;

    fn run(&mut self) -> Ran {
        self.run_with(&[])
    }
}

impl Run for Command {
    fn run_with(&mut self, input: &[u8]) -> Ran {
        let piped = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        Ran { code: output.status.code(), stdout: output.stdout, stderr }
    }

    fn start(&mut self) -> Running {
        let mut child = self.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        let mut output = BufReader::new(output).lines().map_while(Result::ok);
        std::thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        Running { child, lines }
    }
}

/// It ends with its test.
pub struct Running {
    pub child: Child,
    lines: Receiver<String>,
}

impl Running {
    #[track_caller]
    pub fn next_line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
