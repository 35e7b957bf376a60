//! Tells the registrars of changes to the topics. It is one task, so they hear of them in order.

use super::Cluster;
use super::name_server::{AllTopics, Waiter};
use crate::broker::Broker;
use crate::runtime::{Inbox, within};
use std::sync::Arc;
use std::time::{Duration, Instant};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// Listing many topics takes at most one part in this many of the executor's time.
const TIME_SHARE: u32 = 50;

/// A topic to publish now, or `None` for all. There is at most one for each request in flight.
pub(super) type Order = (Option<Arc<str>>, Waiter);

pub(super) async fn run(cluster: Cluster, broker: Broker) {
    let orders = Inbox::new(cluster.0.to_publish.1.clone());
    let (mut seen_changes, mut next_look) = (None, Instant::now());
    loop {
        let (now, changes) = (Instant::now(), Some(broker.catalog().changes));
        if now >= next_look {
            if std::mem::replace(&mut seen_changes, changes) != changes {
                post(&cluster, &broker, None, None);
            }
            next_look = now + LOOK_INTERVAL.max(now.elapsed() * TIME_SHARE);
        }
        let order = within(next_look.saturating_duration_since(now), orders.next()).await;
        if let Some((name, waiter)) = order.flatten() {
            broker.catch_up();
            post(&cluster, &broker, name, Some(waiter));
        }
    }
}

fn post(cluster: &Cluster, broker: &Broker, name: Option<Arc<str>>, waiter: Option<Waiter>) {
    let catalog = broker.catalog();
    let all = name.is_none().then(|| AllTopics {
        topics: catalog.topics().cloned().collect(),
        offered_perms: catalog.offered_perm(u32::MAX),
    });
    for server in &cluster.0.name_servers {
        let waiter = waiter.clone().filter(|_| server.standing().is_registered);
        server.post(|mail| {
            match &name {
                Some(name) => {
                    drop(mail.topics.insert(name.clone(), catalog.find_topic(name).cloned()))
                }
                None => (mail.all_topics, mail.topics) = (all.clone(), Default::default()),
            }
            mail.waiters.extend(waiter);
        });
    }
}
