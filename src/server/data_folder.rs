//! Checks that the data folder is a safe location for the store.

use crate::config::{Ack, Loaded, ServeConfig};
use crate::disk;
use crate::store::Layout;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A log file of RocketMQ's is named by its first offset, in this many digits.
const ROCKETMQ_NAME_DIGITS: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum LocationError {
    #[error(
        "{} is on {kind}, so a reboot would lose acknowledged messages; \
         choose a --data-dir on a disk, or accept the loss with --ack written", path.display()
    )]
    InMemory { path: PathBuf, kind: &'static str },
    #[error(
        "the broker would start empty in {}, while a ringmq store lies in {}; \
         move that store there, or name it with --data-dir", new.display(), old.display()
    )]
    StoreElsewhere { new: PathBuf, old: PathBuf },
    #[error(
        "the broker would start empty, while {} holds messages of Apache RocketMQ, which ringmq \
         cannot read; drain them as docs/guides/migrating.md says, and name a new folder with \
         --data-dir",
        .0.display()
    )]
    RocketMqStore(PathBuf),
    #[error(
        "the log is meant for {}, which is on another disk than {}; \
         name a folder on the right disk with --data-dir", log.display(), new.display()
    )]
    OtherDisk { new: PathBuf, log: PathBuf },
}

/// The folder itself, or else the one in which the broker would create it.
pub fn nearest_folder(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or(path.into());
    path.ancestors().find(|folder| folder.exists()).unwrap_or(&path).into()
}

pub fn check_persistence(config: &ServeConfig) -> Result<(), LocationError> {
    match disk::memory_kind(&nearest_folder(&config.data_dir)) {
        Some(kind) if config.ack == Ack::Durable => {
            Err(LocationError::InMemory { path: config.data_dir.clone(), kind })
        }
        _ => Ok(()),
    }
}

/// To clients, a broker that starts empty beside its old store has lost every message.
pub fn check_new_store(
    Loaded { config, store_paths: locations, .. }: &Loaded,
) -> Result<(), LocationError> {
    let new = config.data_dir.clone();
    if has_store(&new) {
        return Ok(());
    }
    // A `broker.conf` puts the store one level below the folder that it names.
    let mut others = locations.other_data_dir.iter().cloned().chain([new.join("ringmq")]);
    if let Some(old) = others.find(|old| has_store(old)) {
        return Err(LocationError::StoreElsewhere { new, old });
    }
    let roots = || locations.rocketmq_root.iter().chain([&config.data_dir]);
    let named_logs = locations.log.iter().chain(&locations.read_only_logs).cloned();
    let mut logs = named_logs.chain(roots().map(|root| root.join("commitlog")));
    // Queue files also reveal a log that `broker.conf` no longer names, such as DLedger's.
    let mut queues = roots().map(|root| root.join("consumequeue"));
    let found = logs.find(|log| names_in(log).any(|name| is_rocketmq_log(&name)));
    if let Some(old) = found.or_else(|| queues.find(|queues| names_in(queues).next().is_some())) {
        return Err(LocationError::RocketMqStore(old));
    }
    let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
    match locations.log.clone().filter(|log| log.exists()) {
        Some(log) if device(&log) != device(&nearest_folder(&new)) => {
            Err(LocationError::OtherDisk { new, log })
        }
        _ => Ok(()),
    }
}

fn has_store(folder: &Path) -> bool {
    Layout::new(folder).format().is_file()
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> {
    let entries = folder.read_dir().into_iter().flatten().map_while(Result::ok);
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}

fn is_rocketmq_log(name: &str) -> bool {
    name.len() == ROCKETMQ_NAME_DIGITS && name.bytes().all(|byte| byte.is_ascii_digit())
}
