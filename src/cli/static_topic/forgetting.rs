//! Removes a broker's earlier links from static topics, for `ringmq topic forget` and at the end of
//! a drain.

use super::{Contents, Layout, names};
use crate::broker::static_topics::LOCK_TRUST_MILLIS;
use crate::cli::changes::Confirmation;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::reading::Queue;
use crate::cli::table::Format;
use crate::cli::{output, position, system, topic};
use crate::client::{Connection, Request};
use crate::model::LogicOffset;
use crate::wire::codes::{request, response};
use crate::wire::mapping::Handover;
use serde_json::json;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Forget {
    topic: String,
    /// The broker that will not come back
    #[arg(long, value_name = "NAME")]
    broker: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Forget {
    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let Self { topic, broker, confirmation } = self;
        let mut layout = Layout::of_static(cluster, topic)?;
        confirmation
            .ask(&format!("Give up the messages of topic {topic} that are on {broker}?"))?;
        let queues = layout.forget(cluster, broker)?;
        let (result, count) =
            (json!({ "topic": topic, "broker": broker, "queues": queues }), queues.len());
        format.done(&result, format_args!("Took {broker} out of {count} of the queues of {topic}"))
    }
}

/// `topic forget`, for every static topic. Nothing is given up if the broker leads a queue.
pub fn forget_everywhere(cluster: &mut Cluster, broker: &str) -> Outcome {
    let layouts = names(cluster)?.into_iter().map(|topic| Layout::of_static(cluster, &topic));
    let layouts = layouts.collect::<Outcome<Vec<_>>>()?;
    let leads = |it: &&Layout| it.chains.values().any(|chain| chain.last().broker == broker);
    if let Some(Layout { topic, .. }) = layouts.iter().find(leads) {
        return Err(Failure::new(format!(
            "{broker} leads queues of the static topic {topic:?}; start a broker under that name, \
             repeat `ringmq topic create {topic} --static`, and then remove that broker"
        )));
    }
    layouts.into_iter().try_for_each(|mut layout| layout.forget(cluster, broker).map(drop))
}

impl Layout {
    /// The queues that have a link on the broker.
    fn queues_on(&self, broker: &str) -> Vec<u32> {
        let chains =
            self.chains.iter().filter(|it| it.1.0.iter().any(|link| link.broker == broker));
        chains.map(|(&id, _)| id).collect()
    }

    /// Returns the queue on its leader, which holds its groups' offsets.
    pub fn queue(&self, id: u32) -> Outcome<Queue> {
        Ok(Queue {
            node: self.holder(&self.chain(id)?.last().broker)?.node.clone().into(),
            id,
            is_logic: true,
        })
    }

    fn readers(&self, cluster: &mut Cluster) -> Outcome<BTreeSet<String>> {
        let mut groups = BTreeSet::new();
        for node in self.nodes() {
            groups.extend(topic::readers(cluster, &node, &self.topic)?);
        }
        groups.retain(|group| !system::is_system_group(group));
        Ok(groups)
    }

    /// A new leader respects the locks on the broker only while the chain names it.
    fn wait_for_locks(&self, cluster: &mut Cluster, broker: &str) -> Outcome {
        let pairs = self.chains.values().flat_map(|chain| chain.0.windows(2));
        let moves = pairs.filter(|pair| pair[0].broker == broker);
        let latest = moves.filter_map(|pair| Some((pair[1].opened_at?, pair[0].queue))).max();
        let (Some((moved_at, queue)), Some(holder)) = (latest, self.holders.get(broker)) else {
            return Ok(());
        };
        let age = position::now().saturating_sub(moved_at).clamp(0, LOCK_TRUST_MILLIS);
        let left = Duration::from_millis((LOCK_TRUST_MILLIS - age).cast_unsigned());
        let handover = Request::new(request::HAND_OVER).field("topic", &self.topic);
        let handover = handover.field("queueId", queue).field("lo", false);
        let has_locks = |old: &mut Connection| match old.call(&handover)? {
            // Apache RocketMQ does not say.
            answer if answer.code() == response::NOT_SUPPORTED => Ok(false),
            answer => Ok(answer.success()?.json::<Handover>()?.has_locks),
        };
        let (deadline, mut is_first) = (Instant::now() + left, true);
        while Instant::now() < deadline && cluster.with(&holder.node, has_locks)? {
            if std::mem::take(&mut is_first) {
                output::note(format_args!(
                    "ringmq: waiting up to {} s for the consumers' locks on {broker} to run out",
                    left.as_secs() + 1
                ));
            }
            std::thread::sleep(PAUSE);
        }
        Ok(())
    }

    /// Returns the queues that had a link on the broker.
    fn forget(&mut self, cluster: &mut Cluster, broker: &str) -> Outcome<Vec<u32>> {
        let (ids, topic) = (self.queues_on(broker), self.topic.clone());
        if !ids.is_empty() && !self.finish_moves(cluster)?.is_empty() {
            // The new leaders have noted when they began.
            *self = Self::of_static(cluster, &topic)?;
        }
        if self.chains.values().all(|chain| chain.last().broker != broker) {
            self.wait_for_locks(cluster, broker)?;
        }
        // Apache RocketMQ as a leader leaves a group's offset on the broker of its link.
        let is_running = self.holders.contains_key(broker) && !ids.is_empty();
        let groups = if is_running { self.readers(cluster)? } else { BTreeSet::new() };
        for &id in &ids {
            let mut chain = self.chain(id)?.clone();
            if chain.last().broker == broker {
                return Err(Failure::new(format!(
                    "{broker} leads queue {id} of {topic:?}; move the queue first"
                )));
            }
            let queue = self.queue(id)?;
            if !self.is_open(id) {
                return Err(Failure::new(format!(
                    "the move of queue {id} of {topic:?} is not finished; run it again first"
                )));
            }
            for group in &groups {
                let Some(offset) = queue.committed(cluster, group, &topic)? else { continue };
                let ahead = chain.0.iter().rposition(|link| link.start().0 <= offset).unwrap_or(0);
                let kept = chain.0[ahead..].iter().find(|link| link.broker != broker);
                if let Some(kept) = kept.filter(|kept| kept.start().0 > offset) {
                    queue.commit(cluster, group, &topic, kept.start().0)?;
                }
            }
            chain.0.retain(|link| link.broker != broker);
            self.chains.insert(id, chain);
            self.update_broker(cluster, &queue.node)?;
        }
        self.publish(cluster)?;
        Ok(ids)
    }
}

/// Takes the broker's links out of every chain, so that no reader waits for it once it is off.
pub fn forget(cluster: &mut Cluster, broker: &str) -> Outcome {
    for topic in names(cluster)? {
        Layout::of_static(cluster, &topic)?.forget(cluster, broker)?;
    }
    Ok(())
}

/// How many queues have a link on the broker.
pub fn linked_to(cluster: &mut Cluster, broker: &str) -> Outcome<usize> {
    let topics = names(cluster)?;
    topics.iter().map(|it| Ok(Layout::of_static(cluster, it)?.queues_on(broker).len())).sum()
}

/// By topic and group, the messages in the broker's links that have not been consumed. There is no
/// group where none reads the topic.
pub fn left_on(cluster: &mut Cluster, node: &Node) -> Outcome<Vec<(String, Option<String>, u64)>> {
    let mut left = Vec::new();
    for topic in names(cluster)? {
        let layout = Layout::of_static(cluster, &topic)?;
        let ids = layout.queues_on(&node.name);
        if ids.is_empty() {
            continue;
        }
        layout.holder(&node.name)?;
        let (contents, groups) = (Contents::read(cluster, &layout)?, layout.readers(cluster)?);
        let nobody = groups.is_empty().then_some(None);
        for group in groups.into_iter().map(Some).chain(nobody) {
            let mut messages = 0;
            for &id in &ids {
                let committed = match &group {
                    Some(group) => layout.queue(id)?.committed(cluster, group, &topic)?,
                    None => None,
                };
                let links = layout.chain(id)?.0.iter().filter(|link| link.broker == node.name);
                let from = LogicOffset(committed.unwrap_or(0));
                messages += links.map(|link| contents.count_in(link, from)).sum::<u64>();
            }
            left.extend((messages > 0).then(|| (topic.clone(), group, messages)));
        }
    }
    Ok(left)
}
