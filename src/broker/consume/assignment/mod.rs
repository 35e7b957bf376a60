//! Assignment by the broker: whether a group pulls or pops a topic, and who takes which queues.

mod share;
mod state;

pub use share::Strategy;
pub use state::Mode;
pub(in crate::broker) use state::Modes;

use crate::broker::catalog::Topic;
use crate::broker::membership::Requester;
use crate::broker::state::encode_payload;
use crate::broker::{Broker, BrokerError, BrokerResult, Context, NewEntry, Services};
use crate::model::{QueueId, TopicId, names};
use crate::store::{Envelope, Origin};
use state::MODE;
use std::sync::Arc;

const MODES_PER_SHARD: usize = 200_000;
/// So many fit a frame, with the longest names.
const MODES_LISTED: usize = 16_384;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assigned {
    Queues(Vec<QueueId>),
    /// The member pops without naming a queue.
    AnyQueue,
}

impl Topic {
    pub fn check_takes_mode(&self) -> BrokerResult<()> {
        match self.name.starts_with(names::RETRY_PREFIX) {
            true => Err(BrokerError::NoPermission("a retry topic is always pulled".into())),
            false => self.check_plain("POP"),
        }
    }
}

impl Broker {
    /// Returns once the mode is stored. The members are told to ask for their queues again.
    pub async fn set_mode(&self, topic: &Topic, group: &str, mode: Mode) -> BrokerResult<()> {
        topic.check_takes_mode()?;
        let key = (topic.id, self.group(group).await?.group_name.clone());
        let members_shard = self.layout().shard_of_group(group);
        self.ask(self.owner_of(topic.id), move |_, cx, reply| {
            let modes = &cx.state.modes.0;
            if modes.len() >= MODES_PER_SHARD && !modes.contains_key(&key) {
                let what = "groups and topics in POP mode on one core";
                return reply.send(cx, Err(BrokerError::Limit { what, limit: MODES_PER_SHARD }));
            }
            let entry =
                NewEntry::Payload(Envelope::new(MODE, key.0), &encode_payload(&(&key.1, mode)));
            cx.append(Origin::Broker, &[entry], move |_, cx, outcome| {
                reply.send(cx, outcome.map(drop).map_err(Into::into));
                cx.tell(members_shard, move |services, cx| {
                    services.membership.tell_to_rebalance(cx, &key.1)
                });
            });
        })
        .await
    }

    pub async fn mode(&self, topic: TopicId, group: &str) -> BrokerResult<Mode> {
        let key = (topic, group.into());
        let query = move |_: &mut Services, cx: &mut Context<'_>| {
            Ok(cx.state.modes.0.get(&key).copied().unwrap_or_default())
        };
        self.query(self.owner_of(topic), query).await
    }

    /// Each topic and group that is not pulled: of one topic, or of all.
    pub async fn modes(
        &self,
        only: Option<TopicId>,
    ) -> BrokerResult<Vec<(TopicId, Arc<str>, Mode)>> {
        let list = move |_: &mut Services, cx: &mut Context<'_>| {
            let rows = cx.state.modes.0.range((only.unwrap_or(TopicId(0)), Arc::from(""))..);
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

    /// A member's share of so many queues, as indexes into their list. `None` if the client is not
    /// known as a member yet, as just after a restart; it then keeps what it has.
    pub async fn assignment(
        &self,
        queues: u32,
        group: &str,
        (requester, client_id): (Requester, &str),
        mode: Mode,
        strategy: Strategy,
    ) -> BrokerResult<Option<Assigned>> {
        let (peers, is_member) = self.peers_of(group, requester, client_id).await?;
        Ok(match peers.binary_search_by(|id| (**id).cmp(client_id)) {
            Ok(index) => Some(share::of(index as u32, peers.len() as u32, queues, mode, strategy)),
            // A member that is left out for its old filter must give up its queues.
            Err(_) => is_member.then(|| Assigned::Queues(Vec::new())),
        })
    }
}
