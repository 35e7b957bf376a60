//! `ringmq store`: checks, prints and repairs the files of a broker that is not running.

use super::failure::{Failure, Outcome};
use super::output;
use crate::broker::admin::describe::{describe, named_topic};
use crate::disk::{Disk, DiskError, RealDisk};
use crate::model::{LogPosition, TopicId};
use crate::replica;
use crate::runtime::Clock;
use crate::store::offline::{self, Finding, LostMessages, Problem, Verification};
use crate::store::{Entry, EntryKind, Layout, StoreError};
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use rustix::rand::{GetRandomFlags, getrandom};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const BEYOND_OFFSETS: &str = "Damaged bytes may also have held offsets, acks, timers, or changes to \
    topics, groups and users. A queue whose newest messages are gone without trace gives their \
    offsets again.";

const DETACH_WARNING: &str = "Whatever the set acknowledged after this member fell behind is lost, and \
    its offsets will be given again. Sends that were never acknowledged may appear. Choose the member \
    that was in step last, and empty the others' folders before they start again.";

#[derive(Args)]
#[command(after_help = "Examples:
  ringmq store verify --data-dir /var/lib/ringmq
  ringmq store dump --from 67112960 | head
  ringmq store repair --data-dir /var/lib/ringmq")]
pub struct Store {
    /// Folder of the store
    #[arg(
        long,
        global = true,
        env = "RINGMQ_DATA_DIR",
        default_value = "./ringmq-data",
        value_name = "DIR"
    )]
    data_dir: PathBuf,

    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Check every checksum, and list what is damaged; exits with 1 if anything is
    #[command(after_help = "Examples:\n  ringmq store verify --data-dir /var/lib/ringmq")]
    Verify,
    /// Print each entry as a line of JSON, without users' secrets
    #[command(after_help = "Examples:\n  ringmq store dump --from 67112960 --bodies | head")]
    Dump {
        /// Start at this log position, and leave out the checkpoint
        #[arg(long, value_name = "POSITION")]
        from: Option<u64>,
        /// Print the bodies of messages too
        #[arg(long)]
        bodies: bool,
    },
    /// Give up the damaged bytes so that the broker starts; keeps the original files
    #[command(after_help = "Examples:\n  ringmq store repair --data-dir /var/lib/ringmq")]
    Repair,
    /// Make the folder of a replica set's member a lone broker's, when the set has lost its majority
    #[command(after_help = "Examples:\n  ringmq store detach --data-dir /var/lib/ringmq --yes")]
    Detach {
        /// Do it; without this, only say what may be lost
        #[arg(long)]
        yes: bool,
    },
}

impl Store {
    pub fn run(self) -> Outcome {
        let (_lock, layout) = (lock(&self.data_dir)?, Layout::new(&self.data_dir));
        match self.action {
            Action::Verify => verify(&layout),
            Action::Dump { from, bodies } => dump(&layout, from.map(LogPosition), bodies),
            Action::Repair => repair(&layout),
            Action::Detach { yes } => detach(&layout, yes),
        }
    }
}

fn lock(path: &Path) -> Outcome<File> {
    if !path.is_dir() {
        return Err(StoreError::NoStore(path.into()).into());
    }
    lock_folder(path, "another ringmq; stop that first")
}

/// Takes the lock that a broker does. `holder` says in the failure who may have it.
pub(super) fn lock_folder(path: &Path, holder: &str) -> Outcome<File> {
    let folder = File::open(path).map_err(DiskError::at("open", path))?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::Error(error)) => Err(DiskError::at("lock", path)(error).into()),
        Err(TryLockError::WouldBlock) => {
            Err(Failure::new(format_args!("{} is in use by {holder}", path.display())))
        }
    }
}

fn short<'a>(layout: &Layout, path: &'a Path) -> std::path::Display<'a> {
    let inside = path.strip_prefix(layout.root()).ok().filter(|rest| !rest.as_os_str().is_empty());
    inside.unwrap_or(path).display()
}

fn finding_line(layout: &Layout, Finding { path, problem }: &Finding) -> String {
    let label = if problem.is_damage() { "damage" } else { "note" };
    format!("{label}: {}: {problem}", short(layout, path))
}

/// Prints what the verification finds, and returns it with the printed text.
fn run_verification(layout: &Layout) -> Outcome<(Verification<'_>, String)> {
    let (mut names, mut messages) = (BTreeMap::<TopicId, String>::new(), 0u64);
    let mut visit = |_: &Path, _, entry: &Entry<'_>| {
        messages += u64::from(entry.kind() == EntryKind::MESSAGE);
        let named = named_topic(entry, |topic| !names.contains_key(&topic));
        names.extend(named);
    };
    let bar =
        ProgressBar::new(100).with_style(ProgressStyle::with_template("reading {bar} {pos}%")?);
    let verification =
        Verification::run(&RealDisk, layout, &mut visit, &mut |done| bar.set_position(done));
    bar.finish_and_clear();
    let verification = verification?;

    let mut lines: Vec<_> =
        verification.findings.iter().map(|it| finding_line(layout, it)).collect();
    lines.extend(verification.lost_messages.iter().map(|LostMessages { key, offsets }| {
        let topic = names.get(&key.topic).cloned().unwrap_or_else(|| format!("#{}", key.topic));
        let (queue, first, last) = (key.queue, offsets.start, offsets.end.0 - 1);
        format!("gone: topic {topic}, queue {queue}, offsets {first} to {last}")
    }));
    let is_loss = |finding: &Finding| {
        matches!(finding.problem, Problem::Lost(..) | Problem::MissingSegment(_))
    };
    lines.extend(verification.findings.iter().any(is_loss).then(|| BEYOND_OFFSETS.into()));
    let lost_messages: u64 = verification
        .lost_messages
        .iter()
        .map(|lost| lost.offsets.end.0 - lost.offsets.start.0)
        .sum();
    let segments = verification.segment_count();
    let compacted = verification.compacted_count();
    lines.push(format!(
        "segments: {segments}; compacted files: {compacted}; sound messages: {messages}; messages gone: {lost_messages}"
    ));
    lines.iter().try_for_each(output::line)?;
    Ok((verification, lines.join("\n") + "\n"))
}

fn verify(layout: &Layout) -> Outcome {
    if run_verification(layout)?.0.has_damage() {
        let advice = "the store is damaged; restore it from a backup, or run `ringmq store repair`";
        return Err(Failure::new(advice));
    }
    output::line("the store is sound")
}

fn detach(layout: &Layout, is_confirmed: bool) -> Outcome {
    if !layout.replica().exists() {
        return output::line("the folder belongs to no replica set; nothing was changed");
    }
    check_owner(layout)?;
    output::note(DETACH_WARNING);
    if !is_confirmed {
        return Err(Failure::new("nothing was changed; run it again with --yes"));
    }
    replica::detach(&(Arc::new(RealDisk) as Arc<dyn Disk>), layout, Clock::start().now())?;
    output::line(
        "detached; start it without --peers, or with --peers and empty members to found a new set",
    )
}

fn check_owner(layout: &Layout) -> Outcome {
    // The new files are for their owner alone.
    let owner = layout.log_dir().metadata().map(|log| log.uid());
    if let Some(owner) = owner.ok().filter(|&owner| owner != rustix::process::geteuid().as_raw()) {
        return Err(Failure::new(format_args!(
            "the store belongs to user {owner}; run this as that user, or the broker could \
             not read the new files"
        )));
    }
    Ok(())
}

fn repair(layout: &Layout) -> Outcome {
    if layout.replica().exists() {
        return Err(Failure::new(
            "the folder belongs to a replica set, whose logs must stay the same; start the member, and it \
             mends itself from the others. If every copy is damaged, run `ringmq store detach` first",
        ));
    }
    check_owner(layout)?;
    let (verification, report) = run_verification(layout)?;
    if !verification.has_damage() {
        return output::line("the store is sound; nothing was changed");
    }
    let mut seed = [0; 8];
    getrandom(&mut seed, GetRandomFlags::empty())?;
    let kept_in = verification.repair(&report, u64::from_ne_bytes(seed))?;
    let kept_in = kept_in.display();
    output::line(format_args!("repaired; the original files and this report are in {kept_in}"))
}

fn dump(layout: &Layout, from: Option<LogPosition>, shows_bodies: bool) -> Outcome {
    let printed = RefCell::new(Ok(()));
    let may_go_on = || printed.borrow().is_ok();
    let mut visit = |path: &Path, position: Option<LogPosition>, entry: &Entry<'_>| {
        if may_go_on() {
            let mut fields = describe(entry, shows_bodies);
            fields.insert("file".into(), short(layout, path).to_string().into());
            fields.extend(position.map(|position| ("position".into(), position.0.into())));
            *printed.borrow_mut() = output::json(&fields);
        }
    };
    let damage = offline::walk(&RealDisk, layout, from, &mut visit, &may_go_on)?;
    printed.into_inner()?;
    damage.iter().for_each(|finding| output::note(finding_line(layout, finding)));
    match damage.is_empty() {
        true => Ok(()),
        false => Err(Failure::new("the dump leaves out what is damaged")),
    }
}
