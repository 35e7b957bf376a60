//! Accepts connections, and distributes them over the cores that run shards.

use super::ServeError;
use super::adapters::Protocol;
use super::roles::Placement;
use super::shard_driver::Control;
use crate::api::budget::ConnectionPermit;
use crate::config::ServeConfig;
use crate::metrics::counters;
use crate::peer::RelayHeader;
use crate::runtime::{self, DetachedStream, Memory, Pool, TLS_SESSION_MEMORY, warn_rarely};
use flume::Sender;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::time::Duration;

/// std asks for 128, which a fleet of clients that reconnects at once overflows.
const BACKLOG: i32 = 4096;
const VIP_PORT_DISTANCE: u16 = 2;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const PAUSE_FOR_PERMIT: Duration = Duration::from_millis(10);
const MAX_CONNECTIONS: usize = 65_536;
/// The memory of an idle connection: its socket, its entry in epoll, its tasks and its session.
const CONNECTION_BYTES: usize = 8 << 10;
/// This many connections past the limit may be open at once, to be told why they are refused.
const MOST_REJECTED: usize = 16;
/// A packed broker (see `Placement::is_packed`) gives a new connection to its first core while that
/// core's budget for long polls has this much for each open connection. Beyond that, connections
/// need the second core's budget too.
const POLL_BYTES_WHEN_PACKED: usize = 256 << 10;

pub(super) fn bind(
    address: SocketAddr,
    flag: &'static str,
) -> Result<(TcpListener, SocketAddr), ServeError> {
    let bound = TcpListener::bind(address).and_then(|listener| {
        rustix::net::listen(&listener, BACKLOG)?;
        let address = listener.local_addr()?;
        Ok((listener, address))
    });
    bound.map_err(|source| ServeError::Listen { address, flag, source })
}

/// Binds RocketMQ's "VIP" port, which serves the same requests as the broker port. Only some
/// clients need it, so a failure is not fatal. If the kernel picked the broker port there is none,
/// since the neighbouring ports may be handed to others.
pub(super) fn bind_vip(config: &ServeConfig) -> Option<TcpListener> {
    let port = config.broker_port.checked_sub(VIP_PORT_DISTANCE);
    let port = port.filter(|&port| config.vip_channel && port > 0)?;
    match bind((config.listen, port).into(), "--broker-port") {
        Ok((listener, _)) => Some(listener),
        Err(error) => {
            tracing::warn!(
                "going on without the VIP port, which Java 4.4 and RocketMQ Dashboard dial: {error}"
            );
            None
        }
    }
}

/// All ports share one acceptor, so that the limits hold for the sum of their connections.
#[derive(Clone)]
pub(super) struct Acceptor {
    cores: Vec<Sender<Control>>,
    is_packed: bool,
    memory: &'static Memory,
    open: &'static Pool,
    rejected: &'static Pool,
}

impl Acceptor {
    pub fn new(cores: Vec<Sender<Control>>, placement: &Placement, descriptors: u64) -> Self {
        let descriptors = usize::try_from(descriptors).unwrap_or(usize::MAX);
        let rejected = MOST_REJECTED.min(descriptors / 4);
        let pool = |size| &*Box::leak(Box::new(Pool::new(size)));
        let open = pool(MAX_CONNECTIONS.min(descriptors - rejected));
        let (is_packed, memory) = (placement.is_packed(), placement.memory);
        Self { cores, is_packed, memory, open, rejected: pool(rejected) }
    }

    pub fn max_connections(&self) -> usize {
        self.open.size().min(self.memory.connections.size() / CONNECTION_BYTES)
    }

    fn take_permit(&self) -> Option<ConnectionPermit> {
        let (descriptor, memory) =
            self.open.take(1).zip(self.memory.connections.take(CONNECTION_BYTES))?;
        Some(ConnectionPermit { descriptor, memory: Some(memory) })
    }

    fn find_permit(&self, protocol: Protocol) -> Option<ConnectionPermit> {
        if let Some(permit) = self.take_permit() {
            return Some(permit);
        }
        counters::REFUSED_CONNECTIONS.add(1);
        warn_rarely!(
            open = self.open.used(),
            "refusing new connections: too many are open for the limits on memory and on open files"
        );
        let take_spare_permit =
            || Some(ConnectionPermit { descriptor: self.rejected.take(1)?, memory: None });
        let mut permit = take_spare_permit();
        // To close a Remoting connection unread would drop its one-way sends. So it waits, and
        // later ones wait in the kernel's backlog.
        while permit.is_none() && matches!(protocol, Protocol::Remoting) {
            std::thread::sleep(PAUSE_FOR_PERMIT);
            permit = self.take_permit().or_else(take_spare_permit);
        }
        permit
    }

    /// Room for a link over which another member relays a client. To wait for it would hold up the
    /// peer port.
    pub fn relay_permit(&self, is_tls: bool) -> Option<ConnectionPermit> {
        let bytes = CONNECTION_BYTES + if is_tls { TLS_SESSION_MEMORY } else { 0 };
        let Some((descriptor, memory)) = self.open.take(1).zip(self.memory.connections.take(bytes))
        else {
            counters::REFUSED_CONNECTIONS.add(1);
            warn_rarely!(
                open = self.open.used(),
                "refusing relayed connections: too many are open"
            );
            return None;
        };
        Some(ConnectionPermit { descriptor, memory: Some(memory) })
    }

    /// Gives such a link to a core.
    pub fn serve_relayed(
        &self,
        header: RelayHeader,
        stream: DetachedStream,
        permit: ConnectionPermit,
    ) {
        let share = self.memory.socket_bytes;
        runtime::size_socket_buffers(stream.socket().as_fd(), self.open.used(), share);
        let core = &self.cores[fastrand::usize(..self.cores.len())];
        drop(core.send(Control::ServeRelayed(header, stream, permit)));
    }

    pub fn run(self, listener: &TcpListener, protocol: Protocol) {
        let mut spare = File::open("/").ok();
        // Only Remoting connections can move to the second core when the first gets busy.
        let may_pack = self.is_packed && matches!(protocol, Protocol::Remoting);
        let most_packed = self.memory.poll_bytes_per_core / POLL_BYTES_WHEN_PACKED;
        for (accepted, next_core) in listener.incoming().zip(self.cores.iter().cycle()) {
            match accepted.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) {
                Ok(stream) => {
                    let Some(permit) = self.find_permit(protocol) else { continue };
                    let share = self.memory.socket_bytes;
                    runtime::size_socket_buffers(stream.as_fd(), self.open.used(), share);
                    let is_few = may_pack && self.open.used() <= most_packed;
                    let core = if is_few { &self.cores[0] } else { next_core };
                    drop(core.send(Control::Serve(protocol, stream, permit)));
                }
                Err(error) => {
                    warn_rarely!("cannot accept a connection: {error}");
                    let is_out = runtime::is_out_of_descriptors(&error);
                    if !(is_out && close_next(listener, &mut spare)) {
                        std::thread::sleep(PAUSE_AFTER_ERROR);
                    }
                }
            }
        }
    }
}

/// With no descriptor left, a client would wait in the backlog for ever. So the spare one is lent
/// for long enough to close its connection. Returns whether one was closed.
fn close_next(listener: &TcpListener, spare: &mut Option<File>) -> bool {
    let mut waiting = [PollFd::new(listener, PollFlags::IN)];
    let is_waiting = poll(&mut waiting, Some(&Timespec::default())).is_ok_and(|count| count > 0);
    let is_closed = is_waiting && spare.take().map(drop).is_some() && listener.accept().is_ok();
    if spare.is_none() {
        *spare = File::open("/").ok();
    }
    is_closed
}
