//! Detects the file systems that need special care: those in memory, and btrfs.

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags, major, minor};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58F6;
const BTRFS: u32 = 0x9123_683E;

/// If the folder is kept in memory, returns the name of that kind of storage.
pub fn memory_kind(folder: &Path) -> Option<&'static str> {
    match rustix::fs::statfs(folder).ok()?.f_type as u32 {
        TMPFS => Some("tmpfs"),
        RAMFS => Some("ramfs"),
        _ => {
            let device = folder.metadata().ok()?.dev();
            let link = format!("/sys/dev/block/{}:{}", major(device), minor(device));
            is_ram_disk(&fs::read_link(link).ok()?).then_some("a RAM disk")
        }
    }
}

fn is_ram_disk(sysfs_path: &Path) -> bool {
    let path = sysfs_path.to_string_lossy();
    path.contains("/virtual/block/ram") || path.contains("/virtual/block/zram")
}

/// The file's flags, if it is on btrfs.
fn btrfs_flags(file: &File) -> Option<IFlags> {
    let is_btrfs = rustix::fs::fstatfs(file).ok()?.f_type as u32 == BTRFS;
    is_btrfs.then(|| ioctl_getflags(file).ok())?
}

/// Turns off copy-on-write. Otherwise btrfs puts every write in new blocks, so allocating a file
/// reserves no room for it. The flag can be set only while the file is empty.
pub(super) fn overwrite_in_place(empty: &File) {
    if let Some(flags) = btrfs_flags(empty) {
        // If this is refused, a write to a full disk waits for room.
        let _ = ioctl_setflags(empty, flags | IFlags::NOCOW);
    }
}

pub(super) fn is_copied_on_write(file: &File) -> bool {
    btrfs_flags(file).is_some_and(|flags| !flags.contains(IFlags::NOCOW))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ram_disks_are_told_from_other_virtual_devices() {
        let names = ["zram0", "ram1/ram1p1", "loop0", "dm-0"];
        let path = |name| format!("../../devices/virtual/block/{name}");
        assert_eq!(names.map(|name| is_ram_disk(path(name).as_ref())), [true, true, false, false]);
    }
}
