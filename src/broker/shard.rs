//! One shard's state, and the few verbs from which features are built: tell, append and read.

use super::access::Failures;
use super::admin::stats::Traffic;
use super::admin::status::DailyCounters;
use super::catalog::Catalog;
use super::consume::assignment::Modes;
use super::consume::locks::Locks;
use super::consume::offsets::Offsets;
use super::consume::pop::Pops;
use super::consume::pull::{HeldPulls, Stops};
use super::mail::Task;
use super::membership::Membership;
use super::produce::dedup::Dedup;
use super::produce::send::{SendValidator, Sent, Ticket};
use super::produce::timers::Timers;
use super::produce::transactions::Transactions;
use super::{
    BrokerResult, BrokerSettings, ConnectionId, Notice, Output, ReadJob, Reply, ShardInput,
};
use crate::model::{Now, ShardId, TopicId, UnixMillis};
use crate::store::{
    AppendBuffer, CommitInput, Envelope, Origin, Plan, QueueKey, Refusal, ShardStore, StoreResult,
    StoreSettings, TopicChange,
};
use crate::wire::properties::Indexed;
use crate::wire::record::{Record, Stamp};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

type AfterAppend = Box<dyn FnOnce(&mut Shard, Result<Stamp, Refusal>) + Send>;

pub(super) enum Completion {
    /// The hot path, which allocates nothing.
    Send(Ticket, Sent),
    Then(AfterAppend),
}

/// An entry to append.
pub enum NewEntry<'a> {
    Record(Envelope, Record<'a>),
    Payload(Envelope, &'a [u8]),
}

pub struct Shard {
    pub(super) id: ShardId,
    pub(super) shard_count: usize,
    pub(super) owner_count: usize,
    pub(super) settings: Arc<BrokerSettings>,
    pub(super) now: Now,
    pub(super) is_replaying: bool,
    pub(super) is_stopping: bool,
    /// When the data folder was made, or restored from a backup.
    pub(super) folder_made_at: Option<UnixMillis>,
    pub(super) store: ShardStore,
    pub(super) appends: AppendBuffer,
    /// One for each append whose outcome is not back yet, in order.
    pub(super) completions: VecDeque<Completion>,
    pub(super) outputs: Vec<Output>,
    /// The queues that gained a message in the dispatch being applied.
    pub(super) grown: Vec<QueueKey>,

    pub(super) catalog: Catalog,
    pub(super) failed_sign_ins: Failures,
    pub(super) intake: SendValidator,
    pub(super) dedup: Dedup,
    pub(super) timers: Timers,
    pub(super) transactions: Transactions,
    pub(super) offsets: Offsets,
    pub(super) pulls: HeldPulls,
    pub(super) stops: Stops,
    pub(super) locks: Locks,
    pub(super) pops: Pops,
    pub(super) modes: Modes,
    pub(super) membership: Membership,
    pub(super) daily_counters: DailyCounters,
    pub(super) traffic: Traffic,
}

impl Shard {
    pub(super) fn new(
        id: ShardId,
        settings: Arc<BrokerSettings>,
        store: &StoreSettings,
        key_seed: u64,
        now: Now,
    ) -> Self {
        Self {
            id,
            shard_count: store.shards,
            owner_count: store.owners(),
            now,
            is_replaying: true,
            is_stopping: false,
            folder_made_at: None,
            store: ShardStore::new(store.tail_bytes),
            appends: AppendBuffer::new(id),
            completions: VecDeque::new(),
            outputs: Vec::new(),
            grown: Vec::new(),
            catalog: Catalog::default(),
            failed_sign_ins: Failures::default(),
            intake: SendValidator::new(&settings, id, key_seed),
            dedup: Dedup::default(),
            timers: Timers::new(store.shards),
            transactions: Transactions::default(),
            offsets: Offsets::default(),
            pulls: HeldPulls::default(),
            stops: Stops::default(),
            locks: Locks::default(),
            pops: Pops::default(),
            modes: Modes::default(),
            membership: Membership::default(),
            daily_counters: DailyCounters::default(),
            traffic: Traffic::default(),
            settings,
        }
    }

    pub fn id(&self) -> ShardId {
        self.id
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn set_now(&mut self, now: Now) {
        self.now = now;
        self.daily_counters.advance(now.wall, self.messages_passed());
    }

    /// An error is fatal: the log holds an entry that cannot be applied.
    pub fn handle(&mut self, mail: ShardInput) -> StoreResult<()> {
        match mail {
            ShardInput::Dispatch(dispatch) => self.apply_dispatch(dispatch)?,
            ShardInput::Outcomes(appends) => {
                for append in appends {
                    match self.completions.pop_front().expect("each append has a completion") {
                        Completion::Send(ticket, sent) => {
                            let sent = append.outcome.map(|stamp| Sent { stamp, ..sent });
                            self.finish_send(ticket, sent.map_err(Into::into));
                        }
                        Completion::Then(then) => then(self, append.outcome),
                    }
                }
            }
            ShardInput::View(update) => self.update_view(&update),
            ShardInput::Run(task) => task(self),
        }
        Ok(())
    }

    /// The uptime at which `tick` has work.
    pub fn next_deadline(&self) -> Option<Duration> {
        let deadlines = [
            self.pulls.next_deadline(),
            self.transactions.next_deadline(),
            self.dedup.next_deadline(),
            self.next_timer_deadline(),
            self.offsets.next_deadline(),
            self.locks.next_deadline(),
            self.pops.next_deadline(),
            self.membership.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Does a bounded amount of the work that is due.
    pub fn tick(&mut self) {
        self.expire_pulls();
        self.check_transactions();
        self.forget_old_keys();
        self.tick_timers();
        self.log_due_offsets();
        self.expire_locks();
        self.serve_due_pops();
        self.expire_members();
    }

    /// Ends what waits for a connection that has closed.
    pub(super) fn forget_connection(&mut self, connection: ConnectionId) {
        self.release_pulls(Some(connection));
        self.release_pops_of(connection);
        self.traffic.remove_puller(connection);
        self.remove_members_of(connection);
    }

    /// Answers all that is held, and logs all that is not logged yet.
    pub(super) fn begin_stop(&mut self) {
        self.is_stopping = true;
        self.release_pulls(None);
        self.stop_pops();
        self.log_offsets();
    }

    /// Moves all that is to be delivered into `into`. Appends leave as whole batches.
    pub fn take_outputs(&mut self, into: &mut Vec<Output>) {
        into.extend(
            self.appends.take_batches().map(|batch| Output::Commit(CommitInput::Append(batch))),
        );
        into.append(&mut self.outputs);
    }

    pub(super) fn owner_of(&self, topic: TopicId) -> ShardId {
        topic.owner(self.owner_count)
    }

    /// Runs a task on a shard: at once, if it is this one.
    pub(super) fn tell(&mut self, shard: ShardId, task: impl FnOnce(&mut Self) + Send + 'static) {
        if shard == self.id {
            task(self);
        } else {
            self.outputs.push(Output::Shard(shard, ShardInput::Run(Box::new(task))));
        }
    }

    pub(super) fn notify(&mut self, connection: ConnectionId, notice: Notice) {
        self.tell(connection.shard, move |home| {
            home.outputs.push(Output::Notice(connection, notice))
        });
    }

    /// Comes before a change whose entry is `Origin::Optimistic`, since that cannot be taken back.
    pub(super) fn check_log_has_room(&self) -> BrokerResult<()> {
        if self.store.is_log_full() { Err(Refusal::DiskFull.into()) } else { Ok(()) }
    }

    /// Stores the entries together or not at all. `then` gets the first one's stamp, after every
    /// shard has been handed the entries. With no entries, it waits for all earlier appends.
    pub(super) fn append(
        &mut self,
        origin: Origin,
        change: Option<TopicChange>,
        entries: &[NewEntry<'_>],
        then: impl FnOnce(&mut Self, Result<Stamp, Refusal>) + Send + 'static,
    ) {
        let bytes = entries.iter().map(|entry| match entry {
            NewEntry::Record(_, record) => AppendBuffer::entry_bytes(record.encoded_len()),
            NewEntry::Payload(_, payload) => AppendBuffer::entry_bytes(payload.len()),
        });
        self.appends.begin(origin, change, bytes.sum());
        for entry in entries {
            match entry {
                NewEntry::Record(envelope, record) => {
                    self.appends.put_record(*envelope, record, &Indexed::of(record.properties));
                }
                NewEntry::Payload(envelope, payload) => {
                    self.appends.put_payload(*envelope, payload)
                }
            }
        }
        self.completions.push_back(Completion::Then(Box::new(then)));
    }

    /// Sends `outcome` once all that this shard has appended is stored, or else the refusal.
    pub(super) fn reply_once_stored(&mut self, reply: Reply<()>, outcome: BrokerResult<()>) {
        self.append(Origin::Broker, None, &[], |shard, stored| {
            reply.send(shard, stored.map_err(Into::into).and(outcome))
        });
    }

    /// Calls `then` at once if the answer is in memory, and else when a helper has read it.
    pub(super) fn read<T: Send + 'static>(
        &mut self,
        plan: Plan<T>,
        then: impl FnOnce(&mut Self, BrokerResult<T>) + Send + 'static,
    ) {
        match plan {
            Plan::Ready(answer) => then(self, Ok(answer)),
            Plan::OnDisk(read) => self.outputs.push(Output::Read(ReadJob {
                shard: self.id,
                read: Box::new(move |reader| -> Task {
                    let answer = read(reader).map_err(Into::into);
                    Box::new(move |shard| then(shard, answer))
                }),
            })),
        }
    }
}
