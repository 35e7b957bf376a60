//! Picks the queue for an order key in the same way as the topic's producers do.

use super::broker_stats::BrokerStats;
use super::cluster::Cluster;
use super::failure::Outcome;
use super::reading::Queue;
use super::topic::{MESSAGE_TYPE, settings_on};
use crate::model::{MessageType, grpc_index, queue_of_group, tag_hash};

/// A gRPC route lists no more of one broker's queues.
const GRPC_LISTED_QUEUES: usize = 1024;

/// How a topic's producers hash a key.
#[derive(Clone, Copy)]
enum Hashing {
    /// Java's `SelectMessageQueueByHash`.
    Remoting,
    /// A gRPC client picks the broker, and ringmq there picks the queue.
    Grpc,
    /// RocketMQ's proxy picks among the queues of all its brokers.
    Proxy,
}

/// The queues over which a topic's order keys are spread. There is at least one.
pub struct KeyedQueues {
    queues: Vec<Queue>,
    hashing: Hashing,
}

/// The index that Java's `SelectMessageQueueByHash` picks for a string.
pub fn remoting_index(key: &str, count: usize) -> usize {
    tag_hash(key).unsigned_abs() as usize % count
}

fn by_broker(queues: &[Queue]) -> impl Iterator<Item = &[Queue]> {
    queues.chunk_by(|one, next| one.node == next.node)
}

/// The first broker that answers decides, so that a key's messages need only their own broker.
fn is_fifo(cluster: &mut Cluster, topic: &str, queues: &[Queue]) -> Outcome<bool> {
    let mut unreachable = None;
    for queues in by_broker(queues) {
        match settings_on(cluster, &queues[0].node, topic) {
            Ok(Some(settings)) => {
                let kind = settings.attributes.get(MESSAGE_TYPE);
                return Ok(kind.is_some_and(|kind| kind == MessageType::Fifo.name()));
            }
            Ok(None) => {}
            Err(failure) if failure.is_unreachable() => unreachable = Some(failure),
            Err(failure) => return Err(failure),
        }
    }
    unreachable.map_or(Ok(false), Err)
}

impl KeyedQueues {
    /// `queues` are those that take sends, by broker name and then by id.
    pub fn of(cluster: &mut Cluster, topic: &str, queues: Vec<Queue>) -> Outcome<Self> {
        if !is_fifo(cluster, topic, &queues)? {
            return Ok(Self { queues, hashing: Hashing::Remoting });
        }
        // With one broker the two ways agree, and asking would need a right that senders lack.
        if by_broker(&queues).count() == 1 {
            return Ok(Self { queues, hashing: Hashing::Grpc });
        }
        // RocketMQ's brokers have no gRPC port, so ringmq's routes leave them out. A broker that
        // does not say what it is stays in, or every key would move while it is down.
        let mut serves_grpc = |queues: &&[Queue]| {
            BrokerStats::of(cluster, &queues[0].node)
                .ok()
                .is_none_or(|broker_stats| broker_stats.is_ringmq())
        };
        let served: Vec<_> =
            by_broker(&queues).filter(&mut serves_grpc).flatten().cloned().collect();
        Ok(match served.is_empty() {
            true => Self { queues, hashing: Hashing::Proxy },
            false => Self { queues: served, hashing: Hashing::Grpc },
        })
    }

    pub fn pick(&self, key: &str) -> &Queue {
        let jump = |queues: &[Queue]| queue_of_group(key, queues.len() as u32) as usize;
        match self.hashing {
            Hashing::Remoting => &self.queues[remoting_index(key, self.queues.len())],
            Hashing::Proxy => &self.queues[jump(&self.queues)],
            Hashing::Grpc => {
                let listed =
                    |own| std::iter::repeat_n(own, GRPC_LISTED_QUEUES.min(<[_]>::len(own)));
                let route: Vec<_> = by_broker(&self.queues).flat_map(listed).collect();
                let of_broker = route[grpc_index(key, route.len())];
                &of_broker[jump(of_broker)]
            }
        }
    }
}
