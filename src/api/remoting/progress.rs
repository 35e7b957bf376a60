//! Reports the progress of consumer groups, and resets their offsets.

use super::request::Request;
use super::response::{Answer, Response, offset_table};
use super::static_topics;
use crate::broker::access::Principal;
use crate::broker::admin::lag::{Holders, QueueLag, TopicLag};
use crate::broker::catalog::Topic;
use crate::model::{QueueId, QueueOffset};
use crate::store::{QueueKey, TimeBound};
use crate::wire::bodies::MessageQueue;
use crate::wire::codes::response as code;
use crate::wire::frame;
use serde_json::{Value, json};
use std::sync::Arc;

const HEADS: usize = 1024;

/// The topics that the request names, or else all that the group reads or has read.
async fn topics_to_report(
    request: &Request,
    group: &Arc<str>,
) -> Result<Vec<Arc<Topic>>, Response> {
    let Some(names) = request.named_topics() else {
        return Ok(request.broker.topics_of_group(group).await?);
    };
    let catalog = request.broker.catalog();
    Ok(names.filter_map(|name| catalog.find_topic(name)).cloned().collect())
}

/// For the field `withHeads`, which is ringmq's addition.
struct HeadsWanted {
    caller: Principal,
    holders: Holders,
    /// Each takes a read of a message.
    left: usize,
}

impl HeadsWanted {
    async fn of(request: &Request, group: &Arc<str>) -> Result<Option<Self>, Response> {
        if request.optional("withHeads")? != Some(true) {
            return Ok(None);
        }
        // The signature has been checked on the way here.
        let peer = request.session.peer.ip();
        let caller = request.broker.authenticate(request.user(), peer, |_| true)?;
        Ok(Some(Self { caller, holders: request.broker.holders(group).await?, left: HEADS }))
    }
}

/// A group's progress in some topics: RocketMQ's `ConsumeStats`.
#[derive(Default)]
struct Progress {
    rows: Vec<(MessageQueue, Value)>,
    per_second: f64,
    backlog: u64,
    in_flight: u64,
    heads: Option<HeadsWanted>,
}

impl Progress {
    async fn add(
        &mut self,
        request: &Request,
        group: &Arc<str>,
        topic: &Arc<Topic>,
    ) -> Result<(), Response> {
        let broker = &request.broker;
        let TopicLag { queues, is_broadcast, outgoing } = broker.lag(topic, group).await?;
        let stopped = broker.stopped_queues(topic.clone(), group.clone()).await?;
        let last_of = |it: &QueueLag| Some((it.key, QueueOffset(it.offset.0.checked_sub(1)?)));
        let times = broker.store_times(queues.iter().filter_map(last_of).collect()).await?;
        self.per_second += outgoing.minute.per_second;
        let mut heads = self.heads.as_mut();
        heads.take_if(|it| is_broadcast || !it.caller.may_see_lag_in(&topic.name));
        for queue in &queues {
            self.backlog += queue.stored.end.0.saturating_sub(queue.offset.0);
            self.in_flight += queue.pulled.0 - queue.offset.0;
            let cause = stopped.get(&queue.key.queue);
            let mut row = json!({
                "brokerOffset": queue.stored.end,
                "consumerOffset": queue.offset,
                "pullOffset": queue.pulled,
                "lastTimestamp": last_of(queue).and_then(|last| times.get(&last)).unwrap_or(&0),
            });
            // The other fields are ringmq's additions. `ReportedQueue` reads them.
            match is_broadcast {
                true => row["isBroadcast"] = true.into(),
                false => row["lag"] = queue.lag.total().into(),
            }
            if let Some(cause) = cause {
                row["stoppedBecause"] = cause.to_string().into();
            }
            if let Some(heads) = heads.as_mut().filter(|it| it.left > 0 && queue.lag.total() > 0) {
                heads.left -= 1;
                row["head"] = json!(broker.head(queue, &heads.holders, cause).await?);
            }
            let id = queue.key.queue.0.cast_signed();
            self.rows.push((request.message_queue(&topic.name, id), row));
        }
        Ok(())
    }

    fn into_text(self) -> String {
        offset_table(self.rows, Some(("consumeTps", self.per_second)))
    }
}

impl Request {
    /// ringmq's addition to `of_group`. The request for a group's settings would create the group.
    pub fn wants_only_settings(&self) -> Result<bool, Response> {
        Ok(self.optional("settingsOnly")? == Some(true))
    }
}

pub(super) async fn of_group(request: Request) -> Answer {
    let group = Arc::from(request.text("consumerGroup")?);
    if request.wants_only_settings()? {
        let settings = json!(request.broker.catalog().find_group(&group));
        return Ok(Response::json(&json!({ "settings": settings })));
    }
    let heads = HeadsWanted::of(&request, &group).await?;
    let mut progress = Progress { heads, ..Progress::default() };
    for topic in topics_to_report(&request, &group).await? {
        progress.add(&request, &group, &topic).await?;
        request.broker.next_turn().await;
    }
    Ok(Response::text_body(progress.into_text()))
}

pub(super) async fn of_all_groups(request: Request) -> Answer {
    let only_ordered = request.optional("isOrder")?.unwrap_or(false);
    let groups = request.broker.all_groups().await;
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
