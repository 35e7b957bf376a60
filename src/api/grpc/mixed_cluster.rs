//! Refuses consumers of a topic that also has queues on a broker without a gRPC port, such as
//! Apache RocketMQ's. They could not read those queues, and nothing else would tell them.

use super::Grpc;
use super::call::Call;
use super::status::Answer;
use crate::cluster::Cluster;
use crate::runtime::{self, warn_rarely};
use crate::wire::bodies::{PERM_READ, QueueData};
use crate::wire::grpc::{Code, Status};
use std::collections::BTreeMap;
use std::time::Duration;

/// How long what was learned of a topic is used before the cluster is asked again.
const FRESH_FOR: Duration = Duration::from_secs(5);
const TOPICS_KEPT: usize = 16_384;

/// For each topic: when the cluster was last asked, and a broker whose queues gRPC cannot read.
#[derive(Default)]
pub(super) struct UnservedBrokers(BTreeMap<String, (Duration, Option<String>)>);

impl Grpc {
    /// Asks the cluster again. If no name server answers, the earlier result stays.
    async fn refresh_unserved_broker(&self, cluster: &Cluster, topic: &str) {
        let Ok(route) = cluster.route(&self.broker, topic, "").await else { return };
        let own_name = &self.broker.settings().broker_name;
        let is_read = |it: &&QueueData| it.perm & PERM_READ != 0 && it.read_queue_nums > 0;
        let mut others = route.broker_datas.clone();
        others.retain(|broker| {
            let mut readable = route.queue_datas.iter().filter(is_read);
            broker.broker_name != *own_name
                && readable.any(|queues| queues.broker_name == broker.broker_name)
        });
        let addresses: Vec<_> = others.iter().filter_map(|broker| broker.master()).collect();
        cluster.ports(&addresses).await;
        let unserved =
            others.iter().find(|it| it.master().is_some_and(|at| cluster.lacks_grpc(at)));
        if let Some(known) = self.unserved_brokers.borrow_mut().0.get_mut(topic) {
            known.1 = unserved.map(|broker| broker.broker_name.clone());
        }
    }
}

impl Call {
    /// Only the first call for a topic waits for the cluster, so polls keep their deadlines.
    pub(super) async fn check_all_queues_are_served(&self, topic: &str) -> Answer<()> {
        let Some(cluster) = &self.grpc.cluster else { return Ok(()) };
        let (all, now) = (&self.grpc.unserved_brokers, self.broker().now().uptime);
        let asked_at = all.borrow().0.get(topic).map(|known| known.0);
        if asked_at.is_none_or(|time| time + FRESH_FOR <= now) {
            if asked_at.is_none() && all.borrow().0.len() >= TOPICS_KEPT {
                all.borrow_mut().0.pop_first();
            }
            all.borrow_mut().0.entry(topic.into()).or_default().0 = now;
            let (grpc, cluster, topic) = (self.grpc.clone(), cluster.clone(), topic.to_owned());
            let refresh = async move { grpc.refresh_unserved_broker(&cluster, &topic).await };
            match asked_at {
                Some(_) => runtime::spawn(refresh),
                None => Box::pin(refresh).await,
            }
        }
        let Some(broker) = all.borrow().0.get(topic).and_then(|known| known.1.clone()) else {
            return Ok(());
        };
        let cause = format!(
            "topic {topic:?} also has queues on broker {broker:?}, which names no gRPC port, so a \
             gRPC consumer would miss their messages; consume over Remoting or through RocketMQ's \
             proxy in cluster mode, or take the topic off that broker"
        );
        warn_rarely!(peer = %self.connection.peer, "refused a consumer: {cause}");
        Err(Status::new(Code::NotImplemented, cause))
    }
}
