//! "Why does this group lag?" The answer for a queue is what has become of its head, which is the
//! group's first unfinished message there.

use super::QueueLag;
use crate::broker::consume::pop::Unacknowledged;
use crate::broker::consume::pull::StopCause;
use crate::broker::membership::Role;
use crate::broker::{Broker, BrokerError, BrokerResult, ConnectionId, Context, Services};
use crate::wire::offset_id;
use crate::wire::properties::UNIQUE_KEY;
use crate::wire::record::Record;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A producer chooses its ids, and a report of many long ones would not fit a frame.
const ID_BYTES: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    /// The message's id, or else its offset id. This and the next two are `None` if its record
    /// cannot be read.
    pub id: Option<String>,
    pub offset_id: Option<String>,
    pub age_millis: Option<u64>,
    /// How often the broker knows it to have been delivered. A consumer that pulls in order tries
    /// again without telling the broker.
    pub tries: u32,
    /// The client id of the member that holds it.
    pub member: Option<Arc<str>>,
    /// For people.
    pub why: String,
}

/// A group's members, by their connections.
pub struct Holders {
    group: Arc<str>,
    ids: BTreeMap<ConnectionId, Arc<str>>,
}

impl Holders {
    /// The member that reads a queue.
    pub fn of(&self, queue: &QueueLag) -> Option<&Arc<str>> {
        self.ids.get(&queue.puller?)
    }
}

/// What the group's pops have done with a head.
enum PopState {
    Delivered(Unacknowledged, Option<ConnectionId>),
    HeldBack,
    Untouched,
}

fn pop_state(services: &Services, cx: &Context<'_>, group: &str, queue: &QueueLag) -> PopState {
    let Some(popped) = services.progress.popped_queue(group, queue.key) else {
        return PopState::Untouched;
    };
    match popped.unacknowledged(queue.offset, cx.now.uptime) {
        Some(flight) => PopState::Delivered(flight, popped.holder(queue.offset)),
        None if popped.is_held_back(queue.offset) => PopState::HeldBack,
        None => PopState::Untouched,
    }
}

impl Broker {
    pub async fn holders(&self, group: &Arc<str>) -> BrokerResult<Holders> {
        let mut ids = BTreeMap::new();
        for member in self.members(Role::Consumer, group).await? {
            let connections = member.other_connections.iter().chain([&member.client.connection]);
            ids.extend(connections.map(|&connection| (connection, member.client.id.clone())));
        }
        Ok(Holders { group: group.clone(), ids })
    }

    /// For a queue that lags. `stop` is why the group does not read it, if it does not.
    pub async fn head(
        &self,
        queue: &QueueLag,
        holders: &Holders,
        stop: Option<&StopCause>,
    ) -> BrokerResult<Head> {
        let (group, asked) = (holders.group.clone(), queue.clone());
        let popped = self.query(self.owner_of(queue.key.topic), move |services, cx| {
            Ok(pop_state(services, cx, &group, &asked))
        });
        let (deliveries, holder, why) = self.explain(popped.await?, queue, holders, stop);
        let bytes = match self.record_in_queue(queue.key, queue.offset).await {
            Err(BrokerError::ReadFailed(_)) => None,
            other => other?,
        };
        self.next_turn().await;
        let record = bytes.as_deref().and_then(Record::decode);
        let record = record.as_ref();
        let offset_id = record.map(|it| offset_id::text(it.store_host, it.stamp.position));
        let id = record.and_then(|it| it.property(UNIQUE_KEY)).filter(|id| id.len() <= ID_BYTES);
        let age = record.map(|it| self.now().wall.saturating_sub(it.stamp.store_time));
        let failures = record.map_or(0, |it| it.reconsume_count.try_into().unwrap_or(0u32));
        Ok(Head {
            id: id.map(String::from).or_else(|| offset_id.clone()),
            offset_id,
            age_millis: age.map(|age| age.max(0).cast_unsigned()),
            tries: failures.saturating_add(deliveries),
            member: holder.and_then(|connection| holders.ids.get(&connection)).cloned(),
            why,
        })
    }

    /// Returns how often the head was delivered from this queue, who holds it, and why it waits.
    fn explain(
        &self,
        popped: PopState,
        queue: &QueueLag,
        holders: &Holders,
        stop: Option<&StopCause>,
    ) -> (u32, Option<ConnectionId>, String) {
        let is_disabled =
            self.catalog().find_group(&holders.group).is_some_and(|group| !group.consume_enable);
        let not_taken = || match stop {
            _ if is_disabled => "consuming is disabled for the group".into(),
            Some(cause) => cause.to_string(),
            None if queue.puller.is_some() => "the queue's member has not pulled it".into(),
            None if holders.ids.is_empty() => "the group has no members".into(),
            None => "no member has asked for it".to_owned(),
        };
        match popped {
            PopState::Delivered(Unacknowledged { redeliveries, hidden_until }, holder) => {
                let tries = redeliveries.saturating_add(1);
                let Some(until) = hidden_until else {
                    return (
                        tries,
                        None,
                        format!("it was not acknowledged in time; {}", not_taken()),
                    );
                };
                let left = until.saturating_sub(self.now().wall).max(0).cast_unsigned();
                let left = left.div_ceil(1000);
                (
                    tries,
                    holder,
                    format!("it is popped and not acknowledged, and hidden for {left} s"),
                )
            }
            PopState::HeldBack => (0, None, "it waits for a member whose filter takes it".into()),
            PopState::Untouched if queue.pulled > queue.offset => {
                (1, queue.puller, "it is pulled and not committed".into())
            }
            PopState::Untouched => (0, queue.puller, not_taken()),
        }
    }
}
