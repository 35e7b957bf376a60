//! Creates, changes and deletes a topic.

use super::{counted, say};
use crate::api::http::reply::Answer;
use crate::api::http::request::Request;
use crate::broker::BrokerError;
use crate::broker::access::Action::{Create, Delete, Update};
use crate::broker::access::Resource;
use crate::broker::audit::{Action, Change};
use crate::broker::catalog::TopicConfig;

fn change(action: Action, topic: &str) -> Change {
    Change::new(action, format_args!("Topic:{topic}"))
}

/// `others` gives the rest of the topic's settings, from those that it has.
async fn put(
    request: &Request,
    others: fn(Option<&TopicConfig>) -> Result<TopicConfig, &'static str>,
) -> Answer {
    request.refuse_preview()?;
    let (name, queues) =
        (request.query.required("topic")?, request.query.required_number("queues")?);
    let put = request.broker.put_topic(name, move |old| {
        let others = others(old).map_err(|cause| BrokerError::BadParameter(cause.into()))?;
        Ok(TopicConfig { read_queues: queues, write_queues: queues, ..others })
    });
    let detail = format!("readQueueNums={queues} writeQueueNums={queues}");
    request.audited(change(Action::PutTopic, name).with(detail), put).await?;
    request.publish(name).await;
    let done = format!("Topic {name} has {}.", counted(queues.into(), "queue"));
    say([done].into_iter().chain(request.scope()))
}

pub(in crate::api::http) async fn create(request: Request) -> Answer {
    request.check(&[Create, Update], Resource::Topic(request.query.required("topic")?))?;
    put(&request, |old| match old {
        Some(_) => Err("that topic exists already"),
        None => Ok(TopicConfig::with_queues(1)),
    })
    .await
}

/// The broker refuses to take away a queue that has unread messages, so this loses none.
pub(in crate::api::http) async fn update(request: Request) -> Answer {
    request.check(&[Create, Update], Resource::Topic(request.query.required("topic")?))?;
    request.plain_topic()?;
    put(&request, |old| old.cloned().ok_or("that topic has just been deleted")).await
}

pub(in crate::api::http) async fn delete(request: Request) -> Answer {
    request.check(&[Delete], Resource::Topic(request.query.required("topic")?))?;
    let (topic, broker) = (request.plain_topic()?, &request.broker);
    let name = &topic.name;
    if request.is_preview() {
        let stats = broker.topic_stats(vec![topic.clone()]).await?;
        let (stored, groups) = stats.first().map_or((0, 0), |it| (it.stored, it.groups.len()));
        let loss = format!(
            "Topic {name} will be deleted, with {}, its timers and open transactions, and the \
             offsets of {}. This cannot be undone.",
            counted(stored, "message"),
            counted(groups as u64, "group"),
        );
        return say([loss].into_iter().chain(request.scope()));
    }
    request.audited(change(Action::DeleteTopic, name), broker.delete_topic(name)).await?;
    request.publish(name).await;
    say([format!("Deleted topic {name}.")])
}
