//! `ringmq backup`: copies running brokers to folders that `ringmq serve` opens.

mod progress;
mod source;

use super::cluster::Cluster;
use super::failure::{Failure, Outcome};
use super::output;
use super::remote::Remote;
use crate::config;
use crate::disk::{Disk, RealDisk};
use crate::store::Layout;
use crate::store::backup::{BackupError, Summary, back_up, holds_backup};
use bytesize::ByteSize;
use serde_json::{Value, json};
use source::RemoteBroker;
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ringmq backup /backup/ringmq
  ringmq backup /backup/ringmq --rate 200MiB --user admin --secret-file /etc/ringmq/admin-secret
  ringmq backup /backup/broker-b --broker broker-b --server mq1.example.com")]
pub struct Backup {
    /// An empty folder, or that of an earlier backup. Each broker of a cluster gets a folder in it
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// Copy only this broker, into DIR itself
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,

    /// The most to copy in a second
    #[arg(long, default_value = "32MiB", value_name = "SIZE", value_parser = config::size)]
    rate: u64,

    #[command(flatten)]
    remote: Remote,
}

impl Backup {
    pub fn run(self) -> Outcome {
        let cluster = &mut self.remote.connect()?;
        let names = match &self.broker {
            Some(name) => BTreeSet::from([name.clone()]),
            None => broker_names(cluster)?,
        };
        let mut rows = Vec::new();
        let outcome = match names.first().filter(|_| names.len() == 1) {
            Some(name) => {
                // An earlier run may have been for a whole cluster.
                let inner = self.folder_of(name).ok().filter(|inner| holds_backup(inner));
                self.copy(cluster, name, inner.as_ref().unwrap_or(&self.folder), &mut rows)
            }
            None => self.copy_each(cluster, &names, &mut rows),
        };
        if self.remote.format.json && !rows.is_empty() {
            output::json(&rows)?;
        }
        outcome
    }

    /// The name comes from the network, and must not lead out of the folder.
    fn folder_of(&self, name: &str) -> Outcome<PathBuf> {
        match Path::new(name).file_name().is_some_and(|last| last == name) {
            true => Ok(self.folder.join(name)),
            false => Err(Failure::new(format_args!(
                "{name:?} cannot be the name of a folder; copy that broker with --broker"
            ))),
        }
    }

    /// One broker's failure does not keep the others from their backups.
    fn copy_each(
        &self,
        cluster: &mut Cluster,
        names: &BTreeSet<String>,
        rows: &mut Vec<Value>,
    ) -> Outcome {
        if holds_backup(&self.folder) {
            return Err(Failure::new(format_args!(
                "{} holds the backup of one broker; name that with --broker, or choose an empty \
                 folder for the cluster",
                self.folder.display()
            )));
        }
        let _lock = make_and_lock(&self.folder)?;
        if RealDisk.list(&self.folder)?.iter().any(|name| !self.folder.join(name).is_dir()) {
            return Err(BackupError::OtherFiles(self.folder.clone()).into());
        }
        let (mut failed, mut last) = (Vec::new(), None);
        for name in names {
            let copied = self.folder_of(name).and_then(|to| self.copy(cluster, name, &to, rows));
            if let Err(failure) = copied {
                failed.push(name.as_str());
                last.replace(failure).iter().for_each(Failure::note);
            }
        }
        let summary = format!("{} not backed up", failed.join(", "));
        last.map_or(Ok(()), |failure| Err(failure.at(summary)))
    }

    fn copy(&self, cluster: &mut Cluster, name: &str, to: &Path, rows: &mut Vec<Value>) -> Outcome {
        let mut source = RemoteBroker::find(cluster, name, self.rate)?;
        let _lock = make_and_lock(to)?;
        let Summary { bytes, end } = back_up(&RealDisk, &Layout::new(to), &mut source)?;
        let (copied, folder) = (source.finish(), to.display().to_string());
        if !self.remote.format.json {
            let (copied, bytes) = (ByteSize(copied), ByteSize(bytes));
            output::line(format_args!(
                "{name}: copied and verified {copied}; {folder} holds {bytes}"
            ))?;
        }
        rows.push(json!({
            "broker": name, "folder": folder, "copied_bytes": copied, "bytes": bytes, "position": end.0
        }));
        Ok(())
    }
}

/// Those that are down count too, so that the backup does not pass for whole without them.
fn broker_names(cluster: &mut Cluster) -> Outcome<BTreeSet<String>> {
    let listed = cluster.listed()?.into_iter().map(|broker| broker.broker_name);
    Ok(listed.chain(cluster.absent()?.into_iter().map(|broker| broker.known.name)).collect())
}

fn make_and_lock(path: &Path) -> Outcome<File> {
    if !path.is_dir() {
        RealDisk.create_dir(path)?;
        RealDisk.sync_dir(&path.join(".."))?;
    }
    super::store::lock_folder(path, "a broker or by another backup")
}
