//! Opens links to other members.

use super::blocking::finish_now;
use super::credentials::Credentials;
use super::error::{LogLimit, Mismatch};
use super::handshake::set_options;
use super::names::{self, Names};
use super::{BlockingLink, CredentialsError, LinkError, Purpose};
use crate::replica::SetHandle;
use crate::runtime::{Stream, within};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const CONNECT_TIME: Duration = Duration::from_secs(1);
const HANDSHAKE_TIME: Duration = Duration::from_secs(3);
/// Longer than a member waits between its tries, at the usual election timeout.
const PROBLEM_TIME: Duration = Duration::from_secs(2);
/// After an election every relay dials at once. They take turns, so that the leader's peer port has
/// room for all members' handshakes, and none of them times out behind the others.
const RELAY_HANDSHAKES: usize = 32;

/// This member's means to open links, and to check those that others open.
#[derive(Clone)]
pub struct Dialer(Arc<Shared>);

struct Shared {
    credentials: Option<Credentials>,
    set: SetHandle,
    names: Names,
    /// Holds one item for each relay that may start its handshake now.
    turns: (flume::Sender<()>, flume::Receiver<()>),
    logged_dials: LogLimit,
    logged_refusals: LogLimit,
    last_mismatch: Mutex<Option<(Instant, String)>>,
}

struct Turn<'a>(&'a flume::Sender<()>);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // The dialer holds the receiver, so this cannot fail.
        let _ = self.0.send(());
    }
}

impl Dialer {
    /// Without a secret, links are cleartext, and only to and from loopback.
    pub fn new(secret: Option<&[u8]>, set: SetHandle) -> Result<Self, CredentialsError> {
        let turns = flume::unbounded();
        (0..RELAY_HANDSHAKES).for_each(|_| drop(Turn(&turns.0)));
        Ok(Self(Arc::new(Shared {
            credentials: secret.map(Credentials::new).transpose()?,
            set,
            names: Names::default(),
            turns,
            logged_dials: LogLimit::default(),
            logged_refusals: LogLimit::default(),
            last_mismatch: Mutex::default(),
        })))
    }

    pub fn set(&self) -> &SetHandle {
        &self.0.set
    }

    /// Whether links use TLS, and so cost `TLS_SESSION_MEMORY` each.
    pub fn is_tls(&self) -> bool {
        self.0.credentials.is_some()
    }

    pub(super) fn credentials(&self) -> Option<&Credentials> {
        self.0.credentials.as_ref()
    }

    /// Opens a link to `host:port` from an executor. A mismatch is logged. A relay first waits for its
    /// turn, so its caller needs a deadline of its own; the future may be dropped at any point.
    pub async fn dial(&self, address: &str, purpose: Purpose) -> Result<Stream, LinkError> {
        let (free_turns, turns) = &self.0.turns;
        let _turn = match purpose {
            Purpose::Relay(_) => turns.recv_async().await.ok().map(|()| Turn(free_turns)),
            _ => None,
        };
        // Boxed, or the task of every relay would keep room for it.
        let link = Box::pin(async {
            let mut stream = self.connect(address, &purpose).await?;
            let handshake = within(HANDSHAKE_TIME, self.introduce(&mut stream, purpose));
            handshake.await.ok_or(LinkError::TimedOut)??;
            Ok(stream)
        });
        link.await.inspect_err(|error| self.log_failed_dial(address, error))
    }

    /// Like `dial`, for a helper thread.
    pub fn dial_blocking(
        &self,
        address: &str,
        purpose: Purpose,
    ) -> Result<BlockingLink, LinkError> {
        let link = self.connect_blocking(address).and_then(|socket| {
            set_options(&socket, &purpose)?;
            let mut link = BlockingLink::new(Stream::cleartext(socket))?;
            let handshake = async {
                link.stream.write_all(&self.preface()).await?;
                self.introduce(&mut link.stream, purpose).await
            };
            finish_now(handshake).ok_or(LinkError::TimedOut)??;
            Ok(link)
        });
        link.inspect_err(|error| self.log_failed_dial(address, error))
    }

    /// Connects to the first of the name's addresses that answers, and sends the preface.
    async fn connect(&self, address: &str, purpose: &Purpose) -> Result<Stream, LinkError> {
        let mut failure = LinkError::TimedOut;
        for target in self.0.names.find(address).await? {
            let attempt = async {
                self.check_network(target)?;
                let stream = start_connecting(target, purpose)?;
                // A write waits until the connection is made, and reports its failure.
                stream.write_all(&self.preface()).await?;
                Ok(stream)
            };
            match within(CONNECT_TIME, attempt).await.unwrap_or(Err(LinkError::TimedOut)) {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn connect_blocking(&self, address: &str) -> Result<TcpStream, LinkError> {
        let mut failure = LinkError::TimedOut;
        for target in names::look_up(address).map_err(LinkError::Name)? {
            let allowed = self.check_network(target).map_err(LinkError::from);
            match allowed.and_then(|()| Ok(TcpStream::connect_timeout(&target, CONNECT_TIME)?)) {
                Ok(socket) => return Ok(socket),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn log_failed_dial(&self, address: &str, error: &LinkError) {
        let LinkError::Mismatch(cause) = *error else { return };
        let text = format!("cannot link to the member {}: {error}", address.escape_debug());
        if self.0.logged_dials.allows(cause) {
            tracing::warn!("{text}");
        }
        // A member that ends during a handshake looks like another kind of port.
        if cause != Mismatch::NotPeerPort {
            *self.last_mismatch() = Some((Instant::now(), text));
        }
    }

    fn last_mismatch(&self) -> MutexGuard<'_, Option<(Instant, String)>> {
        self.0.last_mismatch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why a link has lately failed, if only an operator can cure that.
    pub fn problem(&self) -> Option<String> {
        let last = self.last_mismatch();
        last.as_ref().filter(|it| it.0.elapsed() < PROBLEM_TIME).map(|it| it.1.clone())
    }

    pub(super) fn log_refusal(&self, from: SocketAddr, error: &LinkError) {
        if matches!(*error, LinkError::Mismatch(cause) if self.0.logged_refusals.allows(cause)) {
            tracing::warn!("refusing {from} at the peer port: {error}");
        }
    }
}

fn start_connecting(target: SocketAddr, purpose: &Purpose) -> io::Result<Stream> {
    let family = if target.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket =
        TcpStream::from(rustix::net::socket_with(family, SocketType::STREAM, flags, None)?);
    set_options(&socket, purpose)?;
    match rustix::net::connect(&socket, &target) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    let mut stream = Stream::cleartext(socket);
    if *purpose == Purpose::Messages {
        stream.exempt_from_trimming();
    }
    Ok(stream.attach())
}
