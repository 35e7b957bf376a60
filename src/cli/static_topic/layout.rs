//! Where a static topic's queues are, pieced together from what each broker knows.

use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::topic::copying;
use crate::cli::topic::{Settings, settings_on};
use crate::cli::{output, position};
use crate::client::Request;
use crate::model::QueueId;
use crate::model::mapping::{Chain, GLOBAL_SCOPE, Mapping};
use crate::wire::codes::request;
use crate::wire::mapping::MappingDetail;
use std::collections::{BTreeMap, BTreeSet};

/// A broker that has the topic.
pub struct Holder {
    pub node: Node,
    pub settings: Settings,
    pub mapping: Mapping,
}

pub struct Layout {
    pub topic: String,
    /// By name.
    pub holders: BTreeMap<String, Holder>,
    pub queues: u32,
    /// The newest chain of each queue on any broker. Every broker is given all chains, so an
    /// interrupted change can be finished from any broker that received it.
    pub chains: BTreeMap<u32, Chain>,
    pub(super) scope: String,
    pub(super) epoch: i64,
}

impl Layout {
    pub(super) fn new(topic: &str) -> Self {
        let (topic, scope) = (topic.into(), GLOBAL_SCOPE.into());
        Self {
            topic,
            holders: BTreeMap::new(),
            queues: 0,
            chains: BTreeMap::new(),
            scope,
            epoch: 0,
        }
    }

    /// It has no holders unless the topic is static. Brokers that do not answer are left out.
    pub fn read(cluster: &mut Cluster, topic: &str) -> Outcome<Self> {
        let mut layout = Self::new(topic);
        for node in cluster.brokers()? {
            let settings = match settings_on(cluster, &node, topic) {
                Err(failure) if failure.is_unreachable() => {
                    failure.note();
                    None
                }
                found => found?,
            };
            if let Some(mut settings) = settings
                && let Some(detail) = settings.mapping_detail.take()
            {
                let mapping = detail.into_mapping().map_err(|it| Failure::new(it).at(&node))?;
                layout.add(Holder { node, settings, mapping });
            }
        }
        Ok(layout)
    }

    /// `None` for a plain topic, which costs only a route.
    pub fn find(cluster: &mut Cluster, topic: &str) -> Outcome<Option<Self>> {
        let layout = cluster.is_static(topic)?.then(|| Self::read(cluster, topic)).transpose()?;
        Ok(layout.filter(|layout| !layout.holders.is_empty()))
    }

    pub(super) fn of_static(cluster: &mut Cluster, topic: &str) -> Outcome<Self> {
        let layout = Self::read(cluster, topic)?;
        if layout.holders.is_empty() {
            cluster.route(topic)?;
            return Err(Failure::new(format!(
                "topic {topic:?} is not static; only the queues of a topic that was created with \
                 --static can move"
            )));
        }
        Ok(layout)
    }

    fn add(&mut self, holder: Holder) {
        let Mapping { broker, scope, epoch, queues, chains, .. } = &holder.mapping;
        (self.epoch, self.queues) = (self.epoch.max(*epoch), self.queues.max(*queues));
        self.scope.clone_from(scope);
        let age = |chain: &Chain| (chain.last().generation, chain.last().first.is_some());
        for (&id, chain) in chains {
            // Among equals, the leader's own copy is the one that it keeps up to date.
            let is_newer = |known: &Chain| {
                age(chain) > age(known)
                    || (age(chain) == age(known) && chain.last().broker == *broker)
            };
            if self.chains.get(&id).is_none_or(is_newer) {
                self.chains.insert(id, chain.clone());
            }
        }
        self.holders.insert(holder.node.name.clone(), holder);
    }

    pub(super) fn chain(&self, id: u32) -> Outcome<&Chain> {
        let (topic, count) = (&self.topic, self.queues);
        self.chains.get(&id).ok_or_else(|| match id < count {
            true => Failure::unreachable(format!("no running broker has queue {id} of {topic:?}")),
            false => {
                Failure::not_found(format!("topic {topic:?} has {count} queues, and no queue {id}"))
            }
        })
    }

    pub fn holder(&self, name: &str) -> Outcome<&Holder> {
        self.holders.get(name).ok_or_else(|| {
            Failure::unreachable(format!(
                "{name} has a part of topic {:?}, and is down",
                self.topic
            ))
        })
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.holders.values().map(|holder| holder.node.clone()).collect()
    }

    pub fn into_settings(self) -> Vec<(Node, Settings)> {
        let settings = |Holder { node, settings, mapping }| {
            let mapping_detail = Some(MappingDetail::new(&self.topic, &mapping));
            (node, Settings { mapping_detail, ..settings })
        };
        self.holders.into_values().map(settings).collect()
    }

    /// Whether the broker of the queue's last link has been told to lead it.
    pub fn is_open(&self, id: u32) -> bool {
        let is_held = |chain: &Chain| {
            let own = self.holders.get(&chain.last().broker)?.mapping.chains.get(&id)?.last();
            Some(own.generation == chain.last().generation && own.first.is_some())
        };
        self.chains.get(&id).and_then(is_held) == Some(true)
    }

    /// The lowest physical queue that the broker has never had, and that no link names.
    pub(super) fn unused_queue(&self, broker: &str) -> QueueId {
        let had = self.holders.get(broker).map_or(0, |holder| holder.settings.write_queue_nums);
        let links =
            self.chains.values().flat_map(|chain| &chain.0).filter(|it| it.broker == broker);
        QueueId(links.map(|link| link.queue.0.saturating_add(1)).fold(had, u32::max))
    }

    pub(super) fn next_epoch(&mut self) {
        self.epoch = self.epoch.saturating_add(1).max(position::now());
    }

    /// Gives a broker the chains as they are here. One that lacks the topic gets `settings`.
    pub(super) fn write(
        &mut self,
        cluster: &mut Cluster,
        node: &Node,
        settings: &Settings,
    ) -> Outcome {
        let old = self.holders.get(&node.name).map(|holder| &holder.settings);
        let count = self.unused_queue(&node.name).0;
        let settings = Settings {
            read_queue_nums: count,
            write_queue_nums: count,
            ..old.unwrap_or(settings).clone()
        };
        let mapping = Mapping {
            broker: node.name.clone(),
            scope: self.scope.clone(),
            epoch: self.epoch,
            queues: self.queues,
            chains: self.chains.clone(),
            awaiting_offsets: BTreeSet::new(),
        };
        let change = settings.request(&self.topic, old.unwrap_or(&Settings::default()));
        let change = Request { code: request::UPDATE_STATIC_TOPIC, ..change };
        cluster.call(node, &change.json(&MappingDetail::new(&self.topic, &mapping)))?;
        self.holders.insert(node.name.clone(), Holder { node: node.clone(), settings, mapping });
        Ok(())
    }

    /// Sends one step of a change to a broker. Each step has its own epoch, so brokers that differ
    /// in epoch reveal an unfinished change.
    pub(super) fn update_broker(&mut self, cluster: &mut Cluster, node: &Node) -> Outcome {
        let leads = || self.chains.values().any(|chain| chain.is_led_by(&node.name));
        if !self.holders.contains_key(&node.name) && leads() {
            output::note(format_args!(
                "ringmq: {node} is to lead queues of {:?}, and lacks the topic; if it replaces a \
                 lost broker, it uses offsets again: stop the consumers and reset their groups",
                self.topic
            ));
        }
        let sibling = self.holders.values().next().map(|holder| holder.settings.clone());
        let copy = sibling.filter(|_| !self.holders.contains_key(&node.name));
        let copy =
            copy.map(|it| copying::topic_for(cluster, node, &self.topic, &it)).transpose()?;
        self.next_epoch();
        self.write(cluster, node, &copy.unwrap_or_default())
    }

    /// The last step of a change. RocketMQ's tools refuse a topic whose brokers differ in epoch.
    pub(super) fn publish(&mut self, cluster: &mut Cluster) -> Outcome {
        if self.holders.values().any(|holder| holder.mapping.epoch != self.epoch) {
            self.next_epoch();
            for node in self.nodes() {
                self.write(cluster, &node, &Settings::default())?;
            }
        }
        Ok(())
    }
}
