//! Decides which messages are finished, so that retention may delete them.
//!
//! The store's cleaner proposes trims. A group *holds* the messages of a topic that it has not
//! passed, and this feature keeps the trims from taking those, or counts the loss where a limit
//! takes them all the same.

mod holds;
mod service;
mod state;

pub(in crate::broker) use service::{Retention, answer_query, check_room_for_send};
pub(in crate::broker) use state::RetentionState;

use crate::broker::catalog::Topic;
use crate::broker::state::encode_payload;
use crate::broker::{Broker, BrokerError, BrokerResult, Context, NewEntry, Reply};
use crate::model::{QueueId, QueueOffset, TopicId, limits, names};
use crate::store::{CleanerInput, EntryKind, Envelope, Origin, OverdueTopics, QueueKey};
use state::{DEAD_LETTERS_MARKED, HOLD_RELEASED, MARKS_PER_ENTRY};
use std::sync::Arc;

/// Unfinished messages that a limit has deleted since the start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub topic: TopicId,
    /// Empty for messages that only their topic's own retention asked for.
    pub group: Arc<str>,
    pub messages: u64,
}

fn log_and_reply(
    cx: &mut Context<'_>,
    kind: EntryKind,
    topic: TopicId,
    payload: &[u8],
    reply: Reply<()>,
) {
    let entry = NewEntry::Payload(Envelope::new(kind, topic), payload);
    cx.append(Origin::Broker, &[entry], |_, cx, stored| {
        cx.tell_cleaner(CleanerInput::HoldsChanged);
        reply.send(cx, stored.map(drop).map_err(Into::into))
    });
}

impl Broker {
    /// The topics that keep messages beyond their retention, as the cleaner last found them.
    pub fn overdue_topics(&self) -> OverdueTopics {
        self.with_context(|cx| cx.store.overdue().clone())
    }

    /// Has the cleaner look at once for what may be deleted, and does not wait for it.
    pub fn clean_now(&self) {
        self.with_context(|cx| cx.tell_cleaner(CleanerInput::HoldsChanged));
    }

    pub async fn retention_losses(&self) -> BrokerResult<Vec<Loss>> {
        Ok(self.query_all(|services, _| services.retention.losses()).await?.concat())
    }

    /// Lets the topic's messages age out as if the group did not read it, until the group next
    /// consumes from it. Its offsets stay.
    pub async fn release_hold(&self, topic: TopicId, group: Arc<str>) -> BrokerResult<()> {
        self.ask(self.owner_of(topic), move |services, cx, reply| {
            let known = cx.catalog.topic_by_id(topic);
            if !known.is_some_and(|it| holds::readers(cx, &services.progress, it).contains(&group))
            {
                let name = known.map_or("", |topic| &topic.name);
                let cause = format!("group {group:?} holds nothing of topic {name:?}");
                return reply.send(cx, Err(BrokerError::NotFound(cause)));
            }
            // Progress that is logged behind the release would undo it.
            services.progress.log_progress_of(cx, topic, &group);
            log_and_reply(cx, HOLD_RELEASED, topic, &encode_payload(&&*group), reply);
        })
        .await
    }

    /// Marks single dead letters as replayed or discarded. All those before the offset of
    /// [`names::REPLAY_GROUP`] count as marked too.
    pub async fn mark_dead_letters(
        &self,
        topic: &Topic,
        letters: &[(QueueId, QueueOffset)],
    ) -> BrokerResult<()> {
        if !topic.name.starts_with(names::DEAD_LETTER_PREFIX) {
            return Err(BrokerError::BadParameter(format!(
                "{:?} is no dead-letter topic",
                topic.name
            )));
        }
        for (topic, part) in letters.chunks(MARKS_PER_ENTRY).map(|part| (topic.id, part.to_vec())) {
            self.ask(self.owner_of(topic), move |_, cx, reply| {
                let limit = limits::DEAD_LETTER_MARKS_PER_CORE;
                let is_absent = |it: &&(QueueId, QueueOffset)| {
                    !cx.store.range(QueueKey { topic, queue: it.0 }).contains(&it.1)
                };
                if let Some((queue, offset)) = part.iter().find(is_absent) {
                    let cause = format!("queue {queue} has no dead letter at offset {offset}");
                    reply.send(cx, Err(BrokerError::NotFound(cause)));
                } else if cx.state.retention.marks.len() + part.len() > limit {
                    let what = "dead letters on one core that are marked one by one";
                    reply.send(cx, Err(BrokerError::Limit { what, limit }));
                } else {
                    log_and_reply(cx, DEAD_LETTERS_MARKED, topic, &encode_payload(&part), reply);
                }
            })
            .await?;
        }
        Ok(())
    }

    /// Those that were marked one by one, in order.
    pub async fn marked_dead_letters(
        &self,
        topic: TopicId,
    ) -> BrokerResult<Vec<(QueueId, QueueOffset)>> {
        self.query(self.owner_of(topic), move |_, cx| {
            Ok(cx.state.retention.marks_in(topic).collect())
        })
        .await
    }
}
