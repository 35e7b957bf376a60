//! Takes over a logic queue that has moved here. The new leader fetches the lengths of the earlier
//! links, and the groups' offsets, from the earlier owners.

use super::StaticTopics;
use super::owners::{failure, link_request};
use crate::broker::BrokerResult;
use crate::broker::catalog::Topic;
use crate::broker::static_topics::LogicQueue;
use crate::client::Incoming;
use crate::model::mapping::{Chain, Link};
use crate::model::{LogicOffset, QueueOffset, UnixMillis, names};
use crate::runtime::{self, warn_rarely, within};
use crate::wire::codes::{request, response};
use crate::wire::mapping::Handover;
use futures_channel::oneshot;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// How long to wait after a move before asking Apache RocketMQ. It still stores the sends that it
/// had accepted when it was fenced (closed to new sends), and indexes them later.
const SETTLING_MILLIS: UnixMillis = 3000;
/// How long a change of the mapping waits for the earlier owners' offsets.
const TAKEOVER_WAIT: Duration = Duration::from_secs(1);

/// Converts an offset that Apache RocketMQ has stored. It keeps a commit as a physical offset, but
/// the offset that a pull carries as a logic one. Where the number could be either, the lower
/// meaning is taken, since duplicates are better than a loss.
fn lowest_logic_offset(chain: &Chain, link: &Link, length: u64, stored: u64) -> LogicOffset {
    let as_logic = LogicOffset(stored);
    let holds_it = |link: &Link| {
        link.start() <= as_logic && link.length.is_none_or(|it| link.physical(as_logic).0 <= it)
    };
    match stored > length || chain.earlier().iter().any(holds_it) {
        true => as_logic.min(link.logic(QueueOffset(length))),
        false => link.logic(QueueOffset(stored)),
    }
}

/// Merges the owners' answers, from the latest owner back. The first that has a group's offset has
/// the right one.
#[derive(Default)]
struct MergedHandovers {
    all: Handover,
    /// The groups whose offset is a low guess, which an earlier owner may improve on.
    guessed: BTreeSet<String>,
}

impl MergedHandovers {
    /// An offset below `certain_from` is a guess.
    fn add(&mut self, handover: Handover, certain_from: LogicOffset) {
        let Self { all, guessed } = self;
        all.lengths.extend(handover.lengths);
        if all.is_complete {
            return;
        }
        all.is_complete = handover.is_complete;
        for (group, offset) in handover.offsets {
            let known = all.offsets.get(&group).copied();
            if names::check_group(&group).is_err() || (known.is_some() && !guessed.remove(&group)) {
                continue;
            }
            let offset = offset.max(known.unwrap_or_default());
            if offset < certain_from {
                guessed.insert(group.clone());
            }
            if known.is_none() && handover.unheard_resets.contains(&group) {
                all.unheard_resets.insert(group.clone());
            }
            all.offsets.insert(group, offset);
        }
    }
}

impl StaticTopics {
    /// Starts to take over the queues that a new mapping has moved here, and waits briefly.
    /// If it fails or takes longer, the maintenance task and consumers' requests try again.
    pub async fn take_over_new_queues(self, topic: Arc<Topic>) {
        let (done, is_done) = oneshot::channel();
        runtime::spawn(async move {
            self.take_over_topic(&topic).await;
            let _ = done.send(());
        });
        within(TAKEOVER_WAIT, is_done).await;
    }

    /// Takes the queue over unless that is done, and returns its new state.
    pub(super) async fn ensure_taken_over(&self, queue: LogicQueue) -> BrokerResult<LogicQueue> {
        if queue.has_taken_over() {
            return Ok(queue);
        }
        let handover = self.gather(&queue).await?;
        self.broker.take_over(vec![(queue.clone(), handover)]).await?;
        self.broker.refresh(&queue)
    }

    /// Takes over those of the topic's queues whose earlier owners answer now.
    pub(super) async fn take_over_topic(&self, topic: &Arc<Topic>) {
        let (mut gathered, mut failing) = (Vec::new(), BTreeSet::new());
        for queue in LogicQueue::all_of(topic).filter(|queue| !queue.has_taken_over()) {
            let owner = queue.chain().earlier().last().map(|link| link.broker.clone());
            if failing.contains(&owner) {
                continue;
            }
            match self.gather(&queue).await {
                Ok(handover) => gathered.push((queue, handover)),
                Err(error) => {
                    if self.has_settled(&queue) {
                        warn_rarely!(topic = &*topic.name, "cannot take a queue over yet: {error}");
                    }
                    failing.insert(owner);
                }
            }
        }
        if let Err(error) = self.broker.take_over(gathered).await {
            warn_rarely!(topic = &*topic.name, "cannot take queues over yet: {error}");
        }
    }

    fn has_settled(&self, queue: &LogicQueue) -> bool {
        let age = |opened_at| self.broker.now().wall.saturating_sub(opened_at);
        queue.link().opened_at.is_none_or(|at| !(0..SETTLING_MILLIS).contains(&age(at)))
    }

    async fn gather(&self, queue: &LogicQueue) -> BrokerResult<Handover> {
        let mut gathered = MergedHandovers::default();
        for link in queue.chain().earlier().iter().rev() {
            let all = &gathered.all;
            let is_measured = link.length.is_some() || all.lengths.contains_key(&link.generation);
            if all.is_complete && is_measured {
                continue;
            }
            let answer =
                self.call(link, link_request(request::HAND_OVER, &queue.topic, link)).await?;
            match answer.code() {
                response::NOT_SUPPORTED if self.has_settled(queue) => {
                    gathered.add(self.gather_from_apache(queue, link).await?, link.start())
                }
                response::NOT_SUPPORTED => {
                    return Err(failure(link, "it has only just been fenced"));
                }
                _ => {
                    let handover = answer.success().and_then(|it| it.json());
                    gathered.add(handover.map_err(|cause| failure(link, cause))?, LogicOffset(0))
                }
            }
        }
        Ok(gathered.all)
    }

    /// Apache RocketMQ has no request for a handover, so this asks for the length and for each
    /// group's offset separately.
    async fn gather_from_apache(&self, queue: &LogicQueue, link: &Link) -> BrokerResult<Handover> {
        let topic = &queue.topic;
        let length = self.offset(link, link_request(request::MAX_OFFSET, topic, link)).await?.0;
        let mut handover =
            Handover { lengths: [(link.generation, length)].into(), ..Handover::default() };
        let read_groups = |answer: Incoming| answer.success()?.member::<Vec<String>>("groupList");
        for group in
            self.ask(link, link_request(request::GROUPS_OF_TOPIC, topic, link), read_groups).await?
        {
            let query =
                link_request(request::READ_OFFSET, topic, link).field("consumerGroup", &group);
            let read = |answer: Incoming| match answer.code() {
                response::NOT_FOUND => Ok(None),
                _ => answer.success()?.parse("offset").map(Some),
            };
            let offset = self.ask(link, query.field("setZeroIfNotFound", false), read).await?;
            let offset =
                offset.map(|stored| lowest_logic_offset(queue.chain(), link, length, stored));
            handover.offsets.extend(offset.map(|offset| (group, offset)));
        }
        Ok(handover)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::QueueId;

    #[test]
    fn an_offset_on_apache_rocketmq_is_never_read_too_high() {
        let link = |first, length| Link {
            generation: 0,
            broker: "apache".into(),
            queue: QueueId(0),
            first: Some(LogicOffset(first)),
            length,
            opened_at: None,
        };
        let chain = Chain(vec![link(0, Some(40)), link(10_000, None), link(50_000, None)]);
        let read = |length, stored| lowest_logic_offset(&chain, &chain.0[1], length, stored).0;
        assert_eq!([41, 500].map(|physical| read(500, physical)), [10_041, 10_500]);
        assert_eq!([10_007, 10_900].map(|logic| read(500, logic)), [10_007, 10_500]);
        assert_eq!([30, 12_000].map(|either| read(25_000, either)), [30, 12_000]);
    }

    #[test]
    fn an_earlier_owner_raises_only_a_guess() {
        let of = |offsets: [u64; 3]| Handover {
            offsets: ["a", "b", "c"]
                .map(String::from)
                .into_iter()
                .zip(offsets.map(LogicOffset))
                .collect(),
            ..Handover::default()
        };
        let mut gathered = MergedHandovers::default();
        gathered.add(of([30, 30, 10_005]), LogicOffset(10_000));
        gathered.add(of([38, 12, 38]), LogicOffset(0));
        gathered.add(of([40, 40, 40]), LogicOffset(0));
        assert_eq!(gathered.all.offsets, of([38, 30, 10_005]).offsets);
    }
}
