//! Locking and unlocking queues, for orderly consumers.

use super::request::{GroupsAndTopics, Request};
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::broker::membership::ClientKey;
use crate::cluster::static_topics::{LockAction, lock_key};
use crate::model::names;
use crate::store::QueueKey;
use crate::wire::bodies::MessageQueue;
use serde::Deserialize;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LockRequest {
    consumer_group: String,
    client_id: String,
    #[serde(default)]
    mq_set: Vec<MessageQueue>,
}

impl LockRequest {
    /// The text by which the lock's holder is known.
    fn holder(&self, request: &Request) -> Result<String, Response> {
        // A logic queue's new leader asks on behalf of its client.
        let is_super = || {
            request.user().and_then(|it| request.broker.find_user(it)).is_some_and(|it| it.is_super)
        };
        let is_forwarded = request.is_from_leader() && is_super();
        let key = match is_forwarded {
            true => ClientKey::from_text(&self.client_id),
            false => request.client_key(&self.client_id),
        };
        key.check()?;
        Ok(key.to_text())
    }

    /// A queue that does not exist is left out, so that it does not cost the client the others.
    fn queues(&self, request: &Request, action: LockAction) -> BTreeMap<QueueKey, &MessageQueue> {
        let catalog = request.broker.catalog();
        let key = |named: &MessageQueue| {
            let (topic, id) = (catalog.find_topic(&named.topic)?, named.queue_id.into());
            if topic.mapping.is_some() {
                lock_key(topic, id, action == LockAction::Lock && !request.is_from_leader())
            } else {
                topic.queue(id).ok()
            }
        };
        self.mq_set.iter().filter_map(|named| Some((key(named)?, named))).collect()
    }

    /// Returns the logic queues that an earlier owner has not granted. A request that a leader has
    /// passed on goes no further.
    async fn repeat_on_recent_owners(
        &self,
        request: &Request,
        action: LockAction,
        holder: &str,
        queues: &BTreeMap<QueueKey, &MessageQueue>,
    ) -> BTreeSet<QueueKey> {
        if request.is_from_leader() {
            return BTreeSet::new();
        }
        let names = [&*self.consumer_group, holder];
        request.static_topics().repeat_on_recent_owners(action, names, queues).await
    }
}

/// Includes the group's retry topic, so that a request that names no queue still needs a right.
pub(super) fn groups_and_topics(request: &Request) -> GroupsAndTopics {
    let LockRequest { consumer_group: group, mq_set, .. } = request.json()?;
    names::check_group(&group).map_err(BrokerError::from)?;
    let topics = mq_set.into_iter().map(|queue| queue.topic).chain([names::retry_topic(&group)]);
    Ok(topics.map(|topic| (group.clone(), topic)).collect())
}

pub(super) async fn lock(request: Request) -> Answer {
    let body: LockRequest = request.json()?;
    let (queues, holder) = (body.queues(&request, LockAction::Lock), body.holder(&request)?);
    let denied = body.repeat_on_recent_owners(&request, LockAction::Lock, &holder, &queues).await;
    let keys = queues.keys().copied().filter(|key| !denied.contains(key)).collect();
    let held = request.broker.lock_queues(&body.consumer_group, &holder, keys).await?;
    let held: Vec<_> = held.iter().map(|key| queues[key]).collect();
    Ok(Response::json(&json!({ "lockOKMQSet": held })))
}

pub(super) async fn unlock(request: Request) -> Answer {
    let body: LockRequest = request.json()?;
    let (queues, holder) = (body.queues(&request, LockAction::Unlock), body.holder(&request)?);
    body.repeat_on_recent_owners(&request, LockAction::Unlock, &holder, &queues).await;
    let keys = queues.into_keys().collect();
    request.broker.unlock_queues(&body.consumer_group, &holder, keys).await?;
    Ok(Response::success())
}
