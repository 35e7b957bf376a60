//! Accepts the links that other members open, and hands each over by its purpose.
//!
//! One thread runs all handshakes without blocking, so a connection that says nothing costs
//! only a descriptor. When too many are unproven, the oldest from the address that has the most is
//! closed. So strangers cannot keep a member out by holding connections open.

use crate::peer::{BlockingLink, Dialer, LinkError, Purpose, RelayHeader};
use crate::runtime::{self, DetachedStream, Pool, warn_rarely};
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// Enough for the relays that six other members may be dialling, and for their other links.
const MOST_UNPROVEN: usize = 256;
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const MOST_FILE_LINKS: usize = 8;
/// Few, so that the handshakes under way go on between the accepts of a flood.
const ACCEPTS_PER_ROUND: usize = 16;
const CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
/// The epoll key of the listener. Connections are numbered from 1, in the order of their arrival.
const LISTENER: u64 = 0;

pub type TakeLink = Box<dyn FnOnce(DetachedStream)>;

/// `messages` and `relay` are called on the port's thread, and must not block.
pub struct Handlers {
    pub messages: Box<dyn Fn(DetachedStream) + Send + Sync>,
    /// Each call has a thread of its own.
    pub files: Box<dyn Fn(BlockingLink) + Send + Sync>,
    /// Reserves room for the link, or gives `None`.
    pub relay: Box<dyn Fn(RelayHeader) -> Option<TakeLink> + Send + Sync>,
}

struct Port {
    listener: TcpListener,
    epoll: OwnedFd,
    dialer: Dialer,
    handlers: Arc<Handlers>,
    file_links: &'static Pool,
}

struct Unproven<'a> {
    from: SocketAddr,
    accepted_at: Instant,
    handshake: Pin<Box<dyn Future<Output = Result<(), LinkError>> + 'a>>,
}

pub fn start(listener: TcpListener, dialer: Dialer, handlers: Handlers) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let epoll = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
    let file_links = Box::leak(Box::new(Pool::new(MOST_FILE_LINKS)));
    let port = Port { listener, epoll, dialer, handlers: Arc::new(handlers), file_links };
    // It keeps the executors' priority, since a fail-over waits for these handshakes.
    std::thread::Builder::new().name("peer-port".into()).spawn(move || port.run()).map(drop)
}

impl Port {
    fn run(&self) {
        let (mut unproven, mut last_key) = (BTreeMap::new(), LISTENER);
        let mut events = Vec::with_capacity(MOST_UNPROVEN + 1);
        loop {
            let timeout = (!unproven.is_empty()).then_some(&CHECK_INTERVAL);
            // It fails only when a signal interrupts it.
            let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), timeout);
            for event in events.drain(..) {
                match event.data.u64() {
                    LISTENER => self.accept_some(&mut unproven, &mut last_key),
                    key => advance(&mut unproven, key),
                }
            }
            while let Some(oldest) = unproven.first_entry()
                && oldest.get().accepted_at.elapsed() > HANDSHAKE_TIME
            {
                let from = oldest.remove().from;
                warn_rarely!("closing {from} at the peer port: it did not prove itself in time");
            }
        }
    }

    fn accept_some<'a>(&'a self, unproven: &mut BTreeMap<u64, Unproven<'a>>, last_key: &mut u64) {
        for _ in 0..ACCEPTS_PER_ROUND {
            *last_key += 1;
            match self.accept(*last_key) {
                Ok(new) => drop(unproven.insert(*last_key, new)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => {
                    warn_rarely!("cannot accept a connection at the peer port: {error}");
                    return std::thread::sleep(PAUSE_AFTER_ERROR);
                }
            }
            if unproven.len() > MOST_UNPROVEN {
                make_room(unproven);
            }
        }
    }

    fn accept(&self, key: u64) -> io::Result<Unproven<'_>> {
        let (socket, from) = self.listener.accept()?;
        socket.set_nonblocking(true)?;
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.epoll, &socket, EventData::new_u64(key), interest)?;
        let handshake = Box::pin(self.serve(socket, from));
        Ok(Unproven { from, accepted_at: Instant::now(), handshake })
    }

    async fn serve(&self, socket: TcpStream, from: SocketAddr) -> Result<(), LinkError> {
        let incoming = self.dialer.accept(socket, from).await?;
        let purpose = incoming.purpose;
        let Some(place) = self.file_links.take((purpose == Purpose::Files).into()) else {
            return Ok(incoming.refuse_as_busy().await?);
        };
        // A relay that was admitted and then dropped could not tell what became of its sends.
        let take_relay = match purpose {
            Purpose::Relay(header) => match (self.handlers.relay)(header) {
                None => return Ok(incoming.refuse_as_busy().await?),
                take => take,
            },
            _ => None,
        };
        let stream = incoming.admit().await?;
        epoll::delete(&self.epoll, stream.socket()).map_err(io::Error::from)?;
        match purpose {
            Purpose::Messages => (self.handlers.messages)(stream),
            Purpose::Relay(_) => {
                if let Some(take) = take_relay {
                    take(stream);
                }
            }
            Purpose::Files => {
                let (link, handlers) = (BlockingLink::new(stream)?, self.handlers.clone());
                runtime::spawn_helper("peer-files", move || {
                    (handlers.files)(link);
                    drop(place);
                })?;
            }
        }
        Ok(())
    }
}

fn advance(unproven: &mut BTreeMap<u64, Unproven<'_>>, key: u64) {
    let Some(Unproven { from, handshake, .. }) = unproven.get_mut(&key) else { return };
    let polled = handshake.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    // The dialer has logged a mismatch, and a health check that only connects is worth no line.
    let has_left = |error: &io::Error| {
        use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
    };
    match polled {
        Poll::Pending => return,
        Poll::Ready(Err(LinkError::Io(error))) if !has_left(&error) => {
            warn_rarely!("the handshake of {from} at the peer port failed: {error}");
        }
        Poll::Ready(_) => {}
    }
    unproven.remove(&key);
}

fn make_room(unproven: &mut BTreeMap<u64, Unproven<'_>>) {
    let mut counts = HashMap::<IpAddr, usize>::new();
    unproven.values().for_each(|one| *counts.entry(one.from.ip()).or_default() += 1);
    // Of equal ones this gives the last, which is the oldest.
    let worst = unproven.iter().rev().max_by_key(|(_, one)| counts[&one.from.ip()]);
    if let Some((&key, &Unproven { from, .. })) = worst {
        warn_rarely!("closing {from} at the peer port: too many have yet to prove themselves");
        unproven.remove(&key);
    }
}
