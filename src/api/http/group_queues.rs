//! A group's progress in each queue, and why it lags there, for the console.

use crate::broker::admin::lag::{Head, QueueLag};
use crate::broker::catalog::Topic;
use crate::broker::consume::pull::StopCause;
use crate::broker::{Broker, BrokerResult};
use crate::model::{QueueId, QueueOffset};
use serde::Serialize;
use std::cmp::Reverse;
use std::sync::Arc;

/// Each that lags takes a read of a message.
const QUEUES_SHOWN: usize = 100;

#[derive(Serialize)]
pub(super) struct QueueRow {
    topic: Arc<str>,
    queue: QueueId,
    offset: QueueOffset,
    end: QueueOffset,
    lag: u64,
    /// The client id of the member that reads it.
    member: Option<Arc<str>>,
    /// Why the group does not read it although it has members.
    stopped_because: Option<String>,
    head: Option<Head>,
}

type Candidate<'a> = (&'a Arc<str>, QueueLag, Option<StopCause>);

fn keep_worst(all: &mut Vec<Candidate<'_>>) {
    all.sort_by_key(|(_, queue, stop)| Reverse((stop.is_some(), queue.lag.total())));
    all.truncate(QUEUES_SHOWN);
}

/// The queues that are stopped or furthest behind. They are in the order of their names, so that
/// they do not jump about between refreshes.
pub(super) async fn queue_rows(
    broker: &Broker,
    group: &Arc<str>,
    topics: &[Arc<Topic>],
) -> BrokerResult<Vec<QueueRow>> {
    let mut worst = Vec::new();
    for topic in topics {
        let mut stopped = broker.stopped_queues(topic.clone(), group.clone()).await?;
        for queue in broker.lag(topic, group).await?.queues {
            let stop = stopped.remove(&queue.key.queue);
            worst.push((&topic.name, queue, stop));
        }
        keep_worst(&mut worst);
        broker.next_turn().await;
    }
    worst.sort_by_key(|(topic, queue, _)| (topic.starts_with('%'), *topic, queue.key.queue));
    let (holders, mut rows) = (broker.holders(group).await?, Vec::new());
    for (topic, queue, stop) in worst {
        let head = match queue.lag.total() {
            0 => None,
            _ => Some(broker.head(&queue, &holders, stop.as_ref()).await?),
        };
        let holds_head = head.as_ref().and_then(|head| head.member.as_ref());
        rows.push(QueueRow {
            topic: topic.clone(),
            queue: queue.key.queue,
            offset: queue.offset,
            end: queue.stored.end,
            lag: queue.lag.total(),
            member: holds_head.or(holders.of(&queue)).cloned(),
            stopped_because: stop.map(|cause| cause.to_string()),
            head,
        });
    }
    Ok(rows)
}
