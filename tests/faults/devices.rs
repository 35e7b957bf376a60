//! How the log reaches its device, and data folders on unusual ones.

use ringmq::client::Message;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use support::small_disk::{DISK_BYTES, SmallDisk, empty_image, folder_for_mounts, make_ext4, run};
use support::{Client, Server, command};

const SECTOR_BYTES: u64 = 512;
const FIRST_SECTOR: u64 = 2048;

struct LoopDevice(String);

impl Drop for LoopDevice {
    fn drop(&mut self) {
        run(Command::new("losetup").arg("--detach").arg(&self.0));
    }
}

/// The first partition of a machine gets the minor number 0 by itself. Where another device has
/// that number, this thread's view of sysfs is changed to match.
fn give_minor_zero(partition: &Path) {
    let device = partition.metadata().unwrap().rdev();
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    if minor != 0 {
        let entry = std::fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).unwrap();
        run(Command::new("mount").args(["-ttmpfs", "none", "/sys/dev/block"]));
        std::os::unix::fs::symlink(entry, format!("/sys/dev/block/{major}:0")).unwrap();
    }
}

#[test]
fn the_broker_runs_where_the_device_with_minor_number_zero_is_a_partition() {
    let Some(folder) = folder_for_mounts() else { return };
    let image = empty_image(&folder, FIRST_SECTOR * SECTOR_BYTES + DISK_BYTES);
    let device = run(Command::new("losetup").args(["--find", "--show", "--partscan"]).arg(image));
    let device = LoopDevice(device);
    let numbers = [1, FIRST_SECTOR, DISK_BYTES / SECTOR_BYTES].map(|number| number.to_string());
    run(Command::new("addpart").arg(&device.0).args(numbers));
    let partition = PathBuf::from(format!("{}p1", device.0));
    make_ext4(&partition);
    let disk = SmallDisk::mount(&[], &partition, &folder);
    give_minor_zero(&partition);

    let mut server = Server::start_in(folder, &[]);

    // Enough for several segments.
    let bodies: Vec<_> = (0..100).map(|number| format!("{number:8000}")).collect();
    server.connect().send_all("orders", 0, bodies.iter().map(|body| Message::new(body.clone())));
    server.stop();
    server.start_again(&[]);
    assert!(server.connect().read_queue("orders", 0) == bodies);
    server.stop();
    drop(disk);
}

#[test]
fn a_data_folder_on_ramfs_is_refused() {
    let Some(folder) = folder_for_mounts() else { return };
    let _disk = SmallDisk::mount(&["-tramfs"], "none".as_ref(), &folder);
    let output = command(&folder.path().join("data"), &[]).output().unwrap();
    let cause = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && cause.contains("is on ramfs"), "{cause}");
}

#[test]
fn the_log_is_written_past_the_page_cache_and_synced_by_each_durable_write() {
    let both = libc::O_DIRECT | libc::O_DSYNC;
    for (ack, expected) in [("--ack=durable", both), ("--ack=written", libc::O_DIRECT)] {
        let server = Server::start(&[ack]);
        server.connect().send("orders", 0, &Message::new("hello")).unwrap();

        let process = PathBuf::from(format!("/proc/{}", server.pid().as_raw_pid()));
        let log = server.segments()[0].canonicalize().unwrap();
        let mut descriptors = process.join("fd").read_dir().unwrap().map(Result::unwrap);
        let open = descriptors.find(|it| it.path().read_link().is_ok_and(|file| file == log));
        let about = process.join("fdinfo").join(open.unwrap().file_name());
        let about = std::fs::read_to_string(about).unwrap();
        let flags = about.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
        assert_eq!(i32::from_str_radix(flags.trim(), 8).unwrap() & both, expected, "{ack}");
    }
}
