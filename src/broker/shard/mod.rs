//! One core's share of the broker, as a state machine: inputs and `now` go in, outputs come out.

mod context;
mod messages;
mod recovery;
mod replica;
mod role;
mod service;
#[cfg(test)]
pub(in crate::broker) mod testing;

pub(in crate::broker) use context::Completion;
pub(in crate::broker) use context::{Context, NewEntry};
pub(in crate::broker) use messages::Reply;
pub use messages::{ClientOutput, ConnectionId, Notice, Output, ReadJob, ShardInput};
pub use recovery::{Opened, empty_replicas, open, recover};
pub use replica::Replica;
pub(in crate::broker) use service::Service;

use crate::broker::admin::stats::Traffic;
use crate::broker::catalog::Catalog;
use crate::broker::membership::GroupViews;
use crate::broker::state::Events;
use crate::broker::usage::Usage;
use crate::broker::{BrokerSettings, Event, Services, ShardLayout, State};
use crate::model::{Now, ShardId, Tenure};
use crate::store::{CommitInput, Dispatch, QueueKey, Refusal, StoreResult};
use crate::wire::record::Stamp;
use context::{Outbox, Startup};
use messages::Task;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

/// All of a shard that a `Context` lends to the services.
struct Environment {
    replica: Replica,
    startup: Startup,
    now: Now,
    is_stopping: bool,
    views: GroupViews,
    traffic: Traffic,
    usage: Usage,
    outbox: Outbox,
}

impl Environment {
    #[inline]
    fn context(&mut self) -> Context<'_> {
        Context {
            now: self.now,
            layout: self.replica.layout,
            is_stopping: self.is_stopping,
            startup: &self.startup,
            settings: &self.startup.settings,
            catalog: &self.replica.state.catalog,
            state: &self.replica.state.features,
            store: &self.replica.store,
            views: &mut self.views,
            traffic: &mut self.traffic,
            usage: &mut self.usage,
            outbox: &mut self.outbox,
        }
    }
}

pub struct Shard {
    /// `None` while this member of a replica set does not lead.
    services: Option<Services>,
    /// Tasks from shards that have started the next tenure a moment before this one.
    early_tasks: Vec<(Tenure, Task)>,
    environment: Environment,
    /// These two are empty between inputs, and kept for their memory.
    events: Events,
    grown: Vec<QueueKey>,
}

impl Shard {
    /// Starts a lone broker's shard. No append of earlier services may still be on its way to the
    /// log, and `key_seed` must be a new random number.
    pub fn start(replica: Replica, settings: Arc<BrokerSettings>, key_seed: u64, now: Now) -> Self {
        let mut shard = Self::follow(replica, settings, now);
        shard.start_services(key_seed);
        shard
    }

    /// A shard that has no services until it is told to lead.
    pub fn follow(replica: Replica, settings: Arc<BrokerSettings>, now: Now) -> Self {
        let environment = Environment {
            usage: Usage::new(settings.usage.clone()),
            startup: Startup { settings, key_seed: 0, folder_made_at: None, is_upgraded: false },
            now,
            is_stopping: false,
            views: GroupViews::default(),
            traffic: Traffic::default(),
            outbox: Outbox::new(replica.layout.id, Tenure::default()),
            replica,
        };
        let (early_tasks, events, grown) = Default::default();
        Self { services: None, early_tasks, environment, events, grown }
    }

    fn start_services(&mut self, key_seed: u64) {
        let Environment { replica, startup, now, .. } = &mut self.environment;
        replica.store.observe_clock(*now);
        (startup.key_seed, startup.folder_made_at) = (key_seed, replica.folder_made_at);
        startup.is_upgraded = take(&mut replica.is_upgraded);
        self.services = Some(Services::start(&mut self.environment.context()));
        // A service may have left a follow-up.
        self.run(|_, _| {});
    }

    /// Drops the services, with all that they have decided and not handed to the log. What the
    /// replica still owes the store goes into `outputs`.
    pub fn into_replica(self, outputs: &mut Vec<Output>) -> Replica {
        let Environment { replica, outbox, .. } = self.environment;
        let is_for_store =
            |it: &Output| matches!(it, Output::Commit(_) | Output::Manager(_) | Output::Cleaner(_));
        outputs.extend(outbox.outputs.into_iter().filter(is_for_store));
        replica
    }

    pub fn id(&self) -> ShardId {
        self.layout().id
    }

    pub fn state(&self) -> &State {
        &self.environment.replica.state
    }

    pub fn catalog(&self) -> &Catalog {
        &self.state().catalog
    }

    pub fn settings(&self) -> &Arc<BrokerSettings> {
        &self.environment.startup.settings
    }

    pub(super) fn replace_settings(&mut self, settings: Arc<BrokerSettings>) {
        self.environment.startup.settings = settings;
    }

    /// How many sends this shard has given their outcome.
    pub fn sends_answered(&self) -> u64 {
        self.environment.outbox.sends_answered
    }

    /// How many messages its topics have taken in, and how many they have handed out.
    pub fn messages_passed(&self) -> (u64, u64) {
        self.environment.traffic.messages_passed()
    }

    pub(super) fn layout(&self) -> ShardLayout {
        self.environment.replica.layout
    }

    pub(super) fn now(&self) -> Now {
        self.environment.now
    }

    pub(super) fn views(&self) -> &GroupViews {
        &self.environment.views
    }

    pub(super) fn traffic(&self) -> &Traffic {
        &self.environment.traffic
    }

    pub fn set_now(&mut self, now: Now) {
        self.environment.now = now;
        self.environment.replica.store.observe_clock(now);
        self.environment.traffic.advance_day(now.wall);
    }

    /// Calls the services, and then runs the follow-ups that this leaves. `None` if there are none.
    #[inline]
    pub(super) fn run<T>(
        &mut self,
        call: impl FnOnce(&mut Services, &mut Context<'_>) -> T,
    ) -> Option<T> {
        let (services, cx) = (self.services.as_mut()?, &mut self.environment.context());
        let result = call(services, cx);
        while let Some(Task(follow_up)) = cx.outbox.follow_ups.pop_front() {
            follow_up(services, cx);
        }
        Some(result)
    }

    /// For a call that needs no service and appends nothing, so that a follower can make it too.
    pub(super) fn with_context<T>(&mut self, call: impl FnOnce(&mut Context<'_>) -> T) -> T {
        call(&mut self.environment.context())
    }

    fn raise(&mut self, event: &Event) {
        self.run(|services, cx| services.on_event(cx, event));
    }

    /// An error is fatal: the log holds an entry that cannot be applied.
    pub fn handle(&mut self, input: ShardInput) -> StoreResult<()> {
        let Environment { replica, outbox, .. } = &mut self.environment;
        match input {
            ShardInput::Role(change) => self.change_role(change),
            ShardInput::Run(tenure, task) if tenure > outbox.tenure => {
                self.early_tasks.push((tenure, task))
            }
            ShardInput::Run(tenure, _) if tenure < outbox.tenure => {}
            input if self.services.is_none() => replica.handle(input, &mut outbox.outputs)?,
            ShardInput::Dispatch(dispatch) => self.apply_dispatch(dispatch)?,
            ShardInput::Outcomes(appends) => {
                appends.into_iter().for_each(|append| self.complete(append.outcome))
            }
            ShardInput::View(update) => {
                replica.store.update_view(&update);
                self.raise(&Event::FilesChanged);
            }
            ShardInput::Cleaner(request) => {
                replica.note_overdue(&request);
                self.run(|services, cx| services.retention.serve(cx, &services.progress, &request));
            }
            ShardInput::Run(_, Task(task)) => drop(self.run(task)),
            ShardInput::ClockOrigin(_) | ShardInput::Close | ShardInput::Open(_) => {
                unreachable!("a member steps down before it follows a leader or closes its store")
            }
            ShardInput::Alarm => {}
        }
        Ok(())
    }

    fn apply_dispatch(&mut self, dispatch: Dispatch) -> StoreResult<()> {
        let (mut events, mut grown) = (take(&mut self.events), take(&mut self.grown));
        let Environment { replica, traffic, outbox, now, .. } = &mut self.environment;
        replica.apply_dispatch(
            dispatch,
            &mut events,
            &mut outbox.outputs,
            |queue, entry, catalog| {
                grown.push(queue);
                traffic.count_incoming(entry, catalog, now.uptime);
            },
        )?;
        grown.sort_unstable();
        grown.dedup();
        for event in events.drain(..).chain(grown.drain(..).map(Event::QueueGrew)) {
            self.raise(&event);
        }
        (self.events, self.grown) = (events, grown);
        Ok(())
    }

    #[inline]
    fn complete(&mut self, outcome: Result<Stamp, Refusal>) {
        let completion = self.environment.outbox.completions.pop_front();
        match completion.expect("each append has a completion") {
            Completion::Send(ticket, sent) => {
                self.environment.context().answer_send(ticket, sent, outcome)
            }
            Completion::Then(then) => drop(self.run(|services, cx| then(services, cx, outcome))),
        }
    }

    /// From now on no request waits, and no decision stays unlogged.
    pub(super) fn begin_stop(&mut self) {
        self.environment.is_stopping = true;
        self.raise(&Event::Stopping);
    }

    /// Does a bounded amount of the work that is due, and moves all that is to be delivered into
    /// `outputs`. Returns the uptime at which to call again if no input comes.
    pub fn end_turn(&mut self, outputs: &mut Vec<Output>) -> Option<Duration> {
        let mut deadline = self.run(|services, cx| services.next_deadline(cx)).flatten();
        if deadline.is_some_and(|due| due <= self.now().uptime) {
            self.run(Services::tick);
            deadline = self.run(|services, cx| services.next_deadline(cx)).flatten();
        }
        self.run(|services, cx| services.publish_usage(cx));
        let outbox = &mut self.environment.outbox;
        let batches = outbox.appends.take_batches();
        outputs.extend(batches.map(|batch| Output::Commit(CommitInput::Append(batch))));
        outputs.append(&mut outbox.outputs);
        deadline
    }
}
