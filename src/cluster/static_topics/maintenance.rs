//! The leader's background task. It takes moved queues over, reports the groups' progress to the
//! earlier owners, and drops the links that retention has emptied.

use super::StaticTopics;
use super::locks::is_recent;
use super::owners::link_request;
use crate::broker::BrokerResult;
use crate::broker::static_topics::LogicQueue;
use crate::client::Request;
use crate::model::{QueueOffset, TopicId};
use crate::runtime::{self, sleep, warn_rarely};
use crate::wire::codes::{request, response};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const PAUSE: Duration = Duration::from_secs(1);
const PASSES_BETWEEN_DROPS: u64 = 60;

/// The offsets that earlier owners have been given, by topic, logic queue, generation and group.
type ReportedOffsets = BTreeMap<(TopicId, u32, u32, Arc<str>), QueueOffset>;

/// One pass over the queues that have moved here.
#[derive(Default)]
struct Pass {
    /// This is rebuilt in each pass, so it holds nothing that has been deleted.
    reported: ReportedOffsets,
    /// The brokers that have failed to answer. They are not asked again in this pass.
    unreachable: BTreeSet<String>,
}

impl StaticTopics {
    /// Starts the background task. Only one executor of the broker may call this.
    pub fn start_maintenance(self) {
        runtime::spawn(async move {
            let mut reported = ReportedOffsets::new();
            for number in 0.. {
                sleep(PAUSE).await;
                reported = match self.broker.is_leading() {
                    true => self.run_pass(&reported, number % PASSES_BETWEEN_DROPS == 0).await,
                    // Meanwhile another member of the replica set reports.
                    false => ReportedOffsets::new(),
                };
            }
        });
    }

    async fn run_pass(&self, reported: &ReportedOffsets, drops_links: bool) -> ReportedOffsets {
        self.broker.catch_up();
        let topics: Vec<_> = self.broker.catalog().static_topics().cloned().collect();
        let mut pass = Pass::default();
        for topic in topics.into_iter().take_while(|_| self.broker.is_leading()) {
            self.take_over_topic(&topic).await;
            let has_moved = |queue: &LogicQueue| !queue.chain().earlier().is_empty();
            for queue in
                LogicQueue::all_of(&topic).filter(has_moved).filter(LogicQueue::has_taken_over)
            {
                let mut outcome = self.report_progress(&queue, reported, &mut pass).await;
                if drops_links {
                    outcome = outcome.and(self.drop_empty_links(&queue, &mut pass).await);
                }
                if let Err(error) = outcome {
                    warn_rarely!(topic = &*topic.name, "cannot maintain a moved queue: {error}");
                }
                self.broker.next_turn().await;
            }
            self.broker.next_turn().await;
        }
        pass.reported
    }

    /// Keeps an earlier owner's lag and retention right. If Apache RocketMQ leads the queue next, it
    /// looks for the offsets there too, so no offset is put in a link that the group has never reached.
    async fn report_progress(
        &self,
        queue: &LogicQueue,
        reported: &ReportedOffsets,
        pass: &mut Pass,
    ) -> BrokerResult<()> {
        for (group, offset) in self.broker.logic_offsets(queue.key(), queue.link().start()).await? {
            for link in queue.chain().earlier() {
                let reached = link.physical(offset).min(QueueOffset(link.length.unwrap_or(0)));
                let key = (queue.topic.id, queue.id, link.generation, group.clone());
                if reported.get(&key) != Some(&reached) {
                    if pass.unreachable.contains(&link.broker) {
                        continue;
                    }
                    let ask = async |request: Request| {
                        let answer = self.call(link, request.field("consumerGroup", &group)).await;
                        answer.map(|answer| answer.code())
                    };
                    let mut code = Ok(response::SUCCESS);
                    if offset < link.start() {
                        // The group may have been there before a reset.
                        let query = link_request(request::READ_OFFSET, &queue.topic, link);
                        code = ask(query.field("setZeroIfNotFound", false)).await;
                    }
                    if matches!(code, Ok(response::SUCCESS)) {
                        let commit = link_request(request::COMMIT_OFFSET, &queue.topic, link);
                        code = ask(commit.field("commitOffset", reached)).await;
                    }
                    if !matches!(
                        code,
                        Ok(response::SUCCESS | response::NO_GROUP | response::NOT_FOUND)
                    ) {
                        pass.unreachable.insert(link.broker.clone());
                        continue;
                    }
                }
                pass.reported.insert(key, reached);
            }
        }
        Ok(())
    }

    async fn drop_empty_links(&self, queue: &LogicQueue, pass: &mut Pass) -> BrokerResult<()> {
        let mut empty = Vec::new();
        for pair in queue.chain().0.windows(2) {
            let link = &pair[0];
            if !pass.unreachable.contains(&link.broker)
                && !is_recent(&pair[1], self.broker.now().wall)
            {
                match self.oldest_in(&queue.topic, link).await {
                    Ok(Some(_)) => {}
                    Ok(None) => empty.push(link.generation),
                    Err(_) => drop(pass.unreachable.insert(link.broker.clone())),
                }
            }
        }
        if empty.is_empty() { Ok(()) } else { self.broker.drop_links(queue, empty).await }
    }
}
