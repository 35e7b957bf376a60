//! The logic queues that this broker leads, and what passes from one leader to the next.

use crate::broker::catalog::Topic;
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::mapping::{Chain, Link, Mapping};
use crate::model::{MessageType, QueueId, QueueOffset, UnixMillis};
use crate::store::QueueKey;
use crate::wire::mapping::Handover;
use std::sync::Arc;

/// How long after a move a lock from the old leader counts. Clients trust a lock for 30 s, and a
/// fenced owner renews none.
pub const LOCK_TRUST_MILLIS: UnixMillis = 35_000;

/// A logic queue, as it was when this broker was found to lead it.
#[derive(Clone, Debug)]
pub struct LogicQueue {
    pub topic: Arc<Topic>,
    pub mapping: Arc<Mapping>,
    pub id: u32,
}

/// Whether it is known where each earlier link ends.
pub(in crate::broker) fn is_measured(chain: &Chain) -> bool {
    chain.earlier().iter().all(|link| link.length.is_some())
}

impl Topic {
    /// `what` names a use that a static topic does not serve.
    pub fn check_plain(&self, what: &str) -> BrokerResult<()> {
        self.mapping.as_ref().map_or(Ok(()), |_| {
            Err(BrokerError::NotSupported(format!("{what} on the static topic {:?}", self.name)))
        })
    }

    /// The others would reach their queue later, perhaps after it has moved to another broker.
    pub fn check_logic_queues_take(&self, kind: MessageType) -> BrokerResult<()> {
        match kind {
            MessageType::Transaction => self.check_plain("a transaction"),
            MessageType::Delay => self.check_plain("a timed message"),
            _ => Ok(()),
        }
    }

    /// The physical queues that take no messages.
    pub(in crate::broker) fn fenced_queues(&self) -> Vec<bool> {
        let Some(mapping) = &self.mapping else { return Vec::new() };
        let mut is_fenced = vec![true; self.config.queues() as usize];
        mapping.led().for_each(|(_, chain)| is_fenced[chain.last().queue.0 as usize] = false);
        is_fenced
    }
}

impl LogicQueue {
    /// Checks an id that a client gave.
    pub fn of(topic: &Arc<Topic>, id: i64) -> BrokerResult<Self> {
        let name = &topic.name;
        let mapping =
            topic.mapping.clone().ok_or_else(|| BrokerError::NoTopic(name.to_string()))?;
        let id = topic.queue_below(id, mapping.queues)?.queue.0;
        let cause = match mapping.chains.get(&id).map(Chain::last) {
            None => "another broker leads it".into(),
            Some(last) if last.broker != mapping.broker => {
                format!("it has moved to {}", last.broker)
            }
            Some(last) if last.first.is_none() => "its move here is not finished".into(),
            Some(_) => return Ok(Self { topic: topic.clone(), mapping, id }),
        };
        Err(BrokerError::NotLeader(format!(
            "{} does not lead logic queue {id} of topic {name:?}: {cause}",
            mapping.broker
        )))
    }

    pub fn all_of(topic: &Arc<Topic>) -> impl Iterator<Item = Self> {
        let queue = |mapping: &Arc<Mapping>, id| Self {
            topic: topic.clone(),
            mapping: mapping.clone(),
            id,
        };
        topic
            .mapping
            .iter()
            .flat_map(move |mapping| mapping.led().map(move |led| queue(mapping, led.0)))
    }

    pub fn chain(&self) -> &Chain {
        &self.mapping.chains[&self.id]
    }

    /// This broker's link, the last.
    pub fn link(&self) -> &Link {
        self.chain().last()
    }

    pub fn key(&self) -> QueueKey {
        QueueKey { topic: self.topic.id, queue: self.link().queue }
    }

    /// Until then, a group without an offset here may have one on an earlier owner.
    pub fn has_taken_over(&self) -> bool {
        !self.mapping.awaiting_offsets.contains(&self.link().queue)
    }
}

impl Broker {
    /// The queue as it is now, if the broker still leads it.
    pub fn refresh(&self, queue: &LogicQueue) -> BrokerResult<LogicQueue> {
        LogicQueue::of(&self.catalog().topic(&queue.topic.name)?, queue.id.into())
    }

    /// What the next leader needs of a physical queue that is fenced.
    pub async fn hand_over(&self, topic: &Topic, queue: QueueId) -> BrokerResult<Handover> {
        let found = topic.mapping.as_deref().and_then(|mapping| {
            let is_it = |link: &Link| link.broker == mapping.broker && link.queue == queue;
            let links = mapping.chains.values().find_map(|chain| {
                chain.earlier().iter().position(is_it).map(|index| &chain.0[..=index])
            })?;
            Some((links, !mapping.awaiting_offsets.contains(&queue)))
        });
        let (links, is_complete) = found.ok_or_else(|| {
            BrokerError::NotFound(format!("queue {queue} of topic {:?} is not fenced", topic.name))
        })?;
        let (link, key) = (&links[links.len() - 1], QueueKey { topic: topic.id, queue });
        let offsets = self.logic_offsets(key, link.start()).await?.into_iter();
        let known = links.iter().filter_map(|link| Some((link.generation, link.length?)));
        let QueueOffset(length) = self.queue_range(key).await?.end;
        let of_consumers = self.query(self.owner_of(topic.id), move |services, _| {
            Ok((services.progress.pending_resets_in(key), services.locks.has_any_in(key.topic)))
        });
        let (unheard_resets, has_locks) = of_consumers.await?;
        Ok(Handover {
            lengths: known.chain([(link.generation, length)]).collect(),
            offsets: offsets.map(|(group, offset)| (group.to_string(), offset)).collect(),
            is_complete,
            unheard_resets,
            has_locks,
        })
    }

    /// Stores what the earlier owners have handed over, for queues of one topic. From then on they
    /// are needed only for their messages.
    pub async fn take_over(&self, queues: Vec<(LogicQueue, Handover)>) -> BrokerResult<()> {
        let Some(topic) = queues.first().map(|first| first.0.topic.clone()) else { return Ok(()) };
        let measured = |(queue, handover): &(LogicQueue, Handover)| {
            (queue.id, queue.link().queue, handover.lengths.clone())
        };
        let lengths: Vec<_> = queues.iter().map(measured).collect();
        self.adopt_offsets(topic.id, queues).await?;
        self.amend_mapping(&topic, |mapping| {
            for (id, physical, lengths) in lengths {
                let Some(chain) = mapping.chains.get_mut(&id) else { continue };
                for link in &mut chain.0 {
                    link.length = lengths.get(&link.generation).copied().or(link.length);
                }
                // A forced mapping may have brought other links meanwhile.
                if is_measured(chain) {
                    mapping.awaiting_offsets.remove(&physical);
                }
            }
        })
        .await
    }

    /// Takes earlier links that hold no message any more out of a queue's chain.
    pub async fn drop_links(&self, queue: &LogicQueue, generations: Vec<u32>) -> BrokerResult<()> {
        let (id, examined) = (queue.id, queue.chain().clone());
        self.amend_mapping(&queue.topic, move |mapping| {
            // A forced mapping may have given these generations to other links meanwhile.
            if let Some(chain) = mapping.chains.get_mut(&id).filter(|chain| **chain == examined) {
                chain.0.retain(|link| {
                    link == examined.last() || !generations.contains(&link.generation)
                });
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::shard::testing::TestShard;

    #[test]
    fn a_plain_topic_has_no_logic_queue_and_no_fence() {
        let topic = TestShard::new(&[]).topic();
        assert!(matches!(LogicQueue::of(&topic, 0), Err(BrokerError::NoTopic(_))));
        assert!(topic.fenced_queues().is_empty() && topic.check_plain("a pop").is_ok());
    }
}
