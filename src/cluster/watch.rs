//! Tells the registrars of changes to the topics, and to this broker's role in its replica set. It is
//! one task, so they hear of them in order.

use super::Cluster;
use super::name_server::{AllTopics, Waiter};
use super::standing::{Standing, StandingWatch};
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
    let mut standings = StandingWatch::new(cluster.0.settings.set.clone());
    loop {
        let now = Instant::now();
        let standing = standings.read(now);
        if cluster.0.settings.set.is_some() {
            broker.catch_up();
        }
        let changes = Some((broker.catalog().version(), standing, broker.settings().auto_create));
        if now >= next_poll {
            if std::mem::replace(&mut seen_changes, changes) != changes {
                notify(&cluster, &broker, standing, None, None);
            }
            next_poll = now + POLL_INTERVAL.max(now.elapsed() * TIME_SHARE);
        }
        let publish_request =
            within(next_poll.saturating_duration_since(now), publish_requests.next()).await;
        if let Some((name, waiter)) = publish_request.flatten() {
            let standing = standings.read(Instant::now());
            broker.catch_up();
            // A member that has just begun to lead must register every topic.
            let name = name.filter(|_| seen_changes.is_some_and(|seen| seen.1 == standing));
            notify(&cluster, &broker, standing, name, Some(waiter));
        }
    }
}

fn notify(
    cluster: &Cluster,
    broker: &Broker,
    standing: Option<Standing>,
    name: Option<Arc<str>>,
    waiter: Option<Waiter>,
) {
    let catalog = broker.catalog();
    let all = name.is_none().then(|| AllTopics {
        auto_create: broker.settings().auto_create,
        topics: catalog.topics().cloned().collect(),
        offered_perms: catalog.offered_perm(u32::MAX),
        standing,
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
