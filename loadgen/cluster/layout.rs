//! Which queues a run uses, and where they are.

use std::net::SocketAddr;
use std::ops::Range;

use ringmq::client::Tls;

/// During a run both lists only grow, so an index keeps its meaning. A broker that leaves the
/// routes stays here, since it may hold messages that are still to be read.
#[derive(Clone, Default)]
pub struct Layout {
    pub brokers: Vec<Broker>,
    pub queues: Vec<Queue>,
}

#[derive(Clone)]
pub struct Broker {
    pub name: String,
    /// The address as the name server lists it, which may have a host name.
    pub listed_address: String,
    pub address: SocketAddr,
    /// TLS settings that expect the host name that the name server listed.
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug)]
pub struct Queue {
    /// An index into the run's topics.
    pub topic: usize,
    pub id: u32,
    /// An index into the brokers. It changes when a logic queue moves.
    pub broker: usize,
    /// Whether it is a logic queue of a static topic.
    pub is_static: bool,
    pub is_writable: bool,
    /// The offsets that consumers are to read. The range is open-ended except in a replay.
    pub offsets: Range<u64>,
}

impl Layout {
    pub fn queues_on(&self, broker: usize) -> impl Iterator<Item = &Queue> + Clone {
        self.queues.iter().filter(move |queue| queue.broker == broker)
    }

    /// How many offsets there are to read.
    pub fn length(&self) -> u64 {
        self.queues.iter().map(|queue| queue.offsets.end.saturating_sub(queue.offsets.start)).sum()
    }
}
