//! A process's part as a member of a replica set: what the server's drivers and threads do for it.

use super::MemoryDisk;
use super::process::{LogOwner, Process};
use super::set::SetPlanted;
use fastrand::Rng;
use ringmq::broker::{self, Output, Replica, ShardInput, routing};
use ringmq::disk::Disk;
use ringmq::model::{Now, ShardId, Tenure};
use ringmq::replica::wire::Message;
use ringmq::replica::{
    Address, DurableState, Job, Member, MemberInput, MemberOutput, Opened, RoleChange, SetStatus,
    StoreAccess,
};
use ringmq::store::replication::{FilePeer, FileRequest, FileServer};
use ringmq::store::{Layout, MemberStart, Recovered, StoreResult, StoreSettings};
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

pub(super) struct MemberRoles {
    pub member: Member,
    pub disk: MemoryDisk,
    pub layout: Layout,
    pub settings: StoreSettings,
    pub planted: Option<SetPlanted>,
    pub jobs: Vec<Job>,
    /// How many shards have yet to close before the store may be opened again.
    pub open_shards: usize,
    /// The disks of the members that it can reach now.
    pub reachable: BTreeMap<Address, MemoryDisk>,
    pub sent: Vec<(Address, Message)>,
    pub status: SetStatus,
    /// While its shards take requests.
    pub serving: Option<Tenure>,
    /// The cores that have been told to hand over, and have not drained yet.
    pub draining: Option<Tenure>,
    /// Under `SetPlanted::VoteBeforeSync`, a state that counts as saved.
    pub unsaved: Option<Box<DurableState>>,
    pub refusal: Option<String>,
}

/// A connection that may break at any request.
struct Peer {
    server: FileServer,
    rng: Rng,
}

impl FilePeer for Peer {
    fn ask(&mut self, request: FileRequest) -> io::Result<Vec<u8>> {
        match self.rng.u8(..60) {
            0 => Err(io::ErrorKind::ConnectionReset.into()),
            _ => self.server.answer(request).map_err(io::Error::other),
        }
    }
}

struct Access<'a> {
    roles: &'a MemberRoles,
    disk: Arc<dyn Disk>,
    rng: &'a mut Rng,
    now: Now,
}

impl StoreAccess for Access<'_> {
    type Shards = Vec<Replica>;

    fn connect(&mut self, address: &Address) -> io::Result<Box<dyn FilePeer>> {
        let disk = self.roles.reachable.get(address).ok_or(io::ErrorKind::ConnectionRefused)?;
        let server = FileServer::new(Arc::new(disk.clone()), self.roles.layout.clone());
        Ok(Box::new(Peer { server, rng: self.rng.fork() }))
    }

    fn recover(&mut self, member: Option<MemberStart>) -> StoreResult<(Vec<Replica>, Recovered)> {
        let MemberRoles { layout, settings, .. } = self.roles;
        broker::recover(&self.disk, layout, *settings, member, self.rng.u64(..), &|| true, self.now)
    }
}

impl MemberRoles {
    pub fn has_job(&self) -> bool {
        self.jobs.iter().any(|job| self.is_ready(job))
    }

    fn is_ready(&self, job: &Job) -> bool {
        self.open_shards == 0 || !matches!(job, Job::Reopen(_))
    }
}

impl Process {
    pub(super) fn member(&mut self) -> &mut MemberRoles {
        match &mut self.owner {
            LogOwner::Member(roles) => roles,
            LogOwner::Lone(_) => panic!("the broker is no member of a set"),
        }
    }

    pub(super) fn run_member(&mut self, now: Now, rng: &mut Rng) -> StoreResult<()> {
        let LogOwner::Member(roles) = &mut self.owner else { return Ok(()) };
        self.commit_inbox.drain(..).for_each(|input| roles.member.handle(input, now));
        while let Some(write) = roles.member.poll_write(now) {
            self.log.start_write(roles.member.committer().unwrap(), write, rng)?;
        }
        self.commit_due = roles.member.next_deadline();
        for output in Vec::from_iter(roles.member.take_outputs()) {
            self.deliver_for_member(output)?;
        }
        Ok(())
    }

    fn deliver_for_member(&mut self, output: MemberOutput) -> StoreResult<()> {
        let (shards, mut outputs) = (self.shard_count(), Vec::new());
        match output {
            MemberOutput::Commit(output) => outputs.push(routing::from_committer(output)),
            MemberOutput::Role(change) => {
                self.change_role(change);
                outputs = routing::for_role_change(change, shards);
            }
            MemberOutput::ClockOrigin(origin) => {
                outputs = routing::for_clock_origin(origin, shards)
            }
            MemberOutput::Send(to, message) => self.member().sent.push((to, message)),
            MemberOutput::Job(job) => {
                if matches!(job, Job::Reopen(_)) {
                    (self.helpers, self.member().open_shards) = (None, shards);
                    outputs.extend(
                        (0..shards).map(|id| Output::Shard(ShardId(id), ShardInput::Close)),
                    );
                }
                self.member().jobs.push(job);
            }
            MemberOutput::Status(status) => self.member().status = *status,
            MemberOutput::Refuse(cause) => self.member().refusal = Some(cause),
        }
        outputs.into_iter().try_for_each(|output| self.deliver(output))
    }

    fn change_role(&mut self, change: RoleChange) {
        let before = self.member().serving.take();
        match change {
            RoleChange::Lead { tenure, .. } => self.member().serving = Some(tenure),
            RoleChange::HandOver => {
                self.member().draining = before;
                for core in &mut self.cores {
                    let broker = core.broker.clone();
                    core.tasks.spawn(async move { drop(broker.stop().await) });
                }
            }
            RoleChange::Follow => {
                // The connections close, so no request gets an answer.
                self.member().draining = None;
                self.cores.iter_mut().for_each(|core| core.tasks = Default::default());
                self.sends.clear();
            }
        }
    }

    /// Ends a hand-over once every request has its answer.
    pub(super) fn finish_draining(&mut self) {
        let is_quiet = self.sends.is_empty() && self.cores.iter().all(|core| core.tasks.is_empty());
        if let Some(tenure) = self.member().draining.take_if(|_| is_quiet) {
            for core in &mut self.cores {
                let broker = core.broker.clone();
                broker.catch_up();
                core.tasks.spawn(async move { broker.finish_hand_over(tenure).await });
            }
        }
    }

    pub(super) fn run_job(&mut self, now: Now, rng: &mut Rng) -> StoreResult<()> {
        let roles = self.member();
        let ready =
            Vec::from_iter((0..roles.jobs.len()).filter(|&at| roles.is_ready(&roles.jobs[at])));
        let input = match roles.jobs.remove(rng.choice(ready).unwrap()) {
            Job::Save(state) => {
                let is_planted = roles.planted == Some(SetPlanted::VoteBeforeSync);
                let saved = if is_planted { roles.unsaved.replace(state) } else { Some(state) };
                saved.map(|state| state.write(&roles.disk, &roles.layout)).transpose()?;
                MemberInput::Saved
            }
            Job::Read(job) => MemberInput::Read(job.run(&roles.disk, &roles.layout)),
            Job::Reopen(job) => {
                roles.unsaved = None;
                let disk: Arc<dyn Disk> = Arc::new(roles.disk.clone());
                let access = &mut Access { roles, disk: disk.clone(), rng, now };
                let (reopened, opened) = job.run(&disk, &access.roles.layout.clone(), access)?;
                if let Some(Opened { shards, manager, cleaner }) = opened {
                    self.start_helpers(manager, cleaner);
                    self.reader.release();
                    for (id, replica) in shards.into_iter().enumerate() {
                        self.deliver(Output::Shard(
                            ShardId(id),
                            ShardInput::Open(Box::new(replica)),
                        ))?;
                    }
                }
                MemberInput::Reopened(Box::new(reopened))
            }
        };
        self.commit_inbox.push_back(input);
        Ok(())
    }
}
