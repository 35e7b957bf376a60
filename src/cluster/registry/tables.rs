//! What the registered brokers have said, in the form that routes are made from.

use crate::cluster::listing::Listed;
use crate::wire::bodies::{BrokerData, ClusterInfo, PERM_WRITE, Route};
use imbl::{OrdMap, OrdSet};
use std::sync::Arc;

/// A copy takes constant time, so the executors read one while the next is made.
#[derive(Clone, Default)]
pub struct Tables {
    pub(super) brokers: OrdMap<Arc<str>, Arc<BrokerData>>,
    /// By topic and broker. A broker that has left may still have some.
    pub(super) topics: OrdMap<(Arc<str>, Arc<str>), Listed>,
    /// The brokers whose write permission is wiped.
    pub(super) unwritable: OrdSet<Arc<str>>,
}

impl Tables {
    pub(super) fn entries_of(&self, topic: &str) -> impl Iterator<Item = (&Arc<str>, &Listed)> {
        let topic = Arc::<str>::from(topic);
        let from_first = self.topics.range((topic.clone(), Arc::default())..);
        from_first.take_while(move |(key, _)| key.0 == topic).map(|(key, listed)| (&key.1, listed))
    }

    pub fn offered_perm(&self, broker: &str, perm: u32) -> u32 {
        if self.unwritable.contains(broker) { perm & !PERM_WRITE } else { perm }
    }

    pub fn route(&self, topic: &str) -> Route {
        let mut route = Route::default();
        for (name, listed) in self.entries_of(topic) {
            let Some(broker) = self.brokers.get(name) else { continue };
            let mut queues = listed.queue_data(name);
            queues.perm = self.offered_perm(name, queues.perm);
            route.queue_datas.push(queues);
            route.broker_datas.push(BrokerData::clone(broker));
            let mapping = listed.mapping.as_deref().map(|it| (name.to_string(), it.clone()));
            route.topic_queue_mapping_by_broker.extend(mapping);
        }
        route
    }

    pub fn broker(&self, name: &str) -> Option<&BrokerData> {
        self.brokers.get(name).map(Arc::as_ref)
    }

    pub fn brokers(&self) -> ClusterInfo {
        let mut all = ClusterInfo::default();
        self.brokers.values().for_each(|broker| all.add(BrokerData::clone(broker)));
        all
    }

    /// Of one cluster, or of all. A topic comes once for each broker that has it.
    pub fn topic_names(&self, cluster: Option<&str>) -> impl Iterator<Item = &Arc<str>> {
        let is_wanted =
            move |broker: &BrokerData| cluster.is_none_or(|name| name == broker.cluster);
        let keys = self.topics.keys();
        keys.filter(move |(_, broker)| self.broker(broker).is_some_and(is_wanted)).map(|key| &key.0)
    }
}
