//! The handle through which a core's connections reach every shard.

use super::consume::filter::FilterCache;
use super::produce::send::Ticket;
use super::{BrokerError, BrokerResult, BrokerSettings, ConnectionId, Reply, Shard};
use crate::model::{Now, ShardId, TopicId};
use crate::store::Origin;
use futures_channel::oneshot;
use std::cell::{Ref, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// What runs a shard: an executor's task, or a test.
pub trait Driver {
    fn now(&self) -> Now;
    /// Hands the shard the mail that has already arrived.
    fn catch_up(&self, shard: &mut Shard);
    /// The shard may have outputs, or an earlier deadline.
    fn wake(&self);
    /// Resolves once the core has seen to its other tasks and to its I/O.
    fn next_turn(&self) -> Pin<Box<dyn Future<Output = ()>>>;
    /// Whether this core's appends have gone unanswered for so long that no more should join them.
    fn has_log_stalled(&self, _uptime: Duration) -> bool {
        false
    }
}

#[derive(Clone)]
pub struct Broker {
    shard: Rc<RefCell<Shard>>,
    driver: Rc<dyn Driver>,
    home: ShardId,
    shard_count: usize,
    owner_count: usize,
    settings: Arc<BrokerSettings>,
    pub(super) filters: Rc<RefCell<FilterCache>>,
}

impl Broker {
    pub fn new(shard: Rc<RefCell<Shard>>, driver: Rc<dyn Driver>) -> Self {
        let local = shard.borrow();
        let Shard { id: home, shard_count, owner_count, .. } = *local;
        let settings = local.settings.clone();
        drop(local);
        Self { shard, driver, home, shard_count, owner_count, settings, filters: Rc::default() }
    }

    pub fn settings(&self) -> &BrokerSettings {
        &self.settings
    }

    pub fn home(&self) -> ShardId {
        self.home
    }

    pub(super) fn shard_count(&self) -> usize {
        self.shard_count
    }

    pub fn now(&self) -> Now {
        self.shard.borrow().now
    }

    /// Call this after reading requests from a socket and before serving them. It is why a client
    /// sees its own writes, whichever core acknowledged them.
    pub fn catch_up(&self) {
        let mut shard = self.shard.borrow_mut();
        shard.set_now(self.driver.now());
        self.driver.catch_up(&mut shard);
        self.driver.wake();
    }

    /// This core's copy of the topics and groups. Not to be held across an await.
    pub fn catalog(&self) -> Ref<'_, super::catalog::Catalog> {
        Ref::map(self.shard.borrow(), Shard::catalog)
    }

    pub(super) fn peek<T>(&self, look: impl FnOnce(&Shard) -> T) -> T {
        look(&self.shard.borrow())
    }

    pub async fn next_turn(&self) {
        self.driver.next_turn().await;
    }

    /// While it has, sends are refused.
    pub fn has_log_stalled(&self) -> bool {
        self.driver.has_log_stalled(self.now().uptime)
    }

    pub(super) fn check_log_moves(&self, ticket: &Ticket) -> BrokerResult<()> {
        // On btrfs a write can wait for room, and no send should queue behind it.
        self.peek(Shard::check_log_has_room)?;
        match !ticket.is_one_way && self.has_log_stalled() {
            true => Err(BrokerError::busy("its disk has finished no write for a second")),
            false => Ok(()),
        }
    }

    pub(super) fn with_home<T>(&self, act: impl FnOnce(&mut Shard) -> T) -> T {
        self.driver.wake();
        act(&mut self.shard.borrow_mut())
    }

    pub(super) fn owner_of(&self, topic: TopicId) -> ShardId {
        topic.owner(self.owner_count)
    }

    /// The shard that keeps a group's members.
    pub(super) fn shard_of_group(&self, group: &str) -> ShardId {
        super::membership::shard_of_group(group, self.shard_count)
    }

    /// Sends the question at once, so questions to one shard arrive in the order of the calls.
    pub(super) fn ask<T: Send + 'static, Q: FnOnce(&mut Shard, Reply<T>) + Send + 'static>(
        &self,
        shard: ShardId,
        question: Q,
    ) -> impl Future<Output = BrokerResult<T>> + use<T, Q> {
        let (sender, answer) = oneshot::channel();
        let reply = Reply { home: self.home, sender };
        self.with_home(|home| home.tell(shard, |shard| question(shard, reply)));
        async { answer.await.unwrap_or(Err(BrokerError::Stopping)) }
    }

    /// A question that the shard answers from memory.
    pub(super) fn query<
        T: Send + 'static,
        Q: FnOnce(&mut Shard) -> BrokerResult<T> + Send + 'static,
    >(
        &self,
        shard: ShardId,
        question: Q,
    ) -> impl Future<Output = BrokerResult<T>> + use<T, Q> {
        self.ask(shard, |shard, reply| {
            let answer = question(shard);
            reply.send(shard, answer);
        })
    }

    pub(super) async fn query_all<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Shard) -> T + Clone + Send + 'static,
    ) -> BrokerResult<Vec<T>> {
        let ask = |shard| {
            let question = question.clone();
            self.query(ShardId(shard), |shard| Ok(question(shard)))
        };
        let mut answers = Vec::with_capacity(self.shard_count);
        for answer in (0..self.shard_count).map(ask).collect::<Vec<_>>() {
            answers.push(answer.await?);
        }
        Ok(answers)
    }

    pub(super) fn tell_each_shard(&self, work: impl FnOnce(&mut Shard) + Clone + Send + 'static) {
        self.with_home(|home| {
            (0..self.shard_count).for_each(|shard| home.tell(ShardId(shard), work.clone()));
        });
    }

    pub fn disconnect(&self, connection: ConnectionId) {
        self.tell_each_shard(move |shard| shard.forget_connection(connection));
    }

    /// From now on this core's shard holds nothing back. Returns once its appends are stored.
    pub async fn stop(&self) -> BrokerResult<()> {
        self.ask(self.home, |shard, reply| {
            shard.begin_stop();
            shard.append(Origin::Broker, None, &[], |shard, _| reply.send(shard, Ok(())));
        })
        .await
    }
}
