//! Which queue of a topic a dead letter is replayed to.

use super::origin::{self, Origin};
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::order_key::{KeyedQueues, remoting_index};
use crate::cli::reading::{Queue, Received, Selection};
use crate::cli::send;
use crate::cli::static_topic::{leaders, no_leader};
use crate::cli::topic::settings_on;
use crate::wire::properties::SHARDING_KEY;

pub(super) struct Destination {
    topic: String,
    brokers: Vec<Node>,
    queues: Queues,
}

enum Queues {
    Plain {
        writable: Vec<Queue>,
        keyed: KeyedQueues,
    },
    /// By id; `None` for a queue that has no leader now.
    Static(Vec<Option<Queue>>),
}

impl Destination {
    pub fn find(cluster: &mut Cluster, topic: &str) -> Outcome<Self> {
        let (route, logic) = (cluster.route(topic)?, leaders(cluster, topic)?);
        let brokers = route.iter().map(|(node, _)| node.clone()).collect();
        let queues = if logic.is_empty() {
            let writable = Selection::default().choose(topic, send::writable(route))?;
            Queues::Plain { keyed: KeyedQueues::of(cluster, topic, writable.clone())?, writable }
        } else {
            Queues::Static(logic)
        };
        Ok(Self { topic: topic.into(), brokers, queues })
    }

    /// The queue in which the message was first stored, if that is known and still takes sends.
    /// `holder` is the broker that has the dead letter.
    pub fn first_queue(
        &self,
        cluster: &mut Cluster,
        letter: &Received,
        holder: &Node,
    ) -> Outcome<Option<Queue>> {
        let origin = match origin::from_properties(letter, holder) {
            None => origin::look_up(cluster, &self.topic, &self.brokers, letter)?,
            from_properties => from_properties,
        };
        let Some(origin) = origin else { return Ok(None) };
        match &self.queues {
            Queues::Plain { writable, .. } => {
                let is_first =
                    |queue: &&Queue| queue.node.name == origin.0.name && queue.id == origin.1;
                Ok(writable.iter().find(is_first).cloned())
            }
            Queues::Static(leaders) => {
                self.logic_id(cluster, origin)?.map(|id| self.leader(leaders, id)).transpose()
            }
        }
    }

    /// The queue that a producer would pick for the message.
    pub fn queue_by_key(&self, letter: &Received) -> Outcome<Queue> {
        let key = letter.property(SHARDING_KEY).unwrap_or(letter.id());
        match &self.queues {
            Queues::Plain { keyed, .. } => Ok(keyed.pick(key).clone()),
            Queues::Static(leaders) => self.leader(leaders, remoting_index(key, leaders.len())),
        }
    }

    fn leader(&self, leaders: &[Option<Queue>], id: usize) -> Outcome<Queue> {
        leaders.get(id).cloned().flatten().ok_or_else(|| no_leader(&self.topic, id))
    }

    /// The logic queue that a physical queue is part of.
    fn logic_id(&self, cluster: &mut Cluster, (node, queue): Origin) -> Outcome<Option<usize>> {
        let settings = settings_on(cluster, &node, &self.topic)?;
        let Some(detail) = settings.and_then(|it| it.mapping_detail) else { return Ok(None) };
        let mut chains = detail.into_mapping().map_err(Failure::new)?.chains.into_iter();
        let found = chains.find(|(_, chain)| {
            chain.0.iter().any(|link| link.broker == node.name && link.queue.0 == queue)
        });
        Ok(found.map(|(id, _)| id as usize))
    }
}
