//! One process of a [`Set`](super::Set). It keeps its folder and its ports across restarts.

use super::guarded::{ADMIN, credentials};
use super::paths::{ringmq_binary, scratch_folder};
use super::server::{command, paths_under};
use super::{PATIENCE, wait_until};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ringmq::client::Connection;
use ringmq::replica::SetStatus;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use tempfile::TempDir;

/// A paused member accepts a connection and never answers.
const HTTP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Member {
    pub namesrv: SocketAddr,
    pub broker: SocketAddr,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    /// The address by which the set knows it.
    pub peer: SocketAddr,
    /// The flags of its next start, beside those for its addresses. Each has the form
    /// `--name=value`, and replaces an earlier one of that name.
    pub flags: Vec<String>,
    child: Option<Child>,
    is_paused: bool,
    folder: TempDir,
}

impl Member {
    /// It is not started. The ports are those of namesrv, broker, gRPC, HTTP and peers.
    pub fn new(host: IpAddr, ports: [u16; 5], flags: Vec<String>) -> Self {
        let [namesrv, broker, grpc, http, peer] = ports.map(|port| SocketAddr::new(host, port));
        let folder = scratch_folder();
        Self { namesrv, broker, grpc, http, peer, flags, child: None, is_paused: false, folder }
    }

    /// The command of its next start.
    pub fn command(&self) -> Command {
        let mut flags = vec![
            format!("--listen={}", self.peer.ip()),
            format!("--namesrv-port={}", self.namesrv.port()),
            format!("--broker-port={}", self.broker.port()),
            format!("--grpc-port={}", self.grpc.port()),
            format!("--http-port={}", self.http.port()),
            format!("--peer-port={}", self.peer.port()),
        ];
        for flag in &self.flags {
            flags.retain(|earlier| earlier.split('=').next() != flag.split('=').next());
            flags.push(flag.clone());
        }
        command(&self.data_dir(), &Vec::from_iter(flags.iter().map(String::as_str)))
    }

    /// `ringmq serve` on its folder, with none of the flags that tests add.
    pub fn bare_command(&self) -> Command {
        let mut command = Command::new(ringmq_binary());
        command.env_clear().stdin(Stdio::null()).args(["serve", "--data-dir"]).arg(self.data_dir());
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        command
    }

    /// Does not wait. The process ends with the thread that calls this.
    pub fn spawn(&mut self, mut command: Command) {
        assert!(self.child.is_none(), "{} is running", self.peer);
        let path = |name| self.folder.path().join(name);
        let log = File::options().create(true).append(true).open(path("log")).unwrap();
        command.stdout(File::create(path("output")).unwrap()).stderr(log);
        self.child = Some(command.spawn().unwrap());
    }

    /// Waits until its ports accept, which may be before it has a leader.
    pub fn start(&mut self) {
        self.spawn(self.command());
        self.wait_for_ports();
    }

    pub fn wait_for_ports(&mut self) {
        wait_until(&format!("{} has printed `ringmq ready`", self.peer), || {
            assert_eq!(self.exit_status(), None, "{} did not start", self.peer);
            self.output().starts_with("ringmq ready")
        });
    }

    pub fn wait_until_ready(&self) {
        wait_until(&format!("{} is ready", self.peer), || self.is_ready());
    }

    /// It has been started, and has been neither ended nor paused.
    pub fn is_running(&self) -> bool {
        self.child.is_some() && !self.is_paused
    }

    /// `None` while the process lives.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.as_mut().expect("a process").try_wait().unwrap()
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until(&format!("{} has ended", self.peer), || self.exit_status().is_some());
        self.is_paused = false;
        self.child.take().unwrap().wait().unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().expect("a process"))
    }

    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.exit_status(), None, "{} has ended by itself", self.peer);
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait_for_exit();
    }

    /// Sends SIGTERM, and expects a clean end.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait_for_exit().code(), Some(0), "{} did not stop cleanly", self.peer);
    }

    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        self.is_paused = true;
        // The signal is sent before every thread has stopped.
        let threads = format!("/proc/{}/task", self.pid().as_raw_pid());
        wait_until("every thread has stopped", || {
            let threads = fs::read_dir(&threads).unwrap().flatten();
            let mut states = threads.flat_map(|it| fs::read_to_string(it.path().join("stat")));
            states.all(|state| state.contains(") T "))
        });
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
        self.is_paused = false;
    }

    /// Kills it, and starts it on the same data.
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    /// Deletes the data of a member that has ended.
    pub fn wipe(&self) {
        assert!(self.child.is_none(), "{} is running", self.peer);
        fs::remove_dir_all(self.data_dir()).unwrap();
    }

    pub fn connect(&self) -> Connection {
        Connection::connect(self.broker, PATIENCE).unwrap()
    }

    /// The status code and the body, or `None` if it does not answer. It signs in as [`ADMIN`].
    pub fn get(&self, target: &str) -> Option<(u16, String)> {
        let mut stream = TcpStream::connect_timeout(&self.http, HTTP_TIMEOUT).ok()?;
        stream.set_read_timeout(Some(HTTP_TIMEOUT)).ok()?;
        let user = STANDARD.encode(format!("{ADMIN}:{}", credentials(ADMIN).secret));
        let headers = format!("Host: {}\r\nAuthorization: Basic {user}", self.http);
        let request = format!("GET {target} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).ok()?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        Some((head.get(9..12)?.parse().ok()?, body.into()))
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.get("/readyz"), Some((200, _)))
    }

    /// `None` if it does not answer.
    pub fn status(&self) -> Option<SetStatus> {
        let (code, body) = self.get("/api/set")?;
        (code == 200).then(|| serde_json::from_str(&body).unwrap())
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Every file and folder of the store.
    pub fn paths(&self) -> Vec<PathBuf> {
        paths_under(self.data_dir())
    }

    /// What its latest start has written to standard output.
    pub fn output(&self) -> String {
        fs::read_to_string(self.folder.path().join("output")).unwrap_or_default()
    }

    /// What all its starts have logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let status = self.is_running().then(|| self.get("/api/set")).flatten();
            eprintln!("--- the log of {}:\n{}its status: {status:?}", self.peer, self.log());
        }
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
