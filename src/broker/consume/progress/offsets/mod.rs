//! A group's offset in each queue.
//!
//! The state has the committed offsets. The service works on a copy, which runs ahead of the log by
//! what consumers have reported in the last 200 ms. The two share each row until it changes.

mod popped_links;
mod reset;
mod retries;
mod rows;
mod service;
mod stale;
mod start;
mod state;
mod static_topic;
mod table;

pub use popped_links::{GroupInQueue, LinkReport};
pub(in crate::broker) use service::Offsets;
pub use start::Start;
pub(in crate::broker) use start::first_offset;
pub(in crate::broker) use state::CommittedOffsets;

use crate::broker::admin::stats::note_commit;
use crate::broker::consume::progress::Progress;
use crate::broker::{Broker, BrokerResult, ConnectionId, Context, Services};
use crate::model::{QueueOffset, TopicId};
use crate::store::QueueKey;
use std::sync::Arc;

impl Progress {
    pub(in crate::broker) fn has_offsets(&self, topic: TopicId, group: &Arc<str>) -> bool {
        self.offsets.has_row(topic, group)
    }

    /// The topics in which a group has an offset.
    pub(in crate::broker) fn topics_of(&self, group: &str) -> impl Iterator<Item = TopicId> {
        self.offsets.topics_of(group)
    }
}

impl Broker {
    /// Stores any offset, and returns once it is in the log.
    pub async fn commit_offset(
        &self,
        group: Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        self.ask(self.owner_of(key.topic), move |services, cx, reply| {
            services.progress.store_offsets(cx, reply, |progress, cx| {
                progress.set_offset(cx, &group, key, offset)
            })
        })
        .await
    }

    /// `commit_offset` for a client, whose offset may be out of date. It may move backwards.
    pub async fn report_offset(
        &self,
        from: ConnectionId,
        group: Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        self.ask(self.owner_of(key.topic), move |services, cx, reply| {
            services.progress.store_offsets(cx, reply, |progress, cx| {
                progress.report_offset(cx, from, &group, key, offset)?;
                note_commit(cx, from, &group, key);
                Ok(())
            })
        })
        .await
    }

    /// The committed offset, and the queue's oldest one. A group that is still in an earlier link
    /// of a logic queue has none here.
    pub async fn committed_offset(
        &self,
        group: Arc<str>,
        key: QueueKey,
    ) -> BrokerResult<(Option<QueueOffset>, QueueOffset)> {
        let query = move |services: &mut Services, cx: &mut Context<'_>| {
            services.progress.note_current_offset(cx, &group, key);
            let has_arrived = services.progress.offsets.earlier.get(&group, key).is_none();
            Ok((
                services.progress.offsets.get(&group, key).filter(|_| has_arrived),
                cx.store.range(key).start,
            ))
        };
        self.query(self.owner_of(key.topic), query).await
    }

    pub async fn groups_with_offsets(&self, topic: TopicId) -> BrokerResult<Vec<Arc<str>>> {
        self.query(self.owner_of(topic), move |services, _| {
            Ok(services.progress.offsets.groups_of(topic).cloned().collect())
        })
        .await
    }
}
