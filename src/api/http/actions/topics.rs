//! Creates, changes and deletes a topic, on all brokers.

use super::others::{Other, Others};
use super::topic_edit::TopicEdit;
use super::{counted, say};
use crate::api::http::reply::{Answer, Failure};
use crate::api::http::request::Request;
use crate::broker::access::Action::{Create, Delete, Update};
use crate::broker::access::Resource;
use crate::broker::audit::{Action, Change};
use crate::broker::catalog::{Attributes, TopicConfig};
use crate::broker::{Broker, BrokerError};
use crate::client::{self, TopicSettings};
use crate::wire::bodies::QueueStats;
use crate::wire::codes::request as code;
use std::ops::Range;

fn change(action: Action, topic: &str) -> Change {
    Change::new(action, format_args!("Topic:{topic}"))
}

pub(super) fn brokers_of(holders: Vec<(Other, TopicSettings)>) -> Vec<Other> {
    holders.into_iter().map(|(other, _)| other).collect()
}

/// The offsets of the messages in each of the topic's queues on another broker.
pub(super) async fn stored_on(
    others: &Others<'_>,
    other: &Other,
    topic: &str,
) -> Result<Vec<(i32, Range<u64>)>, Failure> {
    let ask = client::Request::new(code::TOPIC_STATS).field("topic", topic);
    let rows = others.call(other, ask).await?.offset_table::<QueueStats>();
    let rows = rows.map_err(|error| other.failure(error))?.into_iter();
    Ok(rows.map(|(queue, it)| (queue.queue_id, it.min_offset..it.max_offset)).collect())
}

/// The topic's messages, on this broker and on `holders`.
pub(super) async fn count_stored(
    broker: &Broker,
    others: &Others<'_>,
    holders: &[Other],
    topic: &str,
) -> Result<u64, Failure> {
    let own = Vec::from_iter(broker.catalog().find_topic(topic).cloned());
    let mut count: u64 = broker.topic_stats(own).await?.iter().map(|it| it.stored).sum();
    for other in holders {
        for (_, stored) in stored_on(others, other, topic).await? {
            count = count.saturating_add(stored.end.saturating_sub(stored.start));
        }
    }
    Ok(count)
}

pub(in crate::api::http) async fn create(request: Request) -> Answer {
    let (broker, name) = (&request.broker, request.query.required("topic")?);
    request.check(&[Create, Update], Resource::Topic(name))?;
    request.refuse_preview()?;
    let edit = TopicEdit::of(&request.query)?;
    let config =
        edit.applied_to(&TopicConfig::with_queues(request.query.required_number("queues")?));
    config.check_as_new(name)?;
    let exists = || BrokerError::BadParameter("that topic exists already".into());
    if broker.catalog().find_topic(name).is_some() {
        return Err(exists().into());
    }
    let mut others = Others::of(&request).await;
    if let Some((other, _)) = others.holders(name).await?.first() {
        return Err(Failure::bad_request(format!(
            "that topic exists already on broker {}; `ringmq topic create` adds it to the others",
            other.name
        )));
    }
    let create = async {
        for other in &others.up {
            others
                .change(other, client::Request::put_topic(name, &config, &Attributes::new()))
                .await?;
        }
        others.defer(name, Some(&config)).await?;
        let own = config.clone();
        let configure = move |old: Option<&TopicConfig>| old.map_or(Ok(own), |_| Err(exists()));
        broker.put_topic(name, configure).await?;
        request.publish(name).await;
        Ok(())
    };
    others.audited(change(Action::PutTopic, name).with(&edit), create).await?;
    let queues = counted(config.read_queues.into(), "queue");
    let done = format!("Topic {name} has {queues}{}.", others.places(&others.up));
    say([done].into_iter().chain(others.notes(true)))
}

/// It keeps the settings that are not named. A broker refuses to take away a queue that has unread
/// messages.
pub(in crate::api::http) async fn update(request: Request) -> Answer {
    request.check(&[Create, Update], Resource::Topic(request.query.required("topic")?))?;
    let (topic, edit) = (request.topic()?, TopicEdit::of(&request.query)?);
    let (name, mut others) = (&*topic.name, Others::of(&request).await);
    if edit.is_empty() {
        return Err(Failure::bad_request("no setting is changed"));
    }
    edit.check_for(&topic)?;
    let holders = others.holders(name).await?;
    let places = others.places(holders.iter().map(|it| &it.0));
    if request.is_preview() {
        let old: Vec<_> = holders.iter().map(|(other, it)| (&*other.name, it.config())).collect();
        let lines = [format!("Topic {name} will change{places}.")].into_iter();
        return say(lines.chain(edit.describe(&topic.config, &old)).chain(others.notes(false)));
    }
    let update = async {
        for (other, old) in &holders {
            let new = edit.applied_to(&old.config());
            others.change(other, client::Request::put_topic(name, &new, &old.attributes)).await?;
        }
        let (own, gone) = (edit.clone(), BrokerError::NoTopic(name.into()));
        request.broker.put_topic(name, move |old| Ok(own.applied_to(old.ok_or(gone)?))).await?;
        request.publish(name).await;
        Ok(())
    };
    others.audited(change(Action::PutTopic, name).with(&edit), update).await?;
    say([format!("Changed topic {name}{places}.")].into_iter().chain(others.notes(false)))
}

pub(in crate::api::http) async fn delete(request: Request) -> Answer {
    request.check(&[Delete], Resource::Topic(request.query.required("topic")?))?;
    let (topic, mut others) = (request.topic()?, Others::of(&request).await);
    let (name, holders) = (&*topic.name, brokers_of(others.holders(&topic.name).await?));
    let places = others.places(&holders);
    let line = if request.is_preview() {
        let stored = count_stored(&request.broker, &others, &holders, name).await?;
        format!(
            "Topic {name} will be deleted{places}, with {}, its timers and open transactions, and the \
             groups' offsets in it. This cannot be undone.",
            counted(stored, "message"),
        )
    } else {
        let delete = others.delete_topic(name, &holders);
        others.audited(change(Action::DeleteTopic, name), delete).await?;
        format!("Deleted topic {name}{places}.")
    };
    say([line].into_iter().chain(others.notes(true)))
}
