//! Assignment by the broker: whether a group pulls or pops a topic, and who takes which queues.

mod share;

pub use share::Strategy;

use crate::broker::apply::kinds;
use crate::broker::catalog::Topic;
use crate::broker::membership::{Asker, Role};
use crate::broker::shard::NewEntry;
use crate::broker::{Broker, BrokerError, BrokerResult, Shard};
use crate::model::{QueueId, TopicId, names};
use crate::store::{Envelope, Origin, Snapshot};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

const MODES_PER_SHARD: usize = 200_000;
/// So many fit a frame, with the longest names.
const MODES_LISTED: usize = 16_384;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Pull,
    /// A member also pops the queues of the next `shared_with` members; with 0, of all.
    Pop { shared_with: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assigned {
    Queues(Vec<QueueId>),
    /// The member pops without naming a queue.
    AnyQueue,
}

/// Holds only what differs from the default.
#[derive(Default)]
pub(in crate::broker) struct Modes(BTreeMap<(TopicId, Arc<str>), Mode>);

fn encode(group: &str, mode: Mode) -> Vec<u8> {
    postcard::to_stdvec(&(group, mode)).expect("text and numbers always encode")
}

impl Modes {
    pub(in crate::broker) fn apply(&mut self, topic: TopicId, payload: &[u8]) -> Option<()> {
        match postcard::from_bytes::<(&str, Mode)>(payload).ok()? {
            (group, Mode::Pull) => self.0.remove(&(topic, group.into())),
            (group, mode) => self.0.insert((topic, group.into()), mode),
        };
        Some(())
    }

    pub(in crate::broker) fn forget(&mut self, is_chosen: impl Fn(TopicId, &str) -> bool) {
        self.0.retain(|key, _| !is_chosen(key.0, &key.1));
    }

    pub(in crate::broker) fn snapshot(&self) -> Snapshot {
        let all = self.0.clone();
        Box::new(move |out| {
            all.iter().try_for_each(|((topic, group), mode)| {
                out.put(Envelope::new(kinds::MODE, *topic), &encode(group, *mode))
            })
        })
    }
}

impl Broker {
    /// Returns once the mode is stored. The members are told to ask for their queues again.
    pub async fn set_mode(&self, topic: &Topic, group: &str, mode: Mode) -> BrokerResult<()> {
        topic.check_plain("POP")?;
        if topic.name.starts_with(names::RETRY_PREFIX) {
            return Err(BrokerError::NoPermission("a retry topic is always pulled".into()));
        }
        let key = (topic.id, self.group(group).await?.group_name.clone());
        let members_shard = self.shard_of_group(group);
        self.ask(self.owner_of(topic.id), move |shard, reply| {
            let modes = &shard.modes.0;
            if modes.len() >= MODES_PER_SHARD && !modes.contains_key(&key) {
                let what = "groups and topics in POP mode on one core";
                return reply.send(shard, Err(BrokerError::Limit { what, limit: MODES_PER_SHARD }));
            }
            let entry = NewEntry::Payload(Envelope::new(kinds::MODE, key.0), &encode(&key.1, mode));
            shard.append(Origin::Broker, None, &[entry], move |shard, outcome| {
                reply.send(shard, outcome.map(drop).map_err(Into::into));
                shard.tell(members_shard, move |shard| shard.tell_to_rebalance(&key.1));
            });
        })
        .await
    }

    pub async fn mode(&self, topic: TopicId, group: &str) -> BrokerResult<Mode> {
        let key = (topic, group.into());
        let question =
            move |shard: &mut Shard| Ok(shard.modes.0.get(&key).copied().unwrap_or_default());
        self.query(self.owner_of(topic), question).await
    }

    /// Each topic and group that is not pulled: of one topic, or of all.
    pub async fn modes(
        &self,
        only: Option<TopicId>,
    ) -> BrokerResult<Vec<(TopicId, Arc<str>, Mode)>> {
        let list = move |shard: &mut Shard| {
            let rows = shard.modes.0.range((only.unwrap_or(TopicId(0)), Arc::from(""))..);
            let rows = rows.take_while(|(key, _)| only.is_none_or(|topic| topic == key.0));
            let rows = rows.map(|((topic, group), mode)| (*topic, group.clone(), *mode));
            rows.take(MODES_LISTED + 1).collect::<Vec<_>>()
        };
        let all = self.query_all(list).await?.concat();
        match all.len() > MODES_LISTED {
            true => {
                Err(BrokerError::Limit { what: "POP modes in one answer", limit: MODES_LISTED })
            }
            false => Ok(all),
        }
    }

    /// A member's share of so many queues, as places in their list. `None` if the client is not
    /// known as a member yet, as just after a restart; it then keeps what it has.
    pub async fn assignment(
        &self,
        queues: u32,
        group: &str,
        (asker, client_id): (Asker, &str),
        mode: Mode,
        strategy: Strategy,
    ) -> BrokerResult<Option<Assigned>> {
        let members = self.peer_ids(group, asker).await?;
        let index = members.iter().position(|id| **id == *client_id);
        // A member that is left out for its old filter must give up its queues.
        if index.is_none()
            && self
                .members(Role::Consumer, group)
                .await?
                .iter()
                .any(|it| *it.client.id == *client_id)
        {
            return Ok(Some(Assigned::Queues(Vec::new())));
        }
        let members = members.len() as u32;
        Ok(index.map(|index| share::of(index as u32, members, queues, mode, strategy)))
    }
}
