//! Finds the queue in which a dead letter's message was first stored.

use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::reading::Received;
use crate::client::Request;
use crate::wire::codes::request;
use crate::wire::properties::{ORIGIN_MESSAGE_ID, ORIGIN_QUEUE, UNIQUE_KEY};

/// An offset id ends in a position of this many digits. What precedes it names the broker.
const POSITION_DIGITS: usize = 16;

/// A broker, and the id of a physical queue there.
pub(super) type Origin = (Node, u32);

/// Reads the origin from the dead letter's properties. `holder` is the broker that has it.
pub(super) fn from_properties(letter: &Received, holder: &Node) -> Option<Origin> {
    let queue = letter.property(ORIGIN_QUEUE)?.parse().ok()?;
    let host = &letter.offset_id[..letter.offset_id.len() - POSITION_DIGITS];
    // A client that sends a retry itself may send it to another broker.
    letter.property(ORIGIN_MESSAGE_ID)?.starts_with(host).then(|| (holder.clone(), queue))
}

/// Finds the original by its id, for a dead letter that does not name its queue: an old one,
/// RocketMQ's, or one that an orderly consumer sent itself.
pub(super) fn look_up(
    cluster: &mut Cluster,
    topic: &str,
    brokers: &[Node],
    letter: &Received,
) -> Outcome<Option<Origin>> {
    let query = Request::new(request::QUERY_BY_KEY)
        .field("topic", topic)
        .field("key", letter.id())
        .field("maxNum", 32)
        .field("beginTimestamp", 0)
        .field("endTimestamp", i64::MAX)
        .field("_UNIQUE_KEY_QUERY", true);
    let mut copies = Vec::new();
    for node in brokers {
        // A refusal means that the original is gone, or that this user may not read the topic.
        let Ok(found) = cluster.with(node, |broker| broker.call(&query))?.success() else {
            continue;
        };
        let records = found.records()?;
        let same = records.iter().filter(|record| record.property(UNIQUE_KEY) == Some(letter.id()));
        copies.extend(same.map(|record| (node, Received::new(record))));
    }
    // A producer may have used the id twice. A client that sends a retry may compress it anew.
    let rank = |(_, copy): &(&Node, Received)| {
        let is_named = letter.property(ORIGIN_MESSAGE_ID) == Some(&copy.offset_id);
        (!is_named, copy.body != letter.body, copy.age_rank())
    };
    Ok(copies.into_iter().min_by_key(rank).map(|(node, copy)| (node.clone(), copy.queue)))
}
