//! Taking back a timed message before it is due.

use super::block::Timer;
use super::service::Timers;
use super::state::RECALL;
use crate::broker::produce::send::Sent;
use crate::broker::{Broker, BrokerError, BrokerResult, Context, NewEntry, Reply};
use crate::model::{LogPosition, TopicId, UnixMillis};
use crate::store::{Envelope, Origin};
use crate::wire::properties::{DUE_AT, UNIQUE_KEY};
use crate::wire::record::Record;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;

/// Its text is RocketMQ's, which clients decode to find the broker, with the position added.
struct RecallHandle {
    topic: String,
    broker_name: String,
    unique_key: String,
    timer: Timer,
}

impl RecallHandle {
    fn encode(&self) -> String {
        let Self { topic, broker_name, unique_key, timer: Timer { due, position } } = self;
        URL_SAFE.encode(format!("v1 {topic} {broker_name} {due} {unique_key} {position}"))
    }

    fn decode(handle: &str) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE.decode(handle).ok()?).ok()?;
        let (topic, rest) = text.strip_prefix("v1 ")?.split_once(' ')?;
        let (broker_name, rest) = rest.split_once(' ')?;
        let (due, rest) = rest.split_once(' ')?;
        let (unique_key, position) = rest.rsplit_once(' ')?;
        Some(Self {
            topic: topic.into(),
            broker_name: broker_name.into(),
            unique_key: unique_key.into(),
            timer: Timer { due: due.parse().ok()?, position: LogPosition(position.parse().ok()?) },
        })
    }
}

fn not_waiting() -> BrokerError {
    BrokerError::CannotRecall("it is due, or has been delivered or recalled")
}

impl Timers {
    fn recall(&mut self, cx: &mut Context<'_>, topic: TopicId, timer: Timer, reply: Reply<()>) {
        if timer.due <= cx.now.wall
            || !cx.state.timers.waiting.contains(topic, timer)
            || !self.releases.begin_settling(topic, timer)
        {
            return reply.send(cx, Err(not_waiting()));
        }
        let envelope = Envelope { kind: RECALL, topic, settles: Some(timer.position) };
        let entry = NewEntry::Payload(envelope, &timer.due.to_be_bytes());
        cx.append(Origin::Broker, &[entry], move |services, cx, outcome| {
            match outcome {
                Ok(_) => services.timers.releases.forget(timer),
                Err(_) => services.timers.releases.give_back(topic, timer),
            }
            reply.send(cx, outcome.map(drop).map_err(Into::into));
        });
    }
}

impl Broker {
    /// Only a timed message has one.
    pub fn recall_handle(&self, sent: &Sent) -> Option<String> {
        let (topic, due) = (sent.topic, sent.due?);
        let handle = RecallHandle {
            topic: self.catalog().topic_by_id(topic)?.name.to_string(),
            broker_name: self.settings().broker_name.clone(),
            unique_key: String::from_utf8_lossy(&sent.unique_key).into(),
            timer: Timer { due, position: sent.stamp.position },
        };
        Some(handle.encode())
    }

    /// The broker that gave the handle, unless that is this one.
    pub fn other_broker_of_handle(&self, handle: &str) -> Option<String> {
        let name = RecallHandle::decode(handle)?.broker_name;
        (name != self.settings().broker_name).then_some(name)
    }

    pub(in crate::broker) async fn cancel_timer(
        &self,
        topic: TopicId,
        due: UnixMillis,
        position: LogPosition,
    ) -> BrokerResult<()> {
        self.ask(self.owner_of(topic), move |services, cx, reply| {
            services.timers.recall(cx, topic, Timer { due, position }, reply)
        })
        .await
    }

    /// Returns the message's unique key, once it is certain never to be delivered.
    pub async fn recall(&self, topic: &str, handle: &str) -> BrokerResult<String> {
        let topic = self.catalog().topic(topic)?;
        let foreign = BrokerError::CannotRecall("this broker gave no such handle for this topic");
        let handle = RecallHandle::decode(handle).filter(|handle| {
            *handle.topic == *topic.name && handle.broker_name == self.settings().broker_name
        });
        let Some(RecallHandle { unique_key, timer, .. }) = handle else { return Err(foreign) };
        let stored = match self.record_at(timer.position).await {
            Err(BrokerError::NotFound(_)) => return Err(not_waiting()),
            other => other?,
        };
        // A position can be guessed, so the key must match. The time too is the record's.
        let due = Record::decode(&stored.record)
            .filter(|record| record.property(UNIQUE_KEY) == Some(&unique_key))
            .and_then(|record| record.property(DUE_AT)?.parse().ok());
        self.cancel_timer(topic.id, due.ok_or(foreign)?, timer.position).await?;
        Ok(unique_key)
    }
}
