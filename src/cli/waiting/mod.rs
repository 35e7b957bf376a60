//! `ringmq timer` and `ringmq transaction` list the messages that wait, and settle them.

mod search;

use super::changes::Confirmation;
use super::cluster::Cluster;
use super::failure::{Failure, Outcome};
use super::output;
use super::remote::Remote;
use super::table::Format;
use crate::client::Request;
use crate::wire::codes::request;
use crate::wire::waiting::MOST_SETTLED;
use search::{Found, Kind, Selection, TIMERS, TRANSACTIONS};
use serde_json::json;
use std::collections::BTreeSet;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq timer list reminders
  ringmq timer cancel reminders --key order-17")]
pub struct Timer {
    #[command(subcommand)]
    action: TimerAction,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum TimerAction {
    /// List the timed messages and retries that wait, of one topic or of all
    #[command(after_help = "\
Examples:
  ringmq timer list
  ringmq timer list reminders --older-than 7d --json")]
    List(List),
    /// Cancel timed messages, so that they are never delivered
    #[command(after_help = "\
Examples:
  ringmq timer cancel reminders --key order-17
  ringmq timer cancel reminders --id 7F0000017D8218B4AAC2576D1C7E0000")]
    Cancel(Settle),
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq transaction list --older-than 10m
  ringmq transaction commit payments --key order-17
  ringmq transaction rollback payments --older-than 1d")]
pub struct Transaction {
    #[command(subcommand)]
    action: TransactionAction,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum TransactionAction {
    /// List the transactions that are open or set aside, of one topic or of all
    #[command(after_help = "Examples:\n  ringmq transaction list payments --older-than 10m --json")]
    List(List),
    /// Commit transactions in their producer's place, so that their messages are delivered
    #[command(after_help = "Examples:\n  ringmq transaction commit payments --key order-17")]
    Commit(Settle),
    /// Roll transactions back in their producer's place, so that their messages are never delivered
    #[command(after_help = "Examples:\n  ringmq transaction rollback payments --older-than 1d")]
    Rollback(Settle),
}

#[derive(clap::Args)]
struct List {
    topic: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// The most messages to print
    #[arg(short = 'n', long, default_value = "1000", value_name = "N")]
    limit: usize,
}

#[derive(clap::Args)]
struct Settle {
    topic: String,
    #[command(flatten)]
    selection: Selection,
    /// All of the topic's
    #[arg(long, conflicts_with_all = ["key", "id", "older_than"])]
    all: bool,
    /// List them, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

/// What is done to the messages that are chosen.
struct Settlement {
    kind: &'static Kind,
    request: Request,
    /// Before and after.
    verbs: [&'static str; 2],
}

impl Timer {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        match self.action {
            TimerAction::List(list) => cluster.read_only(|it| list.run(it, &TIMERS, format)),
            TimerAction::Cancel(settle) => {
                let (request, verbs) =
                    (Request::new(request::CANCEL_TIMERS), ["Cancel", "Cancelled"]);
                settle.run(cluster, &Settlement { kind: &TIMERS, request, verbs }, format)
            }
        }
    }
}

impl Transaction {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        let (settle, commits, verbs) = match self.action {
            TransactionAction::List(list) => {
                return cluster.read_only(|it| list.run(it, &TRANSACTIONS, format));
            }
            TransactionAction::Commit(settle) => (settle, true, ["Commit", "Committed"]),
            TransactionAction::Rollback(settle) => (settle, false, ["Roll back", "Rolled back"]),
        };
        let request = Request::new(request::SETTLE_TRANSACTIONS).field("commits", commits);
        settle.run(cluster, &Settlement { kind: &TRANSACTIONS, request, verbs }, format)
    }
}

impl List {
    fn run(&self, cluster: &mut Cluster, kind: &Kind, format: Format) -> Outcome {
        cluster.note_absent(&format!("its {}s are left out", kind.noun))?;
        let most = self.limit.saturating_add(1);
        let mut found = self.selection.find(cluster, kind, self.topic.as_deref(), most)?;
        if found.len() > self.limit {
            found.truncate(self.limit);
            output::note(format_args!("ringmq: more than {} wait; see --limit", self.limit));
        }
        kind.print(&found, format)
    }
}

impl Settle {
    /// It goes on without a broker that is down, and then fails, since that one may hold more.
    fn run(&self, cluster: &mut Cluster, settlement: &Settlement, format: Format) -> Outcome {
        if self.selection.is_empty() && !self.all {
            return Err(Failure::usage("choose with --key, --id or --older-than, or give --all"));
        }
        let mut missing =
            BTreeSet::from_iter(cluster.absent()?.into_iter().map(|it| it.known.name));
        let (settled, unreached) =
            cluster.leaving_out_unreachable(|it| self.settle(it, settlement, format));
        unreached.values().for_each(Failure::note);
        missing.extend(unreached.into_keys());
        match settled {
            _ if missing.is_empty() => return settled,
            Ok(()) if self.selection.has_id() => return settled,
            Err(failure) if failure.is_not_found() => failure.note(),
            other => other?,
        }
        let names = Vec::from_iter(missing).join(", ");
        Err(Failure::unreachable(format!(
            "this leaves out what waits on {names}; run it again when every broker is up"
        )))
    }

    /// Those that begin to wait while the question is open stay as they are.
    fn settle(&self, cluster: &mut Cluster, settlement: &Settlement, format: Format) -> Outcome {
        let (Settlement { kind, request, verbs: [verb, past] }, topic) = (settlement, &self.topic);
        let found = self.selection.find(cluster, kind, Some(topic), usize::MAX)?;
        if found.is_empty() && self.selection.names_a_message() {
            return Err(Failure::not_found(format!(
                "no such {} waits in topic {topic:?}",
                kind.noun
            )));
        } else if self.dry_run {
            output::note("ringmq: this is a dry run; nothing is changed");
            return kind.print(&found, format);
        } else if !found.is_empty() {
            self.confirmation
                .ask(&format!("{verb} {} of topic {topic}?", kind.so_many(found.len())))?;
        }

        let mut ids = Vec::new();
        let on_each_broker = found.chunk_by(|one, next| one.node == next.node);
        let outcome: Outcome = on_each_broker
            .flat_map(|all| all.chunks(MOST_SETTLED))
            .try_for_each(|part: &[Found]| {
                let positions = Vec::from_iter(part.iter().map(|it| it.message.position));
                let request = request.clone().field("topic", topic).json(&positions);
                ids.extend(cluster.call(&part[0].node, &request)?.json::<Vec<String>>()?);
                Ok(())
            });
        let sentence = format!("{past} {} of topic {topic}", kind.so_many(ids.len()));
        // A broker that has not answered may have done a part of its request.
        if outcome.as_ref().is_err_and(|it| it.is_unreachable() || !ids.is_empty()) {
            let list = format!("ringmq {} list {topic}", kind.noun);
            output::note(format_args!("{sentence}, or a few more; `{list}` shows the rest"));
        }
        outcome?;
        format.done(&json!({ "topic": topic, "settled": ids.len(), "ids": ids }), sentence)?;
        match found.len() - ids.len() {
            0 => Ok(()),
            missed => Err(Failure::new(format!("{} had ended meanwhile", kind.so_many(missed)))),
        }
    }
}
