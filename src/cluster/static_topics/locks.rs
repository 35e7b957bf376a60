//! Locks on logic queues. They are kept under the logic queue's id.
//!
//! A consumer may still trust a lock that an earlier owner gave it. So for a while after a move,
//! the new leader gives a lock only to a client that also gets it there.

use super::StaticTopics;
use crate::broker::catalog::Topic;
use crate::broker::static_topics::{LOCK_TRUST_MILLIS, LogicQueue};
use crate::client;
use crate::model::UnixMillis;
use crate::model::mapping::Link;
use crate::store::QueueKey;
use crate::wire::bodies::MessageQueue;
use crate::wire::codes::request as code;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// This is less than the second that clients wait for the answer.
const ANSWER_TIME: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockAction {
    Lock,
    Unlock,
}

/// The key under which a logic queue's lock is kept. `None` if there is no such queue, or if
/// `needs_leader` is set and another broker leads it.
pub fn lock_key(topic: &Arc<Topic>, id: i64, needs_leader: bool) -> Option<QueueKey> {
    let key = topic.queue_below(id, topic.mapping.as_ref()?.queues).ok();
    key.filter(|_| !needs_leader || LogicQueue::of(topic, id).is_ok())
}

/// Whether a lock from the link before this one may still be trusted.
pub(super) fn is_recent(link: &Link, now: UnixMillis) -> bool {
    link.opened_at.is_some_and(|at| now.saturating_sub(at) < LOCK_TRUST_MILLIS)
}

impl StaticTopics {
    /// The links of other brokers whose locks may still be trusted.
    fn recent_links(&self, key: QueueKey) -> Vec<Link> {
        let (catalog, now) = (self.broker.catalog(), self.broker.now().wall);
        let queue = catalog.topic_by_id(key.topic).filter(|topic| topic.mapping.is_some());
        let Some(Ok(queue)) = queue.map(|topic| LogicQueue::of(topic, key.queue.0.into())) else {
            return Vec::new();
        };
        let pairs = queue.chain().0.windows(2).filter(|pair| is_recent(&pair[1], now));
        pairs
            .map(|pair| pair[0].clone())
            .filter(|link| link.broker != queue.mapping.broker)
            .collect()
    }

    /// Locks or unlocks on the recent owners too. Returns the queues that one of them has refused.
    pub async fn repeat_on_recent_owners(
        &self,
        action: LockAction,
        [group, client_id]: [&str; 2],
        queues: &BTreeMap<QueueKey, &MessageQueue>,
    ) -> BTreeSet<QueueKey> {
        // The oldest owner is asked first, and a refusal ends the asking for that queue. Otherwise
        // two clients could each win at one owner, and wait for each other.
        let mut by_age = BTreeMap::<_, (_, Vec<_>)>::new();
        for &key in queues.keys() {
            for (age, link) in self.recent_links(key).into_iter().enumerate() {
                by_age.entry((age, link.broker.clone())).or_insert((link, Vec::new())).1.push(key);
            }
        }
        let request_code = match action {
            LockAction::Lock => code::LOCK_QUEUES,
            LockAction::Unlock => code::UNLOCK_QUEUES,
        };
        let mut denied = BTreeSet::new();
        for (link, mut keys) in by_age.into_values() {
            keys.retain(|key| action == LockAction::Unlock || !denied.contains(key));
            if keys.is_empty() {
                continue;
            }
            let named: BTreeSet<_> = keys.iter().map(|key| queues[key]).collect();
            let body = json!({ "consumerGroup": group, "clientId": client_id, "mqSet": named });
            let request = client::Request::new(request_code).field("lo", false).json(&body);
            let answer = self.call_within(&link, request, ANSWER_TIME).await;
            let granted: BTreeSet<MessageQueue> = answer
                .ok()
                .and_then(|answer| answer.member("lockOKMQSet").ok())
                .unwrap_or_default();
            denied.extend(keys.into_iter().filter(|key| !granted.contains(queues[key])));
        }
        denied
    }
}
