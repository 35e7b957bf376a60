//! `ringmq export` prints topics, groups, users, rules and quotas as TOML, and `ringmq apply` makes the
//! brokers match such a file.

mod current;
pub mod file;
mod plan;
mod quotas;
mod step;
pub mod users;

use super::changes::Confirmation;
use super::cluster::Cluster;
use super::failure::{Failure, Outcome};
use super::reach::Subject;
use super::remote::{Remote, open};
use super::{output, table};
use crate::config::read_text;
use current::Current;
use file::File;
use plan::Planner;
use serde_json::Value;
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use step::{Action, COLUMNS, Step, Work};

const FILE_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
#[command(after_help = "\
It prints no secrets.

Examples:
  ringmq export > definitions.toml")]
pub struct Export {
    #[command(flatten)]
    remote: Remote,
}

impl Export {
    /// It prints nothing unless it has read all that is up, since a part could be applied with `--prune`.
    pub fn run(self) -> Outcome {
        let current = Current::read(&mut self.remote.connect()?)?;
        if !current.all_absent.is_empty() {
            return Err(Failure::unreachable(format!(
                "the topics of {} cannot be read; start it, or see `ringmq cluster remove-broker`",
                current.all_absent.join(", ")
            )));
        }
        match self.remote.format.json {
            true => output::json(&current.as_file()),
            false => output::raw(toml::to_string(&current.as_file())?.as_bytes()),
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
It shows each difference between the file and the brokers, and removes it. Run again, it changes
nothing. `ringmq export` prints a file to start from.

Examples:
  ringmq apply definitions.toml --dry-run
  ringmq apply definitions.toml --prune --yes")]
pub struct Apply {
    /// The definitions, in TOML; - is standard input
    file: PathBuf,
    /// Show the differences, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Delete the topics, groups, users, rules and quotas that are not in the file
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    remote: Remote,
}

impl Apply {
    pub fn run(self) -> Outcome {
        let shown = self.file.display().to_string();
        let text = read_text(open(&self.file)?, &shown, FILE_BYTES).map_err(Failure::usage)?;
        let line_starts: Vec<_> = text.match_indices('\n').map(|found| found.0 + 1).collect();
        let place =
            |at| format!("{shown} line {}", line_starts.partition_point(|&start| start <= at) + 1);
        // The parser's own report would quote the line, in which someone may have put a secret.
        let file: File = toml::from_str(&text).map_err(|error| {
            Failure::usage(error.message())
                .at(error.span().map_or(shown.clone(), |it| place(it.start)))
        })?;
        let (cluster, folder) =
            (&mut self.remote.connect()?, self.file.parent().unwrap_or(Path::new("")));
        let (current, unreached) = cluster.leaving_out_unreachable(Current::read);
        let current = current?;
        let steps =
            Planner { current: &current, place: &place, folder, prunes: self.prune }.plan(&file)?;
        self.check_deletions(&steps, &file, cluster)?;
        let rows = RefCell::new(Vec::from_iter(steps.iter().map(Step::row)));
        let (is_json, has_work) =
            (self.remote.format.json, steps.iter().any(|it| it.action != Action::Keep));
        if !is_json && !steps.is_empty() {
            table::table(&rows.borrow(), &COLUMNS)?;
        }
        let outcome = match has_work && !self.dry_run {
            true => self.make(&steps, cluster, &rows),
            false => Ok(()),
        };
        if is_json {
            output::json(&*rows.borrow())?;
        } else if !has_work {
            output::line("Nothing to change")?;
        }
        if steps.iter().any(|step| step.action == Action::Keep) {
            output::note("ringmq: what is marked keep is not in the file; --prune deletes it");
        }
        if self.dry_run {
            output::note("ringmq: this was a dry run; nothing was changed");
        }
        for name in &current.all_absent {
            output::note(format_args!(
                "ringmq: the topics of {name} were not compared; run this again when it returns"
            ));
        }
        outcome?;
        // These are in the routes, and so may be serving with other settings.
        match Vec::from_iter(unreached.into_keys()).join(", ") {
            names if names.is_empty() => Ok(()),
            names => Err(Failure::unreachable(format!("{names} did not answer; run this again"))),
        }
    }

    fn check_deletions(&self, steps: &[Step], file: &File, cluster: &Cluster) -> Outcome {
        let mut deletions = steps.iter().filter(|step| step.action == Action::Delete).peekable();
        // A failed `ringmq export > FILE` leaves such a file.
        let entries = file.topic.len() + file.group.len() + file.user.len() + file.quota.len();
        if deletions.peek().is_some() && entries == 0 {
            return Err(Failure::usage(
                "the file defines nothing, so --prune would delete everything",
            ));
        }
        match deletions
            .find(|step| step.kind == "user" && Some(&*step.name) == cluster.dialer.user())
        {
            Some(own) => Err(Failure::usage(format!(
                "--prune would delete user {}, who is signed in",
                own.name
            ))),
            None => Ok(()),
        }
    }

    fn make(&self, steps: &[Step], cluster: &mut Cluster, rows: &RefCell<Vec<Value>>) -> Outcome {
        let deletions = steps.iter().filter(|step| step.action == Action::Delete).count();
        if deletions > 0 {
            self.confirmation.ask(&format!("Make these changes, with {deletions} deletions?"))?;
        }
        let steps = || steps.iter().enumerate().filter(|(_, step)| step.action != Action::Keep);
        let subject = |(_, step): (_, &Step)| match (step.kind, step.action) {
            ("topic", Action::Change) => Subject::TopicSettings,
            _ if matches!(step.work, Work::DeleteTopic(_, false)) => Subject::TopicSettings,
            ("topic", _) => Subject::Topics,
            ("group", _) => Subject::Groups,
            ("quota", _) => Subject::Quotas,
            _ => Subject::Users,
        };
        cluster.change(&Vec::from_iter(steps().map(subject)), &[], |cluster| {
            cluster.brokers()?;
            for (index, step) in steps() {
                // It is shown even if the step fails, since a broker may have taken it.
                match &step.secret {
                    Some(secret) if self.remote.format.json => {
                        rows.borrow_mut()[index]["secret"] = secret.as_str().into()
                    }
                    Some(secret) => output::line(format_args!(
                        "The secret of user {}, shown only now: {secret}",
                        step.name
                    ))?,
                    None => {}
                }
                let place = step.place.clone().unwrap_or(format!("{} {}", step.kind, step.name));
                step.run(cluster).map_err(|failure| failure.at(place))?;
            }
            Ok(())
        })
    }
}
