//! Locks on logic queues. They are kept under the logic queue's id.
//!
//! A consumer may still trust a lock that an earlier owner gave it. So for a while after a move,
//! the new leader gives a lock only to a client that also gets it there.

use crate::api::remoting::request::Request;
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

/// Clients wait a second for the answer.
const ANSWER_TIME: Duration = Duration::from_millis(700);

/// `None` if the request may not take that lock here.
pub fn key(request: &Request, topic: &Arc<Topic>, id: i64) -> Option<QueueKey> {
    let needs_leader = request.header.code == code::LOCK_QUEUES && !request.is_from_leader();
    let key = topic.queue_below(id, topic.mapping.as_ref()?.queues).ok();
    key.filter(|_| !needs_leader || LogicQueue::of(topic, id).is_ok())
}

/// Whether a lock from the link before this one may still be trusted.
pub(super) fn is_recent(link: &Link, now: UnixMillis) -> bool {
    link.opened_at.is_some_and(|at| now.saturating_sub(at) < LOCK_TRUST_MILLIS)
}

/// The links of other brokers whose locks may still be trusted.
fn recent_links(request: &Request, key: QueueKey) -> Vec<Link> {
    let (catalog, now) = (request.broker.catalog(), request.broker.now().wall);
    let queue = catalog.topic_by_id(key.topic).filter(|topic| request.names_logic_queues(topic));
    let Some(Ok(queue)) = queue.map(|topic| LogicQueue::of(topic, key.queue.0.into())) else {
        return Vec::new();
    };
    let pairs = queue.chain().0.windows(2).filter(|pair| is_recent(&pair[1], now));
    pairs.map(|pair| pair[0].clone()).filter(|link| link.broker != queue.mapping.broker).collect()
}

/// Locks or unlocks on the recent owners too. Returns the queues that any of them has not granted.
pub async fn claim_on_recent_owners(
    request: &Request,
    [group, client_id]: [&str; 2],
    queues: &BTreeMap<QueueKey, &MessageQueue>,
) -> BTreeSet<QueueKey> {
    // Oldest owner first, and no further once refused: two clients that each won a part would wait
    // for each other.
    let mut by_turn = BTreeMap::<_, (_, Vec<_>)>::new();
    for &key in queues.keys() {
        for (turn, link) in recent_links(request, key).into_iter().enumerate() {
            by_turn.entry((turn, link.broker.clone())).or_insert((link, Vec::new())).1.push(key);
        }
    }
    let mut denied = BTreeSet::new();
    for (link, mut keys) in by_turn.into_values() {
        keys.retain(|key| request.header.code == code::UNLOCK_QUEUES || !denied.contains(key));
        if keys.is_empty() {
            continue;
        }
        let named: BTreeSet<_> = keys.iter().map(|key| queues[key]).collect();
        let body = json!({ "consumerGroup": group, "clientId": client_id, "mqSet": named });
        let claim = client::Request::new(request.header.code).field("lo", false).json(&body);
        let answer = request.owners().call_within(&link, claim, ANSWER_TIME).await;
        let granted: BTreeSet<MessageQueue> =
            answer.ok().and_then(|answer| answer.member("lockOKMQSet").ok()).unwrap_or_default();
        denied.extend(keys.into_iter().filter(|key| !granted.contains(queues[key])));
    }
    denied
}
