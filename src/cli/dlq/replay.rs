//! `ringmq dlq replay` sends dead letters again, and marks them.

use super::destination::Destination;
use super::letters::{Letter, Letters};
use super::so_many;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::reading::Received;
use crate::cli::static_topic::on_leader;
use crate::cli::table::Format;
use crate::cli::{group, output};
use crate::client::{Message, Request, Sent};
use crate::model::names;
use crate::wire::properties::{self, ORIGIN_MESSAGE_ID, ORIGIN_QUEUE, RETRY_TOPIC};
use crate::wire::record::sys_flag;
use serde_json::json;
use std::collections::HashMap;

/// Clients count a message's retries in these.
const RETRY_COUNTS: [&str; 2] = ["RECONSUME_TIME", "MAX_RECONSUME_TIMES"];

#[derive(clap::Args)]
pub(super) struct Replay {
    group: String,
    /// Only this message, even if it was replayed or discarded before. May be repeated
    #[arg(long)]
    id: Vec<String>,
    /// Also those that were replayed or discarded before
    #[arg(short, long, conflicts_with = "id")]
    all: bool,
    /// Send each to its first topic and queue, where every group gets it, not to this group's retry topic
    #[arg(long)]
    to_topic: bool,
}

impl Replay {
    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let (group, letters) = (&self.group, Letters::of(cluster, &self.group)?);
        if letters.has_queues() && !self.to_topic {
            self.check_reads_retries(cluster)?;
        }
        // This shows that the user may mark dead letters, singly too.
        letters.prepare_offsets(cluster)?;
        let (mut destinations, mut count, mut moved) = (HashMap::new(), 0_u64, 0_u64);
        let mut send = |cluster: &mut Cluster, letter: &Letter| -> Outcome {
            let holder = &letter.queue.node;
            moved += u64::from(self.send(cluster, &mut destinations, &letter.message, holder)?);
            count += 1;
            Ok(())
        };
        let mut named = Vec::new();
        let replayed = if self.id.is_empty() {
            letters.each(cluster, self.all, |cluster, letter| {
                if self.all || !letter.is_marked {
                    send(cluster, &letter)?;
                }
                letters.mark_before(cluster, &letter.queue, letter.offset() + 1)
            })
        } else {
            named = letters.with_ids(cluster, &self.id)?;
            named.iter().try_for_each(|letter| {
                send(cluster, letter)?;
                if !letters.mark(cluster, letter)? {
                    let (node, id) = (&letter.queue.node, letter.message.id());
                    output::note(format_args!("ringmq: {node} cannot mark {id} as replayed"));
                }
                Ok(())
            })
        };
        let sentence = format!("Replayed {} of group {group}", so_many(count));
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
        letters.check_all_found(&self.id, &named)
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
