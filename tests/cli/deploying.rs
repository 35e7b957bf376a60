//! The files in docs/deploy, as far as they can be tried without systemd or a container engine.
//! tests/deploy has the checks that need other tools.

use crate::run::{Run, Target, ringmq};
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use ringmq::client::{Connection, Message};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::net::SocketAddr;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use support::{PATIENCE, command, scratch_folder, wait_until};
use syscalls::Sysno;

impl Target for SocketAddr {
    fn namesrv(&self) -> SocketAddr {
        *self
    }
}

/// Stricter than an engine: a call that the profile lacks kills the process, so that none can
/// fail unnoticed. Conditions on arguments are left out.
pub fn confine(command: &mut Command, without: &str) {
    let profile = include_str!("../../docs/deploy/seccomp.json");
    let profile: Value = serde_json::from_str(profile).unwrap();
    let refusal = libc::SECCOMP_RET_ERRNO | profile["defaultErrnoRet"].as_u64().unwrap() as u32;
    let rules = profile["syscalls"].as_array().unwrap().iter();
    let allowed = rules.flat_map(|rule| rule["names"].as_array().unwrap());
    let allowed = allowed.map(|name| (name.as_str().unwrap(), libc::SECCOMP_RET_ALLOW));

    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for (name, verdict) in [("clone3", refusal), (without, refusal)].into_iter().chain(allowed) {
        // Not every architecture has every call.
        if let Ok(call) = name.parse::<Sysno>() {
            filter.push(step(BPF_JMP | BPF_JEQ | BPF_K, call.id() as u32, 1));
            filter.push(step(BPF_RET | BPF_K, verdict, 0));
        }
    }
    filter.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS, 0));
    support::install_filter(command, filter);
}

#[test]
fn the_broker_works_and_recovers_within_the_seccomp_profile() {
    let folder = scratch_folder();
    for (busy_poll, expected) in [("--busy-poll=true", 1), ("--busy-poll=false", 2)] {
        let mut serve = command(&folder.path().join("data"), &[busy_poll, "--retention-size=4MiB"]);
        confine(&mut serve, "");
        let mut broker = serve.start();
        let ready = broker.next_line();
        let address = ready.split(' ').find_map(|word| word.strip_prefix("broker=")).unwrap();
        let address: SocketAddr = address.parse().unwrap();

        // A timer that outlives its segment, files that are rewritten and deleted, and reads from disk.
        address.ok("send timed --delay 1h later");
        let mut client = Connection::connect(address, PATIENCE).unwrap();
        for _ in 0..80 {
            client.send("orders", 0, &Message::new(vec![b'x'; 64 << 10])).unwrap();
        }
        wait_until("retention has begun", || client.min_offset("orders", 0).unwrap() > 0);
        for words in ["consume orders -g billing", "status", "group lag"] {
            let mut command = address.command(words);
            confine(&mut command, "");
            command.run().ok();
        }
        assert_eq!(client.max_offset("orders", 0).unwrap(), 80 * expected);

        kill_process(Pid::from_child(&broker.child), Signal::TERM).unwrap();
        assert_eq!(broker.child.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn systemd_is_told_when_the_broker_is_ready() {
    let (folder, short_path) = (scratch_folder(), tempfile::tempdir().unwrap());
    let path = short_path.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();

    let _broker = command(folder.path(), &[]).env("NOTIFY_SOCKET", &path).start();

    let mut message = [0; 64];
    let length = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..length], b"READY=1");
}

#[test]
fn the_sample_configuration_loads_with_its_commented_lines_too() {
    let sample = include_str!("../../docs/deploy/ringmq.toml");
    let sample = sample.replace("# To let", "## To let").replace("\n# ", "\n");
    let settings = ringmq("config --config /dev/stdin").run_with(sample.as_bytes()).ok();
    assert_eq!(settings.matches("/dev/stdin line").count(), 6);
}
