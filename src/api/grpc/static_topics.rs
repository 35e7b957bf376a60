//! Sends to a static topic. The message group chooses the logic queue, and a broker that does not lead
//! that queue passes the message on, so a client with an old route never fails or breaks the order.

use super::call::Call;
use super::inbound::Inbound;
use crate::broker::catalog::Topic;
use crate::broker::produce::send::Sent;
use crate::broker::static_topics::LogicQueue;
use crate::broker::{BrokerError, BrokerResult};
use crate::client::{Message, Request};
use crate::model::{LogicOffset, grpc_index};
use crate::runtime;
use crate::store::Refusal;
use crate::wire::bodies::Route;
use crate::wire::codes::response;
use std::time::{Duration, Instant};

/// How long a send waits for a move of its queue to end. Clients give it 3 s.
const MOVE_TIME: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(20);
const ANSWER_TIME: Duration = Duration::from_secs(3);

/// By logic queue, the broker with the newest claim to it. During a move there may be none.
pub(super) fn leaders_in(route: &Route) -> Vec<Option<&str>> {
    let mut claims: Vec<_> = route.topic_queue_mapping_by_broker.iter().collect();
    claims.sort_by_key(|(_, mapping)| mapping.epoch);
    let count = claims.last().map_or(0, |(_, mapping)| mapping.total_queues);
    let mut leaders = vec![None; count.min(super::routes::LISTED_QUEUES) as usize];
    for (broker, mapping) in claims {
        for &id in mapping.curr_id_map.keys() {
            if let Some(leader) = usize::try_from(id).ok().and_then(|id| leaders.get_mut(id)) {
                *leader = Some(broker.as_str());
            }
        }
    }
    leaders
}

fn logic_queue_for(topic: &Topic, message: &Inbound) -> u32 {
    let Some(mapping) = &topic.mapping else { return 0 };
    match &message.group {
        // Java's and Go's clients pick the same, and so send straight to the queue's leader.
        Some(group) => grpc_index(group, mapping.queues.max(1) as usize) as u32,
        None => {
            let led = fastrand::choice(mapping.led().map(|led| led.0).collect::<Vec<_>>());
            led.unwrap_or_else(|| fastrand::u32(..mapping.queues.max(1)))
        }
    }
}

impl Call {
    pub(super) async fn send_to_logic_queue(
        &self,
        name: &str,
        message: &Inbound,
        follows_admitted: bool,
    ) -> BrokerResult<Sent> {
        let (started, mut is_first_try) = (Instant::now(), true);
        loop {
            let topic = self.broker().catalog().topic(name)?;
            topic.check_logic_queues_take(message.kind)?;
            let id = logic_queue_for(&topic, message);
            let outcome = match LogicQueue::of(&topic, id.into()) {
                Ok(_) => self.start_send(&topic, message, id, follows_admitted)?.await,
                Err(moved) => match self.leader_of(&topic, id, is_first_try).await {
                    Some(leader) => self.pass_on(&leader, name, id, message).await,
                    None => Err(moved),
                },
            };
            match outcome {
                // Nothing has been stored.
                Err(BrokerError::NotLeader(_) | BrokerError::Refused(Refusal::Fenced))
                    if started.elapsed() < MOVE_TIME => {}
                outcome => return outcome,
            }
            is_first_try = false;
            runtime::sleep(PAUSE).await;
            self.broker().catch_up();
        }
    }

    /// This broker's own mapping is the cheaper source, and may be out of date.
    async fn leader_of(&self, topic: &Topic, id: u32, trusts_mapping: bool) -> Option<String> {
        let leader = match trusts_mapping {
            true => topic.mapping.as_ref()?.chains.get(&id)?.last().broker.clone(),
            false => {
                let route =
                    self.grpc.cluster.as_ref()?.route(self.broker(), &topic.name, "").await.ok()?;
                leaders_in(&route).get(id as usize).copied()??.to_owned()
            }
        };
        Some(leader).filter(|leader| *leader != self.broker().settings().broker_name)
    }

    async fn pass_on(
        &self,
        leader: &str,
        topic: &str,
        id: u32,
        message: &Inbound,
    ) -> BrokerResult<Sent> {
        let failed =
            |cause: String| BrokerError::ReadFailed(format!("{leader} leads queue {id}: {cause}"));
        let cluster =
            self.grpc.cluster.as_ref().ok_or_else(|| failed("there is no cluster".into()))?;
        let copy = Message { body: message.body.to_vec(), properties: message.properties.clone() };
        let send = Request::send(topic, id, &copy).field("g", message.born_time);
        let answer = cluster.call_broker(leader, send, ANSWER_TIME).await;
        let answer = answer.map_err(|cause| failed(cause.to_string()))?;
        let remark = answer.remark().to_owned();
        match (answer.code(), answer.parse("queueOffset")) {
            (response::SUCCESS, Ok(offset)) => {
                Ok(Sent { link_start: LogicOffset(offset), ..Sent::default() })
            }
            (response::NOT_LEADER, _) => Err(BrokerError::NotLeader(remark)),
            (response::NO_PERMISSION, _) => Err(BrokerError::NoPermission(remark)),
            (response::ILLEGAL_MESSAGE, _) => Err(BrokerError::BadMessage(remark)),
            _ => Err(failed(remark)),
        }
    }
}
