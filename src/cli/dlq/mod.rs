//! `ringmq dlq` lists, replays and discards dead letters.

mod destination;
mod discard;
mod letters;
mod origin;
mod replay;

use super::cluster::Cluster;
use super::failure::Outcome;
use super::output;
use super::remote::Remote;
use super::table::{self, Format};
use super::topic::Settings;
use crate::model::names::DEAD_LETTER_PREFIX;
use letters::Letters;
use serde_json::json;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq dlq list
  ringmq dlq list billing
  ringmq dlq replay billing
  ringmq dlq discard billing")]
pub struct Dlq {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Count every group's dead letters, or print those of one group that were neither replayed nor discarded
    #[command(after_help = "Examples:\n  ringmq dlq list\n  ringmq dlq list billing --all --json")]
    List {
        group: Option<String>,
        /// Also those that were replayed or discarded
        #[arg(short, long, requires = "group")]
        all: bool,
    },
    /// Give a group its dead letters again, each once, with a fresh count of retries
    #[command(after_help = "\
Examples:
  ringmq dlq replay billing
  ringmq dlq replay billing --id 7F0000017D8218B4AAC2576D1C7E0000
  ringmq dlq replay billing --to-topic")]
    Replay(replay::Replay),
    /// Give up a group's dead letters: they are not listed or replayed, and retention may delete them
    #[command(after_help = "\
Examples:
  ringmq dlq discard billing
  ringmq dlq discard billing --id 7F0000017D8218B4AAC2576D1C7E0000")]
    Discard(discard::Discard),
}

impl Dlq {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        cluster.note_absent("its dead letters are left out")?;
        match self.action {
            Action::List { group: None, .. } => cluster.read_only(|it| count(it, format)),
            Action::List { group: Some(group), all } => cluster.read_only(|cluster| {
                Letters::of(cluster, &group)?.each(cluster, all, |_, letter| {
                    match all || !letter.is_marked {
                        true => letter.message.print(&letter.queue.node.name, format),
                        false => Ok(()),
                    }
                })
            }),
            Action::Replay(replay) => replay.run(cluster, format),
            Action::Discard(discard) => discard.run(cluster, format),
        }
    }
}

fn so_many(count: u64) -> String {
    format!("{count} dead {}", if count == 1 { "letter" } else { "letters" })
}

fn count(cluster: &mut Cluster, format: Format) -> Outcome {
    let mut rows = Vec::new();
    for (topic, brokers) in cluster.topics::<Settings>()? {
        let Some(group) = topic.strip_prefix(DEAD_LETTER_PREFIX) else { continue };
        if !Letters::may_read(cluster, group, &brokers[0].0)? {
            output::note(format_args!("ringmq: this leaves out {topic}, which you may not read"));
            continue;
        }
        let holders = brokers.into_iter().map(|(node, it)| (node, it.read_queue_nums)).collect();
        let counts = Letters::on(cluster, group, holders)?.counts(cluster)?;
        rows.push(json!({
            "group": group,
            "dead_letters": counts.iter().map(|it| it.offsets.end - it.offsets.start).sum::<u64>(),
            "not_replayed": counts.iter().map(|it| it.left).sum::<u64>(),
            "last_stored_at": counts.iter().map(|it| it.last_stored_at).max().and_then(table::time),
        }));
    }
    format.list(&rows, &["group", "dead_letters", "not_replayed", "last_stored_at"])
}
