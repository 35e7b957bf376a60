//! A file system of a test's own. Mounting one needs root and loop devices.

use crate::scratch_folder;
use rustix::thread::UnshareFlags;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub const DISK_BYTES: u64 = 12 << 20;
/// The least that `mkfs.btrfs` takes. All but `DISK_BYTES` is then filled.
const BTRFS_BYTES: u64 = 112 << 20;

/// Returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// Says so, past the test runner's capture.
pub fn skip(cause: impl std::fmt::Display) {
    let line = format!("SKIPPED {}: {cause}\n", std::thread::current().name().unwrap());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// From here on, only this thread and its children see its mounts, so they end with them.
/// `None` without the privilege.
pub fn folder_for_mounts() -> Option<TempDir> {
    // SAFETY: the table of descriptors stays shared; only the mounts become the thread's own.
    let unshared = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) };
    unshared.map_err(|error| skip(format_args!("no mount namespace: {error}"))).ok()?;
    let loops = File::options().write(true).open("/dev/loop-control");
    loops.map_err(|error| skip(format_args!("no loop devices: {error}"))).ok()?;
    run(Command::new("mount").args(["--make-rprivate", "/"]));
    Some(scratch_folder())
}

pub fn empty_image(folder: &TempDir, bytes: u64) -> PathBuf {
    let image = folder.path().join("image");
    File::create(&image).and_then(|file| file.set_len(bytes)).unwrap();
    image
}

pub fn make_ext4(device: &Path) {
    run(Command::new("mkfs.ext4").args(["-q", "-b4096", "-m0", "-N512"]).arg(device));
}

/// It is mounted where a `Server` of that folder keeps its data.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn mount(options: &[&str], source: &Path, folder: &TempDir) -> Self {
        let data = folder.path().join("data");
        fs::create_dir(&data).unwrap();
        run(Command::new("mount").args(options).arg(source).arg(&data));
        Self(data)
    }

    pub fn ext4() -> Option<(Self, TempDir)> {
        let folder = folder_for_mounts()?;
        let image = empty_image(&folder, DISK_BYTES);
        make_ext4(&image);
        Some((Self::mount(&["-oloop"], &image, &folder), folder))
    }

    pub fn btrfs() -> Option<(Self, TempDir)> {
        let folder = folder_for_mounts()?;
        let image = empty_image(&folder, BTRFS_BYTES);
        // This also loads the kernel's module, if there is one.
        run(Command::new("mkfs.btrfs").arg("-q").arg(&image));
        if !fs::read_to_string("/proc/filesystems").unwrap().contains("btrfs") {
            skip("the kernel has no btrfs");
            return None;
        }
        let disk = Self::mount(&["-oloop"], &image, &folder);
        // btrfs can only guess its free space until it has given all of it to data or metadata.
        let room = disk.take("room", DISK_BYTES);
        disk.take("rest", u64::MAX);
        disk.give_back(&room);
        Some((disk, folder))
    }

    /// Writes a file of another program's, as far as there is room.
    pub fn take(&self, name: &str, bytes: u64) -> PathBuf {
        let path = self.0.join(name);
        let mut file = File::create(&path).unwrap();
        let mut blocks = 0..bytes / 4096;
        // A sync may free blocks that were only reserved.
        while blocks.by_ref().take_while(|_| file.write_all(&[1; 4096]).is_ok()).count() > 0 {
            rustix::fs::syncfs(&file).unwrap();
        }
        path
    }

    pub fn give_back(&self, taken: &Path) {
        fs::remove_file(taken).unwrap();
        // btrfs counts the blocks as free only after its next commit.
        rustix::fs::syncfs(File::open(&self.0).unwrap()).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}
