//! Reports the progress of consumer groups, and resets their offsets.

use super::request::Request;
use super::response::{Answer, Response, offset_table};
use super::static_topics;
use crate::broker::catalog::Topic;
use crate::model::{QueueId, QueueOffset};
use crate::store::{QueueKey, TimeBound};
use crate::wire::bodies::MessageQueue;
use crate::wire::codes::response as code;
use crate::wire::frame;
use serde_json::{Value, json};
use std::sync::Arc;

/// The topics that the request names, or else all that the group reads or has read.
async fn topics_to_report(
    request: &Request,
    group: &Arc<str>,
) -> Result<Vec<Arc<Topic>>, Response> {
    let with_offsets = request.broker.topics_with_offsets(group.clone()).await?;
    let catalog = request.broker.catalog();
    if let Some(names) = request.named_topics() {
        return Ok(names.filter_map(|name| catalog.find_topic(name)).cloned().collect());
    }
    let subscribed = catalog.subscriptions(group).into_iter().flat_map(|all| all.keys());
    let subscribed = subscribed.filter_map(|name| catalog.find_topic(name));
    let mut topics: Vec<_> = with_offsets
        .iter()
        .filter_map(|&id| catalog.topic_by_id(id))
        .chain(subscribed)
        .cloned()
        .collect();
    topics.sort_unstable_by_key(|topic| topic.id);
    topics.dedup_by_key(|topic| topic.id);
    Ok(topics)
}

/// A group's progress in some topics: RocketMQ's `ConsumeStats`.
#[derive(Default)]
struct Progress {
    rows: Vec<(MessageQueue, Value)>,
    per_second: f64,
    backlog: u64,
    in_flight: u64,
}

impl Progress {
    async fn add(
        &mut self,
        request: &Request,
        group: &Arc<str>,
        topic: &Arc<Topic>,
    ) -> Result<(), Response> {
        let (broker, queues) = (&request.broker, topic.config.read_queues);
        let states = broker.queue_states(topic.id, queues, Some(group.clone())).await?;
        let pulled = broker.pulled_offsets(topic.id, group.clone()).await?;
        let stopped = broker.stopped_queues(topic.clone(), group.clone()).await?;
        self.per_second += request.deliveries(&topic.name, group).await?.minute.per_second;
        for (queue, state) in (0..).zip(states) {
            // What retention has deleted is no backlog.
            let committed = state.committed.unwrap_or_default().max(state.range.start);
            let pulled = pulled.get(&QueueId(queue)).map_or(committed, |&to| to.max(committed));
            self.backlog += state.range.end.0.saturating_sub(committed.0);
            self.in_flight += pulled.0 - committed.0;
            let (cause, queue) = (stopped.get(&QueueId(queue)), queue.cast_signed());
            let mut row = json!({
                "brokerOffset": state.range.end,
                "consumerOffset": committed,
                "pullOffset": pulled,
                "lastTimestamp": request.time_before(topic, queue, committed).await?,
            });
            // This field is ringmq's addition.
            if let Some(cause) = cause {
                row["stoppedBecause"] = cause.to_string().into();
            }
            self.rows.push((request.message_queue(&topic.name, queue), row));
        }
        Ok(())
    }

    fn into_text(self) -> String {
        offset_table(self.rows, Some(("consumeTps", self.per_second)))
    }
}

pub(super) async fn of_group(request: Request) -> Answer {
    let (group, mut progress) = (Arc::from(request.text("consumerGroup")?), Progress::default());
    for topic in topics_to_report(&request, &group).await? {
        progress.add(&request, &group, &topic).await?;
        request.broker.next_turn().await;
    }
    Ok(Response::text_body(progress.into_text()))
}

pub(super) async fn of_all_groups(request: Request) -> Answer {
    let only_ordered = request.optional("isOrder")?.unwrap_or(false);
    let groups: Vec<_> = request.broker.catalog().groups().cloned().collect();
    let (mut list, mut bytes, mut backlog, mut in_flight) = (Vec::new(), 0, 0, 0);
    for group in groups.iter().map(|group| &group.group_name) {
        let (mut topics, mut tables) = (topics_to_report(&request, group).await?, Vec::new());
        topics.retain(|topic| topic.config.is_ordered || !only_ordered);
        for topic in topics {
            let mut progress = Progress::default();
            progress.add(&request, group, &topic).await?;
            (backlog, in_flight) = (backlog + progress.backlog, in_flight + progress.in_flight);
            tables.push(progress.into_text());
            bytes += tables[tables.len() - 1].len();
            if bytes > frame::MAX_BYTES {
                return Err(Response::new(code::ERROR, "too much for a frame; ask group by group"));
            }
        }
        list.push(format!("{{{}:[{}]}}", json!(group), tables.join(",")));
        request.broker.next_turn().await;
    }
    Ok(Response::text_body(format!(
        r#"{{"brokerAddr":{},"consumeStatsList":[{}],"totalDiff":{backlog},"totalInflightDiff":{in_flight}}}"#,
        json!(request.session.broker_address),
        list.join(","),
    )))
}

/// The offset to which one queue is reset. A negative `offset` counts as absent, and a negative
/// time means the end of the queue.
async fn reset_target(request: &Request, key: QueueKey) -> Result<QueueOffset, Response> {
    let range = request.broker.queue_range(key).await?;
    let offset = request.optional::<i64>("offset")?.and_then(|offset| offset.try_into().ok());
    match offset.map(QueueOffset) {
        Some(offset) if (range.start..=range.end).contains(&offset) => Ok(offset),
        Some(offset) => {
            let (queue, first, end) = (key.queue, range.start, range.end);
            let remark = format!("offset {offset} is outside queue {queue}: {first} to {end}");
            Err(Response::new(code::INVALID_PARAMETER, remark))
        }
        None => match request.required("timestamp")? {
            ..0 => Ok(range.end),
            time => Ok(request.broker.offset_at(key, TimeBound::AtOrAfter(time)).await?),
        },
    }
}

pub(super) async fn reset(request: Request) -> Answer {
    let (topic, group) = (request.topic()?, request.text("group")?);
    if request.names_logic_queues(&topic) {
        return static_topics::offsets::reset(&request, &topic).await;
    }
    let queues = match request.optional("queueId")?.unwrap_or(-1) {
        ..0 => (0..topic.config.read_queues).map(QueueId).collect(),
        id => vec![topic.queue(id)?.queue],
    };
    let may_skip = request.optional("isForce")?.unwrap_or(true);
    let states =
        request.broker.queue_states(topic.id, topic.config.queues(), Some(group.into())).await?;
    let mut offsets = Vec::new();
    for queue in queues {
        let target = reset_target(&request, QueueKey { topic: topic.id, queue }).await?;
        let limit = states[queue.0 as usize].committed.filter(|_| !may_skip);
        offsets.push((queue, limit.map_or(target, |committed| committed.min(target))));
        request.broker.next_turn().await;
    }
    request.broker.reset_offsets(group, topic.id, offsets.clone()).await?;
    let rows = offsets.into_iter().map(|(queue, offset)| {
        (request.message_queue(&topic.name, queue.0.cast_signed()), json!(offset))
    });
    Ok(Response::text_body(offset_table(rows, None)))
}
