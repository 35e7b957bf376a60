//! What a service sees of its shard, and the few things that it can do: append, read and tell.
//!
//! Continuations get all the services, since they run when no service is borrowed. Those for this
//! shard run in order, as soon as the present call has returned.

use super::messages::{
    ClientOutput, ConnectionId, Notice, Output, ReadJob, Reply, ShardInput, Task,
};
use super::service::Service;
use crate::broker::admin::stats::Traffic;
use crate::broker::catalog::Catalog;
use crate::broker::features::FeatureStates;
use crate::broker::membership::GroupViews;
use crate::broker::produce::send::{Sent, Ticket};
use crate::broker::usage::Usage;
use crate::broker::{BrokerError, BrokerResult, BrokerSettings, Event, Services, ShardLayout};
use crate::model::{Now, ShardId, Tenure, TopicId, UnixMillis};
use crate::store::{
    AppendBuffer, CleanerInput, Envelope, FirstOffsets, Origin, Plan, Refusal, ShardStore,
    TopicChange, trim_inputs,
};
use crate::wire::properties::Indexed;
use crate::wire::record::{Record, Stamp};
use std::collections::VecDeque;
use std::sync::Arc;

type AfterAppend = dyn FnOnce(&mut Services, &mut Context<'_>, Result<Stamp, Refusal>) + Send;

/// What to do when an append's outcome is back.
pub(in crate::broker) enum Completion {
    /// Answers a send. This is the hot path, which allocates nothing.
    Send(Ticket, Sent),
    Then(Box<AfterAppend>),
}

/// An entry to append.
pub(in crate::broker) enum NewEntry<'a> {
    Record(Envelope, Record<'a>),
    Payload(Envelope, &'a [u8]),
}

/// What the services have set in motion.
pub(super) struct Outbox {
    pub tenure: Tenure,
    pub appends: AppendBuffer,
    /// One for each append whose outcome is not back yet, in order.
    pub completions: VecDeque<Completion>,
    pub outputs: Vec<Output>,
    pub follow_ups: VecDeque<Task>,
    pub sends_answered: u64,
}

impl Outbox {
    pub fn new(shard: ShardId, tenure: Tenure) -> Self {
        let (completions, outputs, follow_ups) = Default::default();
        let appends = AppendBuffer::new(shard, tenure);
        Self { tenure, appends, completions, outputs, follow_ups, sends_answered: 0 }
    }
}

/// What a shard's services are started with. Only the settings change while they run.
pub(in crate::broker) struct Startup {
    pub settings: Arc<BrokerSettings>,
    /// Random. It is part of the unique keys that the broker makes.
    pub key_seed: u64,
    /// When the data folder was made, or restored from a backup.
    pub folder_made_at: Option<UnixMillis>,
    /// The store was of format 1 until this start.
    pub is_upgraded: bool,
}

pub(in crate::broker) struct Context<'a> {
    pub now: Now,
    pub layout: ShardLayout,
    pub is_stopping: bool,
    pub startup: &'a Startup,
    pub settings: &'a BrokerSettings,
    pub catalog: &'a Catalog,
    pub state: &'a FeatureStates,
    pub store: &'a ShardStore,
    /// What each group's members want. Only `membership` can change it.
    pub views: &'a mut GroupViews,
    pub traffic: &'a mut Traffic,
    pub usage: &'a mut Usage,
    pub(super) outbox: &'a mut Outbox,
}

impl Context<'_> {
    /// Whether these services are a replica set's.
    pub fn is_member(&self) -> bool {
        self.outbox.tenure != Tenure::default()
    }

    /// A topic may be deleted while a request for it travels between cores.
    pub fn check_topic_exists(&self, topic: TopicId) -> BrokerResult<()> {
        self.catalog.topic_by_id(topic).map(drop).ok_or(Refusal::NoTopic.into())
    }

    /// Comes before a decision that is logged as `Origin::Optimistic`, which cannot be taken back.
    pub fn check_log_has_room(&self) -> BrokerResult<()> {
        if self.store.is_log_full() { Err(Refusal::DiskFull.into()) } else { Ok(()) }
    }

    /// Runs a task with the services of a shard, which may be this one.
    pub fn tell(
        &mut self,
        shard: ShardId,
        task: impl FnOnce(&mut Services, &mut Context<'_>) + Send + 'static,
    ) {
        let (task, tenure) = (Task(Box::new(task)), self.outbox.tenure);
        match shard == self.layout.id {
            true => self.outbox.follow_ups.push_back(task),
            false => self.outbox.outputs.push(Output::Shard(shard, ShardInput::Run(tenure, task))),
        }
    }

    /// `tell`, for this shard.
    pub fn defer(&mut self, task: impl FnOnce(&mut Services, &mut Context<'_>) + Send + 'static) {
        self.tell(self.layout.id, task);
    }

    /// `tell`, for a task that needs no service. On this shard it runs at once.
    #[inline]
    pub fn run_on(&mut self, shard: ShardId, task: impl FnOnce(&mut Context<'_>) + Send + 'static) {
        if shard == self.layout.id { task(self) } else { self.tell(shard, |_, cx| task(cx)) }
    }

    pub fn raise_on(&mut self, shard: ShardId, event: Event) {
        self.tell(shard, move |services, cx| services.on_event(cx, &event));
    }

    pub fn raise(&mut self, event: Event) {
        self.raise_on(self.layout.id, event);
    }

    #[inline]
    fn tell_client(&mut self, connection: ConnectionId, output: ClientOutput) {
        self.run_on(connection.shard, |home| home.outbox.outputs.push(Output::Client(output)));
    }

    pub fn notify(&mut self, connection: ConnectionId, notice: Notice) {
        self.tell_client(connection, ClientOutput::Notice(connection, notice));
    }

    /// `finish_send`, once the send's append has its outcome.
    #[inline]
    pub fn answer_send(&mut self, ticket: Ticket, sent: Sent, outcome: Result<Stamp, Refusal>) {
        match outcome {
            Ok(stamp) => self.finish_send(ticket, Ok(Sent { stamp, ..sent })),
            Err(refusal) => self.fail_send(ticket, Some(sent.topic), refusal.into()),
        }
    }

    /// `finish_send`, for a send that has failed. It counts a refusal.
    pub fn fail_send(&mut self, ticket: Ticket, topic: Option<TopicId>, error: BrokerError) {
        self.note_refusal(&error, topic, ticket.user);
        self.finish_send(ticket, Err(error));
    }

    /// Gives a send its outcome, from any shard.
    #[inline]
    pub fn finish_send(&mut self, ticket: Ticket, outcome: BrokerResult<Sent>) {
        self.outbox.sends_answered += 1;
        self.tell_client(ticket.connection, ClientOutput::Sent(ticket, outcome));
    }

    /// Stores the entries together or not at all. `then` gets the first one's stamp, after every
    /// shard has been handed the entries.
    pub fn append(
        &mut self,
        origin: Origin,
        entries: &[NewEntry<'_>],
        then: impl FnOnce(&mut Services, &mut Context<'_>, Result<Stamp, Refusal>) + Send + 'static,
    ) {
        self.append_with_change(origin, None, entries, then);
    }

    /// `append`, with a change to the commit core's table of topics.
    pub fn append_with_change(
        &mut self,
        origin: Origin,
        change: Option<TopicChange>,
        entries: &[NewEntry<'_>],
        then: impl FnOnce(&mut Services, &mut Context<'_>, Result<Stamp, Refusal>) + Send + 'static,
    ) {
        let bytes = entries.iter().map(|entry| match entry {
            NewEntry::Record(_, record) => AppendBuffer::entry_bytes(record.encoded_len()),
            NewEntry::Payload(_, payload) => AppendBuffer::entry_bytes(payload.len()),
        });
        let appends = &mut self.outbox.appends;
        appends.begin(origin, change, bytes.sum());
        for entry in entries {
            match entry {
                NewEntry::Record(envelope, record) => {
                    appends.put_record(*envelope, record, &Indexed::of(record.properties));
                }
                NewEntry::Payload(envelope, payload) => appends.put_payload(*envelope, payload),
            }
        }
        self.outbox.completions.push_back(Completion::Then(Box::new(then)));
    }

    /// Logs a decision that the service has acted on already, and that nobody waits for.
    pub fn log_decision(&mut self, envelope: Envelope, payload: &[u8]) {
        self.append(Origin::Optimistic, &[NewEntry::Payload(envelope, payload)], |_, _, _| {});
    }

    /// Raises first offsets, even while other appends wait for room. Returns how many entries that
    /// takes. They have no outcome, and each gives an `Event::Trimmed`.
    pub fn log_trim(&mut self, topic: TopicId, firsts: &FirstOffsets) -> usize {
        let before = self.outbox.outputs.len();
        let trims = trim_inputs(self.outbox.tenure, topic, firsts);
        self.outbox.outputs.extend(trims.map(Output::Commit));
        self.outbox.outputs.len() - before
    }

    pub fn tell_cleaner(&mut self, input: CleanerInput) {
        self.outbox.outputs.push(Output::Cleaner(input));
    }

    /// Appends a producer's records, of about `bytes` in all, which `put` writes.
    #[inline]
    pub fn append_sent(&mut self, bytes: usize, put: impl FnOnce(&mut AppendBuffer) -> Completion) {
        self.outbox.appends.begin(Origin::Producer, None, bytes);
        let completion = put(&mut self.outbox.appends);
        self.outbox.completions.push_back(completion);
    }

    /// Runs `then` once all that this shard has appended so far is stored or refused.
    pub fn after_appends(
        &mut self,
        then: impl FnOnce(&mut Services, &mut Context<'_>) + Send + 'static,
    ) {
        self.append(Origin::Broker, &[], |services, cx, _| then(services, cx));
    }

    /// Sends `outcome` once all that this shard has appended is stored, or else the refusal.
    pub fn reply_once_stored<T: Send + 'static>(
        &mut self,
        reply: Reply<T>,
        outcome: BrokerResult<T>,
    ) {
        self.append(Origin::Broker, &[], |_, cx, stored| {
            reply.send(cx, stored.map_err(Into::into).and(outcome))
        });
    }

    pub fn has_appends_in_flight(&self) -> bool {
        !self.outbox.completions.is_empty()
    }

    /// Carries out a read, on a helper thread unless the answer is in memory.
    pub fn read<T: Send + 'static>(
        &mut self,
        plan: Plan<T>,
        then: impl FnOnce(&mut Services, &mut Context<'_>, BrokerResult<T>) + Send + 'static,
    ) {
        match plan {
            Plan::Ready(answer) => self.defer(|services, cx| then(services, cx, Ok(answer))),
            Plan::OnDisk(read) => self.outbox.outputs.push(Output::Read(ReadJob {
                shard: self.layout.id,
                tenure: self.outbox.tenure,
                read: Box::new(move |reader| {
                    let answer = read(reader).map_err(Into::into);
                    Task(Box::new(move |services, cx| then(services, cx, answer)))
                }),
            })),
        }
    }
}
