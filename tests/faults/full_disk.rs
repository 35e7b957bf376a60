//! A small ext4 file system, filled up. Mounting one needs root and loop devices.

use crate::requests::{ack, pop};
use crate::support::{Client, Server, scratch_folder, wait_until};
use ringmq::client::{Connection, Message, Request};
use ringmq::wire::codes::response;
use rustix::process::Signal;
use rustix::thread::UnshareFlags;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const DISK_BYTES: u64 = 12 << 20;

fn run(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let cause = String::from_utf8_lossy(&output.stderr);
    output.status.success().then_some(()).ok_or_else(|| format!("{command:?}: {}", cause.trim()))
}

/// Only this thread and its children see the mount, so it ends with them.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(folder: &Path) -> Result<Self, String> {
        let (image, data) = (folder.join("image"), folder.join("data"));
        File::create(&image).and_then(|file| file.set_len(DISK_BYTES)).unwrap();
        fs::create_dir(&data).unwrap();
        // SAFETY: the table of descriptors stays shared; only the mounts become the thread's own.
        let unshared = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) };
        unshared.map_err(|error| format!("no mount namespace: {error}"))?;
        run(Command::new("mount").args(["--make-rprivate", "/"]))?;
        run(Command::new("mkfs.ext4").args(["-q", "-b4096", "-m0", "-N512"]).arg(&image))?;
        run(Command::new("mount").arg("-oloop").arg(image).arg(&data))?;
        Ok(Self(data))
    }

    /// Says so, past the test runner's capture, if there can be none.
    fn in_new_folder() -> Option<(Self, TempDir)> {
        let folder = scratch_folder();
        let disk = Self::mount(folder.path()).inspect_err(|cause| {
            let test = std::thread::current();
            let line = format!("SKIPPED {}: {cause}\n", test.name().unwrap());
            std::io::stderr().write_all(line.as_bytes()).unwrap();
        });
        Some((disk.ok()?, folder))
    }

    /// Writes a file of another program's, as far as there is room.
    fn take(&self, name: &str, bytes: u64) -> PathBuf {
        let path = self.0.join(name);
        let mut file = File::create(&path).unwrap();
        (0..bytes / 4096).all(|_| file.write_all(&[1; 4096]).is_ok());
        file.sync_all().unwrap();
        path
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        run(Command::new("umount").arg("--lazy").arg(&self.0)).unwrap();
    }
}

fn body(offset: usize) -> String {
    format!("{offset:8000}")
}

fn send(offset: usize) -> Request {
    Request::send("orders", 0, &Message::new(body(offset)))
}

/// Returns how many messages the queue then has.
fn fill(client: &mut Connection, from: usize) -> usize {
    let count = (from..5000).find(|&offset| client.call_ok(&send(offset)).is_err()).unwrap();
    for cause in ["disk is full", "--retention-disk"] {
        client.assert_refused(&send(count), response::UNAVAILABLE, cause);
    }
    count
}

fn readiness(server: &Server) -> String {
    let mut stream = TcpStream::connect(server.http).unwrap();
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

fn assert_holds(client: &mut Connection, count: usize) {
    assert!(client.read_queue("orders", 0).into_iter().eq((0..count).map(body)));
}

#[test]
fn sends_are_refused_while_the_rest_goes_on_and_resume_by_themselves() {
    let Some((disk, folder)) = SmallDisk::in_new_folder() else { return };
    let ballast = disk.take("ballast", 2 << 20);
    let mut server = Server::start_in(folder, &[]);
    let mut client = server.connect();
    let count = fill(&mut client, 0);
    assert!(count > 200, "{count}");
    let last_bytes = disk.take("last-bytes", DISK_BYTES);

    assert_holds(&mut client, count);
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 9)).unwrap();
    let popped = client.call_ok(&pop("workers", "orders", 1)).unwrap();
    client.call_ok(&ack("workers", "orders", popped.parse("popTime").unwrap(), 0)).unwrap();
    client.create_topic("payments", 1).unwrap();

    server.end(Signal::KILL);
    server.start_again(&[]);
    client = server.connect();
    assert_holds(&mut client, count);
    assert_eq!(client.number(&Request::read_offset("billing", "orders", 0), "offset"), 9);
    assert_eq!(client.number(&Request::read_offset("workers", "orders", 0), "offset"), 1);
    client.route("payments").unwrap();

    // Past the reserve, a change is refused and does not hang.
    let large = |number| {
        Request::create_topic("payments", 1).field("attributes", format!("+note={number:02000}"))
    };
    let refused = (0..1000).find(|&number| client.call_ok(&large(number)).is_err()).unwrap();
    client.assert_refused(&large(refused), response::UNAVAILABLE, "disk is full");
    assert_eq!(readiness(&server), "HTTP/1.0 200 OK");
    assert_holds(&mut client, count);

    [ballast, last_bytes].iter().for_each(|path| fs::remove_file(path).unwrap());
    wait_until("sends are accepted", || client.call_ok(&send(count)).is_ok());
    client.call_ok(&large(refused)).unwrap();
    assert_holds(&mut client, count + 1);
    assert!(!server.log().contains("deleted"));
    server.stop();
    drop(disk);
}

#[test]
fn the_setting_that_the_refusal_names_deletes_instead() {
    let Some((disk, folder)) = SmallDisk::in_new_folder() else { return };
    let mut server = Server::start_in(folder, &[]);
    let count = fill(&mut server.connect(), 0);
    server.stop();

    server.start_again(&["--retention-disk=70%"]);

    let mut client = server.connect();
    for offset in count..2 * count {
        wait_until("the send is accepted", || client.call_ok(&send(offset)).is_ok());
    }
    assert_eq!(client.max_offset("orders", 0).unwrap(), 2 * count as u64);
    assert!(client.min_offset("orders", 0).unwrap() > count as u64);
    server.stop();
    assert!(server.log().contains("--retention-disk deleted"));
    drop(disk);
}
