//! The handle through which a core's connections reach every shard.

use super::SettingsRequest;
use super::access::FailedSignIns;
use super::audit::RecentRecords;
use super::catalog::Catalog;
use super::consume::filter::{Filter, FilterCache};
use super::{
    BrokerError, BrokerResult, BrokerSettings, ConnectionId, Context, Event, Reply, Service, Shard,
    ShardLayout,
};
use crate::broker::Services;
use crate::model::{Now, ShardId, TopicId};
use crate::store::{Plan, ShardStore};
use crate::wire::audit::AuditRecord;
use std::cell::{OnceCell, Ref, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// What runs a shard: an executor's task, or a test.
pub trait Driver {
    fn now(&self) -> Now;
    /// Hands the shard the inputs that have already arrived.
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
    layout: ShardLayout,
    /// A copy of the shard's, so that it can be read while the shard is borrowed.
    settings: Rc<RefCell<Rc<BrokerSettings>>>,
    pub(super) reconfigurer: Rc<OnceCell<flume::Sender<SettingsRequest>>>,
    pub(super) recent_records: Rc<RefCell<RecentRecords>>,
    /// Of changes to this member's settings, from while it did not lead.
    pub(super) unstored_records: Rc<RefCell<VecDeque<AuditRecord>>>,
    filters: Rc<RefCell<FilterCache>>,
    pub(super) failed_sign_ins: Rc<RefCell<FailedSignIns>>,
}

impl Broker {
    pub fn new(shard: Rc<RefCell<Shard>>, driver: Rc<dyn Driver>) -> Self {
        let (layout, settings) = (shard.borrow().layout(), shard.borrow().settings().clone());
        Self {
            shard,
            driver,
            layout,
            settings: Rc::new(RefCell::new(BrokerSettings::clone(&settings).into())),
            reconfigurer: Rc::default(),
            recent_records: Rc::default(),
            unstored_records: Rc::default(),
            filters: Rc::default(),
            failed_sign_ins: Rc::default(),
        }
    }

    /// As they are now. An operator may change some of them while the broker runs.
    #[inline]
    pub fn settings(&self) -> Rc<BrokerSettings> {
        self.settings.borrow().clone()
    }

    /// For this core.
    pub fn replace_settings(&self, settings: Arc<BrokerSettings>) {
        self.settings.replace(BrokerSettings::clone(&settings).into());
        self.shard.borrow_mut().replace_settings(settings);
    }

    pub fn home(&self) -> ShardId {
        self.layout.id
    }

    pub(super) fn layout(&self) -> ShardLayout {
        self.layout
    }

    pub(super) fn owner_of(&self, topic: TopicId) -> ShardId {
        self.layout.owner_of(topic)
    }

    pub fn now(&self) -> Now {
        self.shard.borrow().now()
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
    pub fn catalog(&self) -> Ref<'_, Catalog> {
        Ref::map(self.shard.borrow(), Shard::catalog)
    }

    /// This core's shard, to read from. Not to be held across an await.
    pub(super) fn shard(&self) -> Ref<'_, Shard> {
        self.shard.borrow()
    }

    /// Like [`Filter::parse`], but an expression that this core has seen is not parsed again.
    pub fn filter(&self, kind: &str, expression: &str) -> BrokerResult<Filter> {
        self.filters.borrow_mut().get(kind, expression)
    }

    pub async fn next_turn(&self) {
        self.driver.next_turn().await;
    }

    /// While it has, sends are refused.
    pub fn has_log_stalled(&self) -> bool {
        self.driver.has_log_stalled(self.now().uptime)
    }

    /// Calls the services of this core's shard. It fails on a member that does not lead.
    #[inline]
    pub(super) fn with_home<T>(
        &self,
        call: impl FnOnce(&mut Services, &mut Context<'_>) -> T,
    ) -> BrokerResult<T> {
        self.driver.wake();
        self.shard.borrow_mut().run(call).ok_or(BrokerError::NotLeading)
    }

    /// For a call that needs no service and appends nothing, so that a follower can make it too.
    pub(super) fn with_context<T>(&self, call: impl FnOnce(&mut Context<'_>) -> T) -> T {
        self.driver.wake();
        self.shard.borrow_mut().with_context(call)
    }

    /// Runs a task with the services of a shard. Tasks for one shard run in the order of the calls.
    pub(super) fn tell(
        &self,
        shard: ShardId,
        task: impl FnOnce(&mut Services, &mut Context<'_>) + Send + 'static,
    ) {
        // A follower drops the task, which fails whoever waits for its reply.
        let _ = self.with_home(|services, cx| match shard == cx.layout.id {
            true => task(services, cx),
            false => cx.tell(shard, task),
        });
    }

    pub(super) fn tell_all(
        &self,
        task: impl FnOnce(&mut Services, &mut Context<'_>) + Clone + Send + 'static,
    ) {
        self.layout.all().for_each(|shard| self.tell(shard, task.clone()));
    }

    /// `tell`, for a task that replies now or later. It is sent at once, not when it is awaited.
    pub(super) fn ask<T, Q>(
        &self,
        shard: ShardId,
        task: Q,
    ) -> impl Future<Output = BrokerResult<T>> + use<T, Q>
    where
        T: Send + 'static,
        Q: FnOnce(&mut Services, &mut Context<'_>, Reply<T>) + Send + 'static,
    {
        let (reply, answer) = Reply::new(self.home());
        self.tell(shard, |services, cx| task(services, cx, reply));
        async { answer.await.unwrap_or(Err(BrokerError::NotLeading)) }
    }

    /// `ask`, for an answer that the shard has in memory.
    pub(super) fn query<T, Q>(
        &self,
        shard: ShardId,
        query: Q,
    ) -> impl Future<Output = BrokerResult<T>> + use<T, Q>
    where
        T: Send + 'static,
        Q: FnOnce(&mut Services, &mut Context<'_>) -> BrokerResult<T> + Send + 'static,
    {
        self.ask(shard, |services, cx, reply| {
            let answer = query(services, cx);
            reply.send(cx, answer);
        })
    }

    pub(super) async fn query_all<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Services, &mut Context<'_>) -> T + Clone + Send + 'static,
    ) -> BrokerResult<Vec<T>> {
        let ask = |shard| {
            let query = query.clone();
            self.query(shard, |services, cx| Ok(query(services, cx)))
        };
        let mut answers = Vec::with_capacity(self.layout.shards);
        for answer in self.layout.all().map(ask).collect::<Vec<_>>() {
            answers.push(answer.await?);
        }
        Ok(answers)
    }

    /// Has a shard plan a read, and carries it out.
    pub(super) async fn read_on<T: Send + 'static>(
        &self,
        shard: ShardId,
        plan: impl FnOnce(&Services, &Context<'_>) -> Plan<T> + Send + 'static,
    ) -> BrokerResult<T> {
        let read = self.ask(shard, move |services, cx, reply| {
            cx.read(plan(services, cx), |_, cx, answer| reply.send(cx, answer))
        });
        read.await
    }

    /// `read_on` the topic's shard, for a plan that needs only the store.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        topic: TopicId,
        plan: impl FnOnce(&ShardStore) -> Plan<T> + Send + 'static,
    ) -> BrokerResult<T> {
        self.read_on(self.owner_of(topic), move |_, cx| plan(cx.store)).await
    }

    /// Returns once all that any shard has appended so far is stored.
    pub async fn wait_for_all_appends(&self) -> BrokerResult<()> {
        // The wait would last until there is room again.
        self.with_context(|cx| cx.check_log_has_room())?;
        let ask = |shard| self.ask(shard, |_, cx, reply| cx.reply_once_stored(reply, Ok(())));
        for answer in self.layout.all().map(ask).collect::<Vec<_>>() {
            answer.await?;
        }
        Ok(())
    }

    /// Ends what waits for a connection that has closed.
    pub fn disconnect(&self, connection: ConnectionId) {
        self.tell_all(move |services, cx| {
            services.on_event(cx, &Event::ConnectionClosed(connection));
        });
    }

    /// From now on this core's shard holds nothing back. Returns once its appends are stored.
    pub async fn stop(&self) -> BrokerResult<()> {
        self.shard.borrow_mut().begin_stop();
        self.ask(self.home(), |_, cx, reply| cx.after_appends(|_, cx| reply.send(cx, Ok(())))).await
    }
}
