//! `ringmq dlq replay` sends dead letters again, and marks them.

use super::destination::Destination;
use super::letters::{Letter, Letters};
use super::so_many;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::reading::{Queue, Received};
use crate::cli::static_topic::on_leader;
use crate::cli::table::Format;
use crate::cli::{group, output};
use crate::client::{Message, Request, Sent};
use crate::model::names;
use crate::wire::codes::{request, response};
use crate::wire::properties::{self, ORIGIN_MESSAGE_ID, ORIGIN_QUEUE, RETRY_COUNTS, RETRY_TOPIC};
use crate::wire::record::sys_flag;
use crate::wire::retention::{MOST_REPLAYED, Marks};
use serde_json::json;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

#[derive(clap::Args)]
pub(super) struct Replay {
    group: String,
    /// Only this message, even if it was replayed or discarded before. May be repeated
    #[arg(long)]
    id: Vec<String>,
    /// Also those that were replayed or discarded before
    #[arg(short, long, conflicts_with = "id")]
    all: bool,
    /// Send each to its first topic and queue, where every group gets it, and not only this one
    #[arg(long)]
    to_topic: bool,
}

/// The dead letters of one queue that its broker has yet to be asked for.
struct Batch {
    offsets: Vec<u64>,
    /// They are the next ones that wait, so the broker refuses them if another run has been quicker.
    marks_earlier: bool,
}

/// One run of the command.
struct Run<'a> {
    replay: &'a Replay,
    letters: &'a Letters,
    /// The brokers that replay by themselves. For the others, the command sends the copies.
    able: Vec<Arc<Node>>,
    batches: BTreeMap<Queue, Batch>,
    destinations: HashMap<String, Destination>,
    count: u64,
    /// How many could not go to their first queue.
    moved: u64,
}

impl Run<'_> {
    fn is_whole(&self) -> bool {
        self.replay.id.is_empty()
    }

    fn request(&self, letters: Vec<(u32, u64)>, marks_earlier: bool) -> Request {
        Request::new(request::REPLAY_DEAD_LETTERS)
            .field("consumerGroup", &self.replay.group)
            .field("marksEarlier", marks_earlier)
            .json(&Marks { letters })
    }

    fn find_able_brokers(&mut self, cluster: &mut Cluster) -> Outcome {
        let (holders, request) = (self.letters.holders(), self.request(Vec::new(), false));
        for &node in &holders {
            let answer = cluster.find(node, &request, response::NOT_SUPPORTED)?;
            self.able.extend(answer.map(|_| node.clone()));
        }
        match self.able.len() == holders.len() {
            true => Ok(()),
            false => self.replay.check_reads_retries(cluster),
        }
    }

    fn flush(&mut self, cluster: &mut Cluster, queue: &Queue) -> Outcome {
        let Some(batch) = self.batches.remove(queue) else { return Ok(()) };
        let letters = batch.offsets.iter().map(|&at| (queue.id, at)).collect();
        cluster.call(&queue.node, &self.request(letters, batch.marks_earlier))?;
        self.count += batch.offsets.len() as u64;
        Ok(())
    }

    fn add_to_batch(&mut self, cluster: &mut Cluster, letter: &Letter) -> Outcome {
        let (queue, marks_earlier) = (&letter.queue, self.is_whole() && !letter.is_marked);
        let is_closed =
            |it: &Batch| it.offsets.len() == MOST_REPLAYED || it.marks_earlier != marks_earlier;
        if self.batches.get(queue).is_some_and(is_closed) {
            self.flush(cluster, queue)?;
        }
        let empty = Batch { offsets: Vec::new(), marks_earlier };
        self.batches.entry(queue.clone()).or_insert(empty).offsets.push(letter.offset());
        Ok(())
    }

    fn take(&mut self, cluster: &mut Cluster, letter: &Letter) -> Outcome {
        let Letter { queue, message, .. } = letter;
        let is_wanted = !self.is_whole() || self.replay.all || !letter.is_marked;
        // Such a broker sets the marks. One from here could undo those of another run.
        if self.able.contains(&queue.node) {
            return if is_wanted { self.add_to_batch(cluster, letter) } else { Ok(()) };
        }
        if is_wanted {
            let has_moved =
                self.replay.send(cluster, &mut self.destinations, message, &queue.node)?;
            (self.count, self.moved) = (self.count + 1, self.moved + u64::from(has_moved));
        }
        if self.is_whole() {
            self.letters.mark_before(cluster, queue, letter.offset() + 1)?;
        } else if !self.letters.mark(cluster, letter)? {
            let (node, id) = (&queue.node, message.id());
            output::note(format_args!("ringmq: {node} cannot mark {id} as replayed"));
        }
        Ok(())
    }

    fn finish(&mut self, cluster: &mut Cluster) -> Outcome {
        let queues = Vec::from_iter(self.batches.keys().cloned());
        queues.iter().try_for_each(|queue| self.flush(cluster, queue))
    }
}

impl Replay {
    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let (group, letters) = (&self.group, &Letters::of(cluster, &self.group)?);
        let (able, batches, destinations, count, moved) = Default::default();
        let mut run = Run { replay: self, letters, able, batches, destinations, count, moved };
        if !self.to_topic {
            run.find_able_brokers(cluster)?;
        }
        // This shows that the user may mark dead letters, singly too.
        letters.prepare_offsets(cluster, &run.able)?;

        let mut named = Vec::new();
        let taken = if self.id.is_empty() {
            letters.each(cluster, self.all, |cluster, letter| run.take(cluster, &letter))
        } else {
            named = letters.with_ids(cluster, &self.id)?;
            named.iter().try_for_each(|letter| run.take(cluster, letter))
        };
        let replayed = taken.and_then(|()| run.finish(cluster));

        let Run { count, moved, .. } = run;
        let sentence = format!("Replayed {} of group {group}", so_many(count));
        if moved > 0 {
            output::note(format_args!(
                "ringmq: for {moved} of the messages the first queue is unknown or takes no sends; \
                 they went to the queue of their order key or id"
            ));
        }
        if replayed.is_err() {
            output::note(format_args!(
                "{sentence}, or a few more; `ringmq dlq list {group}` shows the rest"
            ));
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
