//! What a leader does unasked: it takes queues over, tells the earlier owners how far the groups
//! have come, and drops the links that retention has emptied.

use super::StaticTopics;
use super::locks::is_recent;
use super::owners::about;
use crate::broker::BrokerResult;
use crate::broker::static_topics::LogicQueue;
use crate::model::{QueueOffset, TopicId};
use crate::runtime::{self, sleep, warn_rarely};
use crate::wire::codes::{request, response};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const PAUSE: Duration = Duration::from_secs(1);
const ROUNDS_BETWEEN_CLEANINGS: u64 = 60;

/// By topic, logic queue, generation and group.
type Told = BTreeMap<(TopicId, u32, u32, Arc<str>), QueueOffset>;

/// One pass over the queues that have moved here.
#[derive(Default)]
struct Round {
    /// Made anew each time, so it holds nothing that has been deleted.
    told: Told,
    /// Not asked again in this round.
    silent: BTreeSet<String>,
}

impl StaticTopics {
    /// Starts the background task. Only one executor of the broker may call this.
    pub fn start_maintenance(self) {
        runtime::spawn(async move {
            let mut told = Told::new();
            for number in 0.. {
                sleep(PAUSE).await;
                told = self.tend(&told, number % ROUNDS_BETWEEN_CLEANINGS == 0).await;
            }
        });
    }

    async fn tend(&self, told: &Told, cleans: bool) -> Told {
        self.broker.catch_up();
        let topics: Vec<_> = self.broker.catalog().static_topics().cloned().collect();
        let mut round = Round::default();
        for topic in topics {
            self.take_over_topic(&topic).await;
            let has_moved = |queue: &LogicQueue| !queue.chain().earlier().is_empty();
            for queue in
                LogicQueue::all_of(&topic).filter(has_moved).filter(LogicQueue::has_taken_over)
            {
                let mut tended = self.tell_progress(&queue, told, &mut round).await;
                if cleans {
                    tended = tended.and(self.drop_empty_links(&queue, &mut round).await);
                }
                if let Err(error) = tended {
                    warn_rarely!(topic = &*topic.name, "cannot tend a moved queue: {error}");
                }
                self.broker.next_turn().await;
            }
            self.broker.next_turn().await;
        }
        round.told
    }

    /// Keeps an earlier owner's own figures of lag true. If Apache RocketMQ leads the queue next, it
    /// looks for the offsets there too, so no offset is put in a link that the group has not reached.
    async fn tell_progress(
        &self,
        queue: &LogicQueue,
        told: &Told,
        round: &mut Round,
    ) -> BrokerResult<()> {
        for (group, offset) in self.broker.logic_offsets(queue.key(), queue.link().start()).await? {
            for link in queue.chain().earlier().iter().filter(|link| link.start() <= offset) {
                let reached = link.physical(offset).min(QueueOffset(link.length.unwrap_or(0)));
                let cell = (queue.topic.id, queue.id, link.generation, group.clone());
                if told.get(&cell) != Some(&reached) {
                    if round.silent.contains(&link.broker) {
                        continue;
                    }
                    let commit = about(request::COMMIT_OFFSET, &queue.topic, link);
                    let commit =
                        commit.field("consumerGroup", &group).field("commitOffset", reached);
                    let code = self.call(link, commit).await.map(|answer| answer.code());
                    if !matches!(code, Ok(response::SUCCESS | response::NO_GROUP)) {
                        round.silent.insert(link.broker.clone());
                        continue;
                    }
                }
                round.told.insert(cell, reached);
            }
        }
        Ok(())
    }

    async fn drop_empty_links(&self, queue: &LogicQueue, round: &mut Round) -> BrokerResult<()> {
        let mut empty = Vec::new();
        for pair in queue.chain().0.windows(2) {
            let link = &pair[0];
            if !round.silent.contains(&link.broker) && !is_recent(&pair[1], self.broker.now().wall)
            {
                match self.oldest_in(&queue.topic, link).await {
                    Ok(Some(_)) => {}
                    Ok(None) => empty.push(link.generation),
                    Err(_) => drop(round.silent.insert(link.broker.clone())),
                }
            }
        }
        if empty.is_empty() { Ok(()) } else { self.broker.drop_links(queue, empty).await }
    }
}
