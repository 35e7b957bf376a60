//! `ringmq dlq` lists and replays dead letters.

mod destination;
mod origin;

use super::cluster::{Cluster, Node};
use super::failure::{Failure, Outcome};
use super::reading::{MergedReader, Queue, Received, Step, Subscription};
use super::remote::Remote;
use super::static_topic::on_leader;
use super::table::{self, Format};
use super::{group, output, topic};
use crate::client::{Message, Request, Sent};
use crate::model::names::{self, DEAD_LETTER_PREFIX, REPLAY_GROUP};
use crate::wire::codes::response;
use crate::wire::properties::{self, ORIGIN_MESSAGE_ID, ORIGIN_QUEUE, RETRY_TOPIC};
use crate::wire::record::sys_flag;
use destination::Destination;
use serde::de::IgnoredAny;
use serde_json::json;
use std::collections::{BTreeSet, HashMap};

/// Clients count a message's retries in these.
const RETRY_COUNTS: [&str; 2] = ["RECONSUME_TIME", "MAX_RECONSUME_TIMES"];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq dlq list
  ringmq dlq list billing
  ringmq dlq replay billing")]
pub struct Dlq {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Count every group's dead letters, or print those of one group that were not yet replayed
    #[command(after_help = "Examples:\n  ringmq dlq list\n  ringmq dlq list billing --all --json")]
    List {
        group: Option<String>,
        /// Also those that were replayed
        #[arg(short, long, requires = "group")]
        all: bool,
    },
    /// Give a group its dead letters again, each once, with a fresh count of retries
    #[command(after_help = "\
Examples:
  ringmq dlq replay billing
  ringmq dlq replay billing --id 7F0000017D8218B4AAC2576D1C7E0000
  ringmq dlq replay billing --to-topic")]
    Replay(Replay),
}

#[derive(clap::Args)]
struct Replay {
    group: String,
    /// Only this message, replayed before or not; it is not marked as replayed. May be repeated
    #[arg(long)]
    id: Vec<String>,
    /// Also those that were replayed before
    #[arg(short, long, conflicts_with = "id")]
    all: bool,
    /// Send each to its first topic and queue, where every group gets it, not to this group's retry topic
    #[arg(long)]
    to_topic: bool,
}

impl Dlq {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        match self.action {
            Action::List { group: None, .. } => cluster.read_only(|it| count(it, format)),
            Action::List { group: Some(group), all } => cluster.read_only(|cluster| {
                let starts = starts(cluster, &group, all)?;
                each_letter(cluster, &group, starts, |_, queue, letter| {
                    letter.print(&queue.node.name, format)
                })
            }),
            Action::Replay(replay) => replay.run(cluster, format),
        }
    }
}

fn count(cluster: &mut Cluster, format: Format) -> Outcome {
    let mut rows = Vec::new();
    for (topic, brokers) in cluster.topics::<IgnoredAny>()? {
        let Some(group) = topic.strip_prefix(DEAD_LETTER_PREFIX) else { continue };
        let (mut stored, mut pending, mut newest) = (0, 0, 0);
        for (node, _) in brokers {
            for (id, stats) in topic::queue_stats(cluster, &node, &topic)? {
                let queue =
                    Queue { node: node.clone().into(), id: id.cast_unsigned(), is_logic: false };
                let replayed = queue.committed(cluster, REPLAY_GROUP, &topic)?.unwrap_or(0);
                stored += stats.max_offset.saturating_sub(stats.min_offset);
                pending += stats.max_offset.saturating_sub(stats.min_offset.max(replayed));
                newest = stats.last_update_timestamp.max(newest);
            }
        }
        rows.push(json!({
            "group": group,
            "dead_letters": stored,
            "not_replayed": pending,
            "last_stored_at": table::time(newest),
        }));
    }
    format.list(&rows, &["group", "dead_letters", "not_replayed", "last_stored_at"])
}

/// Where reading starts in each queue of the group's dead-letter topic, if it has one.
fn starts(cluster: &mut Cluster, group: &str, all: bool) -> Outcome<Vec<(Queue, u64)>> {
    let (topic, mut starts) = (names::dead_letter_topic(group), Vec::new());
    for (node, queues) in topic::holders(cluster, &topic)? {
        for queue in Queue::all_of(node, queues) {
            let replayed =
                if all { None } else { queue.committed(cluster, REPLAY_GROUP, &topic)? };
            starts.push((queue, replayed.unwrap_or(0)));
        }
    }
    if starts.is_empty() {
        group::settings_of(cluster, group)?;
    }
    Ok(starts)
}

/// Visits only the dead letters that exist now, so a replay ends even if its messages fail again.
fn each_letter(
    cluster: &mut Cluster,
    group: &str,
    starts: Vec<(Queue, u64)>,
    mut visit: impl FnMut(&mut Cluster, &Queue, Received) -> Outcome,
) -> Outcome {
    let subscription = Subscription::to_all(&names::dead_letter_topic(group));
    let mut reader = MergedReader::new(&subscription, starts);
    while let Some(Step { queue, message, .. }) = reader.next(cluster)? {
        message.map(|letter| visit(cluster, &queue, letter)).transpose()?;
    }
    Ok(())
}

impl Replay {
    fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let (group, dead_topic) = (&self.group, names::dead_letter_topic(&self.group));
        let starts = starts(cluster, group, self.all || !self.id.is_empty())?;
        if !starts.is_empty() && !self.to_topic {
            self.check_reads_retries(cluster)?;
        }
        if self.id.is_empty() {
            starts
                .iter()
                .try_for_each(|(queue, _)| prepare_replay_offset(cluster, queue, &dead_topic))?;
        }
        let (mut missing, mut count) = (BTreeSet::from_iter(self.id.clone()), 0_u64);
        let (mut destinations, mut moved) = (HashMap::new(), 0_u64);
        let replayed = each_letter(cluster, group, starts, |cluster, queue, letter| {
            if self.id.is_empty() || missing.remove(letter.id()) | missing.remove(&letter.offset_id)
            {
                let has_moved = self.send(cluster, &mut destinations, &letter, &queue.node)?;
                moved += u64::from(has_moved);
                count += 1;
            }
            match self.id.is_empty() {
                true => queue.commit(
                    cluster,
                    REPLAY_GROUP,
                    &dead_topic,
                    letter.stamp.queue_offset.0 + 1,
                ),
                false => Ok(()),
            }
        });
        let noun = if count == 1 { "dead letter" } else { "dead letters" };
        let sentence = format!("Replayed {count} {noun} of group {group}");
        if moved > 0 {
            output::note(format_args!(
                "ringmq: for {moved} of the messages the first queue is unknown or takes no sends; \
                 they went to the queue of their order key or id"
            ));
        }
        if replayed.is_err() {
            output::note(&sentence);
        }
        replayed?;
        format.done(&json!({ "group": group, "replayed": count }), sentence)?;
        missing.first().map_or(Ok(()), |id| {
            Err(Failure::not_found(format!("no dead letter of group {group:?} has the id {id}")))
        })
    }

    /// Fails if the group does not read its retry topic, where the replayed messages would stay
    /// unread.
    fn check_reads_retries(&self, cluster: &mut Cluster) -> Outcome {
        let (retry_topic, brokers) = (names::retry_topic(&self.group), cluster.brokers()?);
        let queues = group::progress(cluster, &self.group, None, brokers.iter())?;
        match queues.iter().any(|(queue, _)| queue.topic == retry_topic) {
            true => Ok(()),
            false => Err(Failure::new(format!(
                "the group does not read {retry_topic}, as only Remoting's push consumers do; \
                 --to-topic replays to each message's first topic, where every group gets it"
            ))),
        }
    }

    /// Returns whether the message should have gone to its first queue, and could not.
    fn send(
        &self,
        cluster: &mut Cluster,
        destinations: &mut HashMap<String, Destination>,
        letter: &Received,
        holder: &Node,
    ) -> Outcome<bool> {
        let (mut topic, mut dropped) = (names::retry_topic(&self.group), RETRY_COUNTS.to_vec());
        if self.to_topic {
            let unknown = || Failure::new(format!("{} does not name its first topic", letter.id()));
            topic = letter.property(RETRY_TOPIC).ok_or_else(unknown)?.into();
            dropped.extend([RETRY_TOPIC, ORIGIN_MESSAGE_ID, ORIGIN_QUEUE]);
        }
        if !destinations.contains_key(&topic) {
            destinations.insert(topic.clone(), Destination::find(cluster, &topic)?);
        }
        let destination = &destinations[&topic];
        let first = match self.to_topic {
            true => destination.first_queue(cluster, letter, holder)?,
            false => None,
        };
        let has_moved = self.to_topic && first.is_none();
        let mut queue = first.map_or_else(|| destination.queue_by_key(letter), Ok)?;
        let mut message = Message::new(letter.body.clone());
        properties::push_all_but(&mut message.properties, &letter.properties, &dropped);
        let request = Request::send(&topic, queue.id, &message)
            .field("f", letter.sys_flag & (sys_flag::COMPRESSED | sys_flag::CODEC_MASK))
            .field("h", letter.user_flag)
            // A group that allows no retries must still get its first delivery.
            .field("l", i32::MAX);
        on_leader(cluster, &topic, &mut queue, |broker| {
            Sent::from_response(broker.call(&request)?)
        })?;
        Ok(has_moved)
    }
}

/// Checks that the replay's offset can be committed, before anything is sent.
fn prepare_replay_offset(cluster: &mut Cluster, queue: &Queue, topic: &str) -> Outcome {
    let offset = queue.committed(cluster, REPLAY_GROUP, topic)?.unwrap_or(0);
    let commit = Request::commit_offset(REPLAY_GROUP, topic, queue.id, offset);
    if cluster.find(&queue.node, &commit, response::NO_GROUP)?.is_none() {
        cluster.call(&queue.node, &Request::create_group(REPLAY_GROUP))?;
    }
    Ok(())
}
