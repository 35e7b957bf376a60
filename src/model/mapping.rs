//! Static topics: a fixed count of logic queues, each a chain of physical queues.
//!
//! A logic queue gains a link each time it moves to another broker. The broker of the last link is
//! its leader. Only the leader takes sends and keeps the groups' offsets, and it reads the earlier
//! links from their brokers.

use super::{LogicOffset, QueueId, QueueOffset, UnixMillis};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The scope that RocketMQ's tools give every static topic.
pub const GLOBAL_SCOPE: &str = "__global__";

/// The part of a logic queue that lies in one physical queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// How many moves came before it.
    pub generation: u32,
    pub broker: String,
    pub queue: QueueId,
    /// The logic offset of its first message. It is `None` until the link before it has been fenced
    /// (closed to sends) and that link's end has been read.
    pub first: Option<LogicOffset>,
    /// How many messages it has taken in all. The next leader learns that after the fence.
    pub length: Option<u64>,
    /// A time by which its broker had begun to lead, and so the link before it was fenced.
    pub opened_at: Option<UnixMillis>,
}

impl Link {
    /// The logic offset at which the link starts. Only a chain's last link may not know it yet.
    pub fn start(&self) -> LogicOffset {
        self.first.unwrap_or_default()
    }

    pub fn logic(&self, offset: QueueOffset) -> LogicOffset {
        LogicOffset(self.start().0.saturating_add(offset.0))
    }

    /// Turns a logic offset into one of the physical queue. An offset before the link gives zero.
    pub fn physical(&self, offset: LogicOffset) -> QueueOffset {
        QueueOffset(offset.0.saturating_sub(self.start().0))
    }
}

/// The links of one logic queue, oldest first. There is always at least one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain(pub Vec<Link>);

impl Chain {
    pub fn last(&self) -> &Link {
        &self.0[self.0.len() - 1]
    }

    pub fn last_mut(&mut self) -> &mut Link {
        self.0.last_mut().expect("a chain is never empty")
    }

    pub fn earlier(&self) -> &[Link] {
        &self.0[..self.0.len() - 1]
    }

    pub fn is_led_by(&self, broker: &str) -> bool {
        self.last().broker == broker && self.last().first.is_some()
    }

    /// The index of the link that holds the next message from `offset` on. Offsets between one
    /// link's end and the next one's start belong to no message.
    pub fn link_from(&self, offset: LogicOffset) -> usize {
        let is_passed = |pair: &[Link]| {
            pair[1].start() <= offset
                || pair[0].length.is_some_and(|length| pair[0].physical(offset).0 >= length)
        };
        self.0.windows(2).take_while(|pair| is_passed(pair)).count()
    }
}

/// One broker's knowledge of a static topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub broker: String,
    pub scope: String,
    /// Rises with each change. Where two brokers claim a queue, clients believe the higher one.
    pub epoch: i64,
    /// The count of logic queues on all brokers together.
    pub queues: u32,
    /// By logic queue. Those that another broker leads may be missing, or out of date.
    pub chains: BTreeMap<u32, Chain>,
    /// The physical queues that have not been given the groups' offsets of the links before them.
    pub awaiting_offsets: BTreeSet<QueueId>,
}

impl Mapping {
    pub fn led(&self) -> impl Iterator<Item = (u32, &Chain)> {
        let all = self.chains.iter().map(|(&id, chain)| (id, chain));
        all.filter(|(_, chain)| chain.is_led_by(&self.broker))
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.chains.values().flat_map(|chain| &chain.0)
    }

    /// The placeholder that clients use as the broker's name of a logic queue.
    pub fn stand_in_name(&self) -> String {
        let scope = if self.scope == GLOBAL_SCOPE { &self.scope[2..] } else { &self.scope };
        format!("__syslo__{scope}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_in_a_gap_or_in_an_empty_link_belongs_to_the_next_link() {
        let link = |first, length| Link {
            generation: 0,
            broker: "a".into(),
            queue: QueueId(0),
            first: Some(LogicOffset(first)),
            length,
            opened_at: None,
        };
        let links = [link(0, Some(5)), link(100, Some(0)), link(200, None), link(300, None)];
        let found = [0, 4, 5, 100, 200, 299, 300]
            .map(|at| Chain(links.to_vec()).link_from(LogicOffset(at)));
        assert_eq!(found, [0, 0, 2, 2, 2, 2, 3]);
    }
}
