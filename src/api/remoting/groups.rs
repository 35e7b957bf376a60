//! Administration of consumer groups.

use super::request::Request;
use super::response::{Answer, Response};
use super::topics::data_version;
use crate::broker::catalog::{Group, Topic, change_attributes};
use crate::model::{QueueId, QueueOffset};
use crate::store::{QueueKey, TimeBound};
use crate::wire::codes::response as code;
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) fn name_in_body(request: &Request) -> Result<Arc<str>, Response> {
    Ok(request.json::<Group>()?.group_name)
}

pub(super) async fn update(request: Request) -> Answer {
    let group: Group = request.json()?;
    let name = group.group_name.clone();
    let configure = move |old: Option<&Group>| {
        let mut attributes = old.map(|old| old.attributes.clone()).unwrap_or_default();
        // A tool that writes back what it read sends the present attributes without a sign.
        let is_change = |(name, value): &(&String, &String)| attributes.get(*name) != Some(*value);
        let changes: Vec<_> = group.attributes.iter().filter(is_change).collect();
        change_attributes(
            &mut attributes,
            changes.into_iter().map(|(name, value)| (name.as_str(), value.as_str())),
        )?;
        Ok(Group { attributes, ..group })
    };
    request.broker.put_group(&name, configure).await?;
    request.broker.ensure_retry_topic(&*request.broker.group(&name).await?).await?;
    Ok(Response::success())
}

pub(super) async fn delete(request: Request) -> Answer {
    // The second name is Java 4.9's.
    let with_progress =
        request.optional("cleanOffset")?.or(request.optional("removeOffset")?).unwrap_or(false);
    request.broker.delete_group(request.text("groupName")?, with_progress).await?;
    Ok(Response::success())
}

pub(super) async fn config(request: Request) -> Answer {
    Ok(Response::json(&request.broker.group(request.text("group")?).await?))
}

pub(super) async fn all_configs(request: Request) -> Answer {
    let (first, count) = request.page("groupSeq", "maxGroupNum")?;
    let catalog = request.broker.catalog();
    let table: BTreeMap<_, _> =
        catalog.groups().skip(first).take(count).map(|group| (&group.group_name, group)).collect();
    let body = json!({ "subscriptionGroupTable": table, "dataVersion": data_version(&catalog) });
    Ok(Response::json(&body).number("totalGroupNum", catalog.groups().len()))
}

pub(super) fn named_topics(request: &Request) -> Option<impl Iterator<Item = &str>> {
    let field = |name| request.header.field(name).filter(|value| !value.is_empty());
    field("topicList").or(field("topic")).map(|names| names.split_terminator(';'))
}

/// The topics that the request names, or else all that the group reads or has read.
async fn topics_to_report(
    request: &Request,
    group: &Arc<str>,
) -> Result<Vec<Arc<Topic>>, Response> {
    let with_offsets = request.broker.topics_with_offsets(group.clone()).await?;
    let catalog = request.broker.catalog();
    if let Some(names) = named_topics(request) {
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

pub(super) async fn progress(request: Request) -> Answer {
    let group = Arc::from(request.text("consumerGroup")?);
    let mut rows = Vec::new();
    for topic in topics_to_report(&request, &group).await? {
        let states = request
            .broker
            .queue_states(topic.id, topic.config.read_queues, Some(group.clone()))
            .await?;
        for (queue, state) in (0..).zip(states) {
            let committed = state.committed.unwrap_or_default();
            let progress = json!({
                "brokerOffset": state.range.end,
                "consumerOffset": committed,
                // How far a group has pulled is not kept; it has pulled at least this far.
                "pullOffset": committed,
                "lastTimestamp": request.time_before(&topic, queue, committed).await?,
            });
            rows.push((request.message_queue(&topic.name, queue), progress));
        }
    }
    Ok(Response::offset_table(rows))
}

/// Where a reset puts one queue. A negative `offset` is not set, and a negative time is the end.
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

pub(super) async fn reset_offsets(request: Request) -> Answer {
    let (topic, group) = (request.topic()?, request.text("group")?);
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
    Ok(Response::offset_table(offsets.into_iter().map(|(queue, offset)| {
        (request.message_queue(&topic.name, queue.0.cast_signed()), json!(offset))
    })))
}
