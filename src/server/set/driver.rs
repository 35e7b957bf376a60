//! Delivers a member's outputs, on the commit core.

use super::store_thread::StoreJob;
use super::transport::Transport;
use crate::broker::{Output, routing};
use crate::peer::Dialer;
use crate::replica::{Job, Member, MemberOutput, ReadJob, SetStatus};
use crate::runtime::DetachedStream;
use crate::server::channels::Channels;
use crate::server::fail;
use crate::server::shard_driver::Control;
use crate::store::CommitOutput;
use flume::Sender;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What moves to the commit core.
pub(in crate::server) struct MemberParts {
    pub(super) member: Member,
    pub(super) dialer: Dialer,
    pub(super) store_jobs: Sender<StoreJob>,
    pub(super) read_jobs: Sender<ReadJob>,
    pub(super) cores: Vec<Sender<Control>>,
    pub(super) copied_bytes: Arc<AtomicU64>,
}

pub(in crate::server) struct MemberDriver {
    parts: MemberParts,
    transport: Transport,
    channels: Channels,
    outputs: Vec<MemberOutput>,
}

impl MemberDriver {
    pub fn new(parts: MemberParts, channels: Channels) -> Self {
        let transport = Transport::new(parts.dialer.clone(), channels.clone());
        Self { parts, transport, channels, outputs: Vec::new() }
    }

    pub fn member(&mut self) -> &mut Member {
        &mut self.parts.member
    }

    pub fn accept(&mut self, link: DetachedStream) {
        self.transport.accept(link.attach());
    }

    pub fn deliver(&mut self, mut from_committer: impl FnMut(CommitOutput)) {
        let Self { parts, transport, channels, outputs } = self;
        let send_all =
            |all: Vec<Output>| all.into_iter().for_each(|output| channels.send(output, None));
        outputs.extend(parts.member.take_outputs());
        for output in outputs.drain(..) {
            match output {
                MemberOutput::Commit(output) => from_committer(output),
                MemberOutput::Role(change) => {
                    send_all(routing::for_role_change(change, channels.shards.len()))
                }
                MemberOutput::ClockOrigin(origin) => {
                    send_all(routing::for_clock_origin(origin, channels.shards.len()))
                }
                MemberOutput::Send(address, message) => transport.send(address, &message),
                MemberOutput::Job(Job::Save(state)) => {
                    drop(parts.store_jobs.send(StoreJob::Save(state)))
                }
                MemberOutput::Job(Job::Reopen(job)) => {
                    drop(parts.store_jobs.send(StoreJob::Reopen(job)))
                }
                MemberOutput::Job(Job::Read(job)) => drop(parts.read_jobs.send(job)),
                MemberOutput::Status(status) => parts.publish(*status),
                MemberOutput::Refuse(cause) => fail(cause),
            }
        }
    }
}

impl MemberParts {
    fn publish(&self, mut status: SetStatus) {
        status.problems.extend(self.dialer.problem());
        let set = self.dialer.set();
        let before =
            set.publish(SetStatus { copied_bytes: self.copied_bytes.load(Relaxed), ..status });
        if !before.routes_like(&set.status()) {
            self.cores.iter().for_each(|core| drop(core.send(Control::SetChanged)));
        }
    }
}
