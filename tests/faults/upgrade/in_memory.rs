//! Moves a store between a real folder and the simulation's disk.

use super::STORES;
use ringmq::disk::{Disk, TEMPORARY_SUFFIX};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;
use support::scratch_folder;
use support::simulation::{MemoryDisk, World};
use tempfile::TempDir;

pub fn data_of(name: &str) -> PathBuf {
    Path::new(STORES).join(name).join("data")
}

fn copy_in(from: &Path, disk: &MemoryDisk, to: &Path) {
    disk.create_dir(to).unwrap();
    for path in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().path()) {
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_in(&path, disk, &target);
        } else {
            disk.create(&target).unwrap();
            disk.edit(&target, |content| *content = fs::read(&path).unwrap());
        }
    }
}

/// Its broker is down, and will delete nothing by age.
pub fn world_on(data: &Path) -> World {
    let world = World::new(0, |config| {
        config.store.retention.age = Duration::from_secs(99 * 365 * 24 * 3600);
    });
    copy_in(data, &world.disk, world.layout.root());
    // A fork's files are all synced.
    world.fork(0)
}

/// Leaves out the spare segments.
pub fn copy_out(world: &World, data: &Path) {
    let files = world.disk.contents();
    for (path, bytes) in files.iter().filter(|file| !file.0.ends_with(TEMPORARY_SUFFIX)) {
        let target = data.join(Path::new(path).strip_prefix(world.layout.root()).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::write(target, bytes).unwrap();
    }
}

/// Only recovery has run, so the log holds no entry that the store did not.
pub fn upgraded_copy(data: &Path) -> TempDir {
    let (mut world, copy) = (world_on(data), scratch_folder());
    world.restart();
    copy_out(&world, copy.path());
    copy
}
