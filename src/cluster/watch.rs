//! Tells the registrars of changes to the topics. It is one task, so they hear of them in order.

use super::Cluster;
use super::name_server::{AllTopics, Waiter};
use crate::broker::Broker;
use crate::runtime::{Inbox, within};
use std::sync::Arc;
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Listing many topics takes at most one part in this many of the executor's time.
const TIME_SHARE: u32 = 50;

/// A topic to publish now, or `None` for all. There is at most one for each request in flight.
pub(super) type PublishRequest = (Option<Arc<str>>, Waiter);

pub(super) async fn run(cluster: Cluster, broker: Broker) {
    let publish_requests = Inbox::new(cluster.0.to_publish.1.clone());
    let (mut seen_changes, mut next_poll) = (None, Instant::now());
    loop {
        let (now, changes) = (Instant::now(), Some(broker.catalog().version()));
        if now >= next_poll {
            if std::mem::replace(&mut seen_changes, changes) != changes {
                notify(&cluster, &broker, None, None);
            }
            next_poll = now + POLL_INTERVAL.max(now.elapsed() * TIME_SHARE);
        }
        let publish_request =
            within(next_poll.saturating_duration_since(now), publish_requests.next()).await;
        if let Some((name, waiter)) = publish_request.flatten() {
            broker.catch_up();
            notify(&cluster, &broker, name, Some(waiter));
        }
    }
}

fn notify(cluster: &Cluster, broker: &Broker, name: Option<Arc<str>>, waiter: Option<Waiter>) {
    let catalog = broker.catalog();
    let all = name.is_none().then(|| AllTopics {
        topics: catalog.topics().cloned().collect(),
        offered_perms: catalog.offered_perm(u32::MAX),
    });
    for server in &cluster.0.name_servers {
        let waiter = waiter.clone().filter(|_| server.status().is_registered);
        server.notify(|updates| {
            match &name {
                Some(name) => {
                    drop(updates.topics.insert(name.clone(), catalog.find_topic(name).cloned()))
                }
                None => (updates.all_topics, updates.topics) = (all.clone(), Default::default()),
            }
            updates.waiters.extend(waiter);
        });
    }
}
