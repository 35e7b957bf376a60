//! A non-blocking connection to a broker, which is dialled again when it breaks.

use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};
use ringmq::client::{Channel, Inbox, Tls};
use ringmq::wire::WireError;
use ringmq::wire::frame::Frame;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

use super::poller::{Poller, Token};
use crate::cluster::Broker;
use crate::measure::{Nanos, SECOND};

/// Large enough to spread a system call over hundreds of messages, small enough to stay cached.
const BUFFER_BYTES: usize = 256 << 10;
/// The thread waits for a TLS handshake, so after a break it gets little time, and few tries.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a dial may stay unanswered, and the pause after a failed handshake.
const REDIAL_PERIOD: Nanos = SECOND;
/// A long poll to a host that is cut off would otherwise wait for ever.
const KEEPALIVE_PERIOD: Duration = Duration::from_secs(3);
const KEEPALIVE_PROBES: u32 = 3;

pub struct Connection {
    address: SocketAddr,
    tls: Option<Tls>,
    stream: Option<Channel>,
    inbox: Inbox,
    /// Frames to be written.
    pub out: Vec<u8>,
    written: usize,
    /// Whether the poller watches the socket, and if so, whether for room to write too.
    watched: Option<bool>,
    /// Why the connection broke, until the owner takes the cause.
    failure: Option<String>,
    /// A socket that is still connecting.
    dialling: Option<TcpStream>,
    next_dial: Nanos,
}

impl Connection {
    pub fn connect(address: SocketAddr, tls: Option<Tls>, timeout: Duration) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&address, timeout)
            .and_then(|socket| open(socket, address, tls.as_ref(), timeout))
            .with_context(|| format!("cannot connect to the broker at {address}"))?;
        Ok(Self { stream: Some(stream), ..Self::down(address, tls) })
    }

    fn down(address: SocketAddr, tls: Option<Tls>) -> Self {
        Self {
            address,
            tls,
            stream: None,
            inbox: Inbox::with_capacity(BUFFER_BYTES),
            out: Vec::new(),
            written: 0,
            watched: None,
            failure: None,
            dialling: None,
            next_dial: 0,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn has_room(&self) -> bool {
        self.stream.is_some() && self.out.len() - self.written < BUFFER_BYTES
    }

    pub fn flush(&mut self) {
        let has_unsent = self.has_unsent();
        let Some(stream) = self.stream.as_mut().filter(|_| has_unsent) else { return };
        match stream.write(&self.out[self.written..]) {
            Ok(count) => self.written += count,
            Err(error) => return self.fail_unless_transient(&error),
        }
        if self.written >= self.out.len() - self.written {
            self.out.drain(..self.written);
            self.written = 0;
        }
    }

    /// Call it after each flush. It makes a system call only when something has changed.
    pub fn keep_watched(&mut self, poller: &Poller, token: Token) {
        let (before, wants_to_write) = (self.watched, self.has_unsent());
        let Some(stream) = self.stream.as_ref().filter(|_| before != Some(wants_to_write)) else {
            return;
        };
        match poller.watch(stream.socket(), token, before.is_none(), wants_to_write) {
            Ok(()) => self.watched = Some(wants_to_write),
            Err(error) => self.fail(format!("cannot watch it: {error}")),
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.out.is_empty() || self.stream.as_ref().is_some_and(Channel::has_unsent)
    }

    /// Whether there is something to read that a poll does not show.
    pub fn has_unread(&self) -> bool {
        self.stream.as_ref().is_some_and(Channel::has_unread)
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        let to_write = if self.has_unsent() { PollFlags::OUT } else { PollFlags::empty() };
        Some(PollFd::new(self.stream.as_ref()?.socket(), PollFlags::IN | to_write))
    }

    pub fn is_up(&self) -> bool {
        self.stream.is_some()
    }

    /// Reads once. Returns whether more is probably waiting.
    pub fn fill(&mut self) -> bool {
        match self.stream.as_mut().map(|stream| self.inbox.fill(stream)) {
            Some(Ok(0)) => self.fail("the broker closed it".to_owned()),
            Some(Ok(_)) => return self.inbox.was_filled(),
            Some(Err(error)) => self.fail_unless_transient(&error),
            None => {}
        }
        false
    }

    /// Hands each frame that has arrived to `handle`, with the buffer for what follows from it.
    pub fn each_frame(
        &mut self,
        mut handle: impl FnMut(Frame<'_>, &mut Vec<u8>) -> Result<(), WireError>,
    ) {
        let mut handle_all = || {
            while let Some(frame) = self.inbox.next_frame()? {
                handle(frame, &mut self.out)?;
            }
            Ok::<(), WireError>(())
        };
        if let Err(error) = handle_all() {
            self.fail(error.to_string());
        }
    }

    /// Like `each_frame`, for any protocol: `handle` returns how many bytes it has used.
    pub fn take_bytes(&mut self, handle: impl FnOnce(&[u8], &mut Vec<u8>) -> Result<usize>) {
        if let Err(error) = self.inbox.take(|bytes| handle(bytes, &mut self.out)) {
            self.fail(format!("{error:#}"));
        }
    }

    /// Why the connection broke, once for each break.
    pub fn take_failure(&mut self) -> Option<String> {
        self.failure.take()
    }

    /// Continues to reconnect a broken connection, without blocking on the dial. Returns whether it
    /// has just been restored.
    pub fn redial(&mut self, now: Nanos) -> bool {
        if self.is_up() {
            return false;
        }
        if now >= self.next_dial {
            self.dialling = start_dial(self.address).ok();
            self.next_dial = now + REDIAL_PERIOD;
        }
        let Some(socket) = self.dialling.take() else { return false };
        if socket.peer_addr().is_ok() {
            self.stream = open(socket, self.address, self.tls.as_ref(), HANDSHAKE_TIMEOUT).ok();
            self.next_dial = if self.is_up() { 0 } else { now + REDIAL_PERIOD };
            self.out.clear();
        } else if let Ok(None) = socket.take_error() {
            self.dialling = Some(socket);
        } else {
            self.next_dial = 0;
        }
        self.is_up()
    }

    fn fail_unless_transient(&mut self, error: &io::Error) {
        if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
            self.fail(error.to_string());
        }
    }

    pub fn fail(&mut self, cause: String) {
        (self.stream, self.failure, self.written) = (None, Some(cause), 0);
        self.watched = None;
        self.out.clear();
        self.inbox.clear();
    }
}

/// Opens `pool_size` connections to each broker, in the order of the brokers.
pub fn connect_all(
    brokers: &[Broker],
    pool_size: usize,
    timeout: Duration,
) -> Result<Vec<Connection>> {
    let each_slot = brokers.iter().flat_map(|broker| std::iter::repeat_n(broker, pool_size));
    each_slot
        .map(|broker| Connection::connect(broker.address, broker.tls.clone(), timeout))
        .collect()
}

/// Adds connections for new brokers, and replaces those whose broker has a new address. `redial`
/// connects them later.
pub fn follow(connections: &mut Vec<Connection>, brokers: &[Broker], pool_size: usize) {
    let each_slot = brokers.iter().flat_map(|broker| std::iter::repeat_n(broker, pool_size));
    for (index, Broker { address, tls, .. }) in each_slot.enumerate() {
        let Some(connection) = connections.get_mut(index) else {
            connections.push(Connection::down(*address, tls.clone()));
            continue;
        };
        if connection.address != *address {
            let failure = connection.is_up().then(|| "the broker has a new address".to_owned());
            *connection = Connection {
                failure: failure.or(connection.failure.take()),
                ..Connection::down(*address, tls.clone())
            };
        }
    }
}

fn start_dial(address: SocketAddr) -> io::Result<TcpStream> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = socket_with(family, SocketType::STREAM, flags, None)?;
    match rustix::net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}

fn open(
    stream: TcpStream,
    address: SocketAddr,
    tls: Option<&Tls>,
    timeout: Duration,
) -> io::Result<Channel> {
    // Dialling a closed local port for long enough connects a socket to itself.
    if stream.local_addr()? == address {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    stream.set_nonblocking(false)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, KEEPALIVE_PERIOD)?;
    sockopt::set_tcp_keepintvl(&stream, KEEPALIVE_PERIOD)?;
    sockopt::set_tcp_keepcnt(&stream, KEEPALIVE_PROBES)?;
    let channel = Channel::open(stream, &address.to_string(), tls, timeout)?;
    channel.socket().set_nonblocking(true)?;
    Ok(channel)
}
