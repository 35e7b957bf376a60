//! What the server does for a member of a replica set, and for no lone broker.

mod driver;
mod file_link;
mod plan;
mod stopping;
mod store_thread;
mod transport;

pub(super) use driver::{MemberDriver, MemberParts};
pub use plan::{PeerPlan, PeersError, check_peers};
pub(super) use stopping::leave;

use super::channels::{Channels, CommitMessage};
use super::helpers::StoreInboxes;
use super::listen::Acceptor;
use super::reconfigure::SharedRetention;
use super::shard_driver::Control;
use super::{ServeError, peer_port, random};
use crate::broker::admin::describe::known_kinds;
use crate::config::ServeConfig;
use crate::disk::RealDisk;
use crate::peer::Dialer;
use crate::replica::{
    DurableState, Member, MemberInput, MemberSettings, Profile, ReadJob, SetHandle, SetStatus,
};
use crate::runtime::{self, Clock};
use crate::store::replication::FileServer;
use crate::store::{Layout, StoreSettings};
use flume::Sender;
use std::net::TcpListener;
use std::sync::Arc;
use store_thread::StoreThread;

/// For the links to six other members, and for files that are being copied.
pub(super) const DESCRIPTORS: u64 = 64;

/// A member that has not been started.
pub(super) struct NewMember {
    member: Member,
    pub dialer: Dialer,
    layout: Layout,
    settings: StoreSettings,
    retention: SharedRetention,
}

/// A lone broker would add frames that the set knows nothing of.
pub(super) fn check_is_lone(layout: &Layout) -> Result<(), ServeError> {
    match layout.replica().exists() {
        true => Err(ServeError::MemberWithoutPeers(layout.root().into())),
        false => Ok(()),
    }
}

impl NewMember {
    /// The ports are those of `Profile`, in its order.
    pub fn new(
        config: &ServeConfig,
        plan: PeerPlan,
        [namesrv_port, broker_port, grpc_port, http_port]: [u16; 4],
        (settings, retention): (StoreSettings, SharedRetention),
        commit: Sender<CommitMessage>,
        clock: Clock,
    ) -> Result<Self, ServeError> {
        let PeerPlan { address, peers, host, secret, .. } = plan;
        let advertise = config.advertise.as_ref();
        let profile = Profile {
            version: env!("CARGO_PKG_VERSION").into(),
            host: advertise.map_or(host, |it| it.host.clone()),
            namesrv_port,
            broker_port: advertise.and_then(|it| it.port).unwrap_or(broker_port),
            grpc_port,
            http_port,
        };
        let layout = Layout::new(&config.data_dir);
        let state = DurableState::read(&RealDisk, &layout)?.unwrap_or(DurableState::new(random()?));
        let status =
            SetStatus { address: address.clone(), set_id: state.set_id, ..SetStatus::default() };
        let handle = SetHandle::new(status, move |command, reply| {
            drop(commit.send(CommitMessage::Member(Box::new(MemberInput::Command(command, reply)))))
        });
        let dialer = Dialer::new(secret.as_deref(), handle)?;
        let member_settings = MemberSettings {
            address,
            peers,
            election_timeout: config.election_timeout,
            kinds: known_kinds(),
            profile,
        };
        let member = Member::new(member_settings, state, random()?, clock.now());
        Ok(Self { member, dialer, layout, settings, retention })
    }

    /// Starts the threads that do the member's jobs.
    pub fn start(
        self,
        channels: &Channels,
        inboxes: StoreInboxes,
        cores: Vec<Sender<Control>>,
        clock: Clock,
    ) -> Result<MemberParts, ServeError> {
        let Self { member, dialer, layout, settings, retention } = self;
        let ((store_jobs, for_store), (read_jobs, for_reading)) =
            (flume::unbounded(), flume::unbounded());
        let copied_bytes = Arc::default();
        let (reader_layout, reader_channels) = (layout.clone(), channels.clone());
        let read = move |job: ReadJob| {
            let outcome = MemberInput::Read(job.run(&RealDisk, &reader_layout));
            reader_channels.to_commit(CommitMessage::Member(Box::new(outcome)));
        };
        runtime::spawn_helper("frames", move || for_reading.iter().for_each(read))
            .map_err(ServeError::Thread)?;
        let thread = StoreThread {
            layout,
            settings,
            retention,
            dialer: dialer.clone(),
            channels: channels.clone(),
            inboxes,
            copied_bytes: Arc::clone(&copied_bytes),
            clock,
        };
        runtime::spawn_helper("member", move || thread.run(&for_store))
            .map_err(ServeError::Thread)?;
        Ok(MemberParts { member, dialer, store_jobs, read_jobs, cores, copied_bytes })
    }
}

pub(super) fn open_peer_port(
    listener: TcpListener,
    dialer: Dialer,
    layout: Layout,
    channels: Channels,
    acceptor: Acceptor,
) -> Result<(), ServeError> {
    let is_tls = dialer.is_tls();
    let handlers = peer_port::Handlers {
        messages: Box::new(move |link| channels.to_commit(CommitMessage::Link(Box::new(link)))),
        files: Box::new(move |link| {
            file_link::serve(link, FileServer::new(Arc::new(RealDisk), layout.clone()))
        }),
        relay: Box::new(move |header| {
            let (permit, acceptor) = (acceptor.relay_permit(is_tls)?, acceptor.clone());
            Some(Box::new(move |link| acceptor.serve_relayed(header, link, permit)))
        }),
    };
    peer_port::start(listener, dialer, handlers).map_err(ServeError::Thread)
}
