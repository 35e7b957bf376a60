//! This broker's entries in routes. They are the same whether it serves routes or registers them.

use crate::broker::BrokerSettings;
use crate::broker::catalog::{Catalog, Topic, TopicConfig};
use crate::model::limits::AUTO_CREATE_QUEUES;
use crate::model::names::{AUTO_CREATE_TEMPLATE, REPLY_TOPIC_SUFFIX, TRACE_TOPIC};
use crate::wire::bodies::{PERM_INHERIT, QueueData, QueueMapping};

/// This broker's part of one topic's route. The default has no queues, and means that it has no
/// part.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listed {
    pub read_queues: u32,
    pub write_queues: u32,
    pub perm: u32,
    pub sys_flag: i32,
    pub mapping: Option<Box<QueueMapping>>,
}

/// Which logical queues of a static topic this broker leads.
pub fn mapping_of(topic: &Topic, broker_name: &str) -> Option<QueueMapping> {
    let mapping = topic.mapping.as_ref()?;
    let led =
        mapping.led().map(|(id, chain)| (id.cast_signed(), chain.last().queue.0.cast_signed()));
    Some(QueueMapping {
        topic: topic.name.to_string(),
        scope: mapping.scope.clone(),
        total_queues: mapping.queues,
        bname: broker_name.into(),
        epoch: mapping.epoch,
        dirty: false,
        curr_id_map: led.collect(),
    })
}

/// The names that have a route before any topic exists.
pub fn built_in_routes(settings: &BrokerSettings) -> impl Iterator<Item = String> {
    let template = settings.auto_create.then(|| AUTO_CREATE_TEMPLATE.to_owned());
    let reply = format!("{}{REPLY_TOPIC_SUFFIX}", settings.cluster);
    let always =
        [settings.cluster.clone(), settings.broker_name.clone(), reply, TRACE_TOPIC.into()];
    always.into_iter().chain(template)
}

impl Listed {
    fn with(config: &TopicConfig) -> Self {
        let &TopicConfig { read_queues, write_queues, perm, sys_flag, .. } = config;
        Self { read_queues, write_queues, perm, sys_flag, mapping: None }
    }

    pub fn of_queues(queues: &QueueData) -> Self {
        let (read_queues, write_queues) = (queues.read_queue_nums, queues.write_queue_nums);
        let (perm, sys_flag) = (queues.perm, queues.topic_sys_flag);
        Self { read_queues, write_queues, perm, sys_flag, mapping: None }
    }

    /// `stored` is the topic of that name, if there is one. A drain is not accounted for.
    pub(super) fn of(
        name: &str,
        stored: Option<&Topic>,
        settings: &BrokerSettings,
    ) -> Option<Self> {
        if let Some(topic) = stored {
            let mapping = mapping_of(topic, &settings.broker_name).map(Box::new);
            return Some(Self { mapping, ..Self::with(&topic.config) });
        }
        if settings.provides_topic(name) {
            return Some(Self::with(&TopicConfig::with_queues(1)));
        }
        built_in_routes(settings).any(|built_in| built_in == name).then(|| {
            let listed = Self::with(&TopicConfig::with_queues(AUTO_CREATE_QUEUES));
            Self { perm: listed.perm | PERM_INHERIT, ..listed }
        })
    }

    pub fn find(name: &str, catalog: &Catalog, settings: &BrokerSettings) -> Option<Self> {
        let listed = Self::of(name, catalog.find_topic(name).map(|topic| &**topic), settings)?;
        Some(Self { perm: catalog.offered_perm(listed.perm), ..listed })
    }

    pub fn has_queues(&self) -> bool {
        self.read_queues > 0 || self.write_queues > 0
    }

    pub fn queue_data(&self, broker_name: &str) -> QueueData {
        QueueData {
            broker_name: broker_name.into(),
            read_queue_nums: self.read_queues,
            write_queue_nums: self.write_queues,
            perm: self.perm,
            topic_sys_flag: self.sys_flag,
        }
    }
}
