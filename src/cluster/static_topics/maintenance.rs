//! The leader's background task. It takes moved queues over, reports the groups' progress to the
//! earlier owners, and drops the links that retention has emptied.

use super::StaticTopics;
use super::locks::is_recent;
use super::progress::{Pass, ReportedOffsets};
use crate::broker::BrokerResult;
use crate::broker::static_topics::LogicQueue;
use crate::runtime::{self, sleep, warn_rarely};
use std::time::Duration;

const PAUSE: Duration = Duration::from_secs(1);
const PASSES_BETWEEN_DROPS: u64 = 60;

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
