//! Queue locks, which give an orderly consumer a queue to itself within its group.
//!
//! A change of holder is logged before it is answered; a renewal is not. So a restart cannot know
//! how much of a lease is left, and gives each holder a whole one.

mod service;
mod state;

pub use service::LEASE;
pub(in crate::broker) use service::Locks;
pub(in crate::broker) use state::LockState;

use crate::broker::membership::ClientKey;
use crate::broker::{Broker, BrokerResult, Context, Reply};
use crate::model::names;
use crate::store::QueueKey;
use service::LockRequest;
use std::sync::Arc;

const QUEUES_PER_STEP: usize = 1024;

impl Broker {
    /// Takes or renews the locks, and returns those of them that the client now holds.
    pub async fn lock_queues(
        &self,
        group: &str,
        client_id: &str,
        queues: Vec<QueueKey>,
    ) -> BrokerResult<Vec<QueueKey>> {
        self.change_locks(group, client_id, queues, Locks::lock).await
    }

    /// Frees those of the queues that the client holds, and returns them.
    pub async fn unlock_queues(
        &self,
        group: &str,
        client_id: &str,
        queues: Vec<QueueKey>,
    ) -> BrokerResult<Vec<QueueKey>> {
        self.change_locks(group, client_id, queues, Locks::unlock).await
    }

    async fn change_locks(
        &self,
        group: &str,
        client_id: &str,
        mut queues: Vec<QueueKey>,
        act: fn(&mut Locks, &mut Context<'_>, LockRequest, Reply<Vec<QueueKey>>),
    ) -> BrokerResult<Vec<QueueKey>> {
        names::check_group(group)?;
        ClientKey::from_text(client_id).check()?;
        queues.sort_unstable();
        queues.dedup();
        let (group, client) = (Arc::<str>::from(group), Arc::<str>::from(client_id));
        let mut done = Vec::new();
        for step in queues.chunks(QUEUES_PER_STEP) {
            let ask = |keys: &[QueueKey]| {
                let (topic, queues) = (keys[0].topic, keys.iter().map(|key| key.queue).collect());
                let request =
                    LockRequest { topic, group: group.clone(), client: client.clone(), queues };
                self.ask(self.owner_of(topic), move |services, cx, reply| {
                    act(&mut services.locks, cx, request, reply)
                })
            };
            for answer in step.chunk_by(|a, b| a.topic == b.topic).map(ask).collect::<Vec<_>>() {
                done.extend(answer.await?);
            }
        }
        Ok(done)
    }
}
