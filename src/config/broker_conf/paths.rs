//! Derives the data folder from a `broker.conf`, and lists the other folders that may hold
//! messages.

use super::{Translation, same};
use crate::config::DEFAULT_DATA_DIR;
use crate::config::sources::Assignment;
use std::path::{Component, Path, PathBuf};

pub(super) const ROOT: &str = "storePathRootDir";
pub(super) const LOG: &str = "storePathCommitLog";
const READ_ONLY_LOGS: &str = "readOnlyCommitLogStorePaths";
/// RocketMQ's store is of another format, and has an `index` folder as ours does.
const OWN_FOLDER: &str = "ringmq";

/// These are all empty if the operator has set `data-dir` directly.
#[derive(Clone, Debug, Default)]
pub struct StorePaths {
    /// The data folder of the same file without `storePathCommitLog`, if that is another.
    pub other_data_dir: Option<PathBuf>,
    pub rocketmq_root: Option<PathBuf>,
    /// The folder that the file means for the log, which may be a disk of its own.
    pub log: Option<PathBuf>,
    pub read_only_logs: Vec<PathBuf>,
}

fn is_inside(path: &Path, folder: &Path) -> bool {
    let rest = path.strip_prefix(folder);
    rest.is_ok_and(|rest| rest.components().all(|part| part != Component::ParentDir))
}

impl Translation<'_> {
    /// The log is nearly all of a store, so the whole store goes where the file puts the log.
    pub(super) fn assign_data_dir(&mut self) -> Result<(), String> {
        let mut take_path = |key| {
            let taken = self.take(key, same)?;
            Ok::<_, String>(taken.map(|(source, path)| (source, PathBuf::from(path))))
        };
        let (root, log) = (take_path(ROOT)?, take_path(LOG)?);
        if self.source_of("data-dir").is_some() {
            return Ok(());
        }
        let root_path = root.as_ref().map(|(_, path)| path.as_path());
        let log_apart =
            log.as_ref().filter(|(_, log)| !root_path.is_some_and(|root| is_inside(log, root)));
        let without_log = root_path.map(|root| root.join(OWN_FOLDER));
        let read_only = self.find(READ_ONLY_LOGS).map(|line| line.value.split(','));
        self.contents.store_paths = StorePaths {
            other_data_dir: log_apart.map(|_| without_log.unwrap_or(DEFAULT_DATA_DIR.into())),
            rocketmq_root: root_path
                .map(PathBuf::from)
                .or_else(|| Some(std::env::home_dir()?.join("store"))),
            log: log.clone().map(|(_, log)| log).or(root_path.map(|root| root.join("commitlog"))),
            read_only_logs: read_only.into_iter().flatten().map(|it| it.trim().into()).collect(),
        };
        if let Some((source, folder)) = log_apart.or(root.as_ref()) {
            let (values, source) = (vec![folder.join(OWN_FOLDER).into()], source.clone());
            self.contents.assignments.push(Assignment { name: "data-dir".into(), values, source });
        }
        Ok(())
    }
}
