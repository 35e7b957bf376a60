//! The memory budget that the connections of one core share, whatever their protocol.
//!
//! A request takes credit when it is read, and returns it when it is answered. Long polls and
//! unread replies are counted separately, so that neither can use up the room for requests.

use crate::metrics::counters;
use crate::model::fairness;
use crate::runtime::{Lease, Memory, warn_rarely};
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::task::Waker;
use std::time::Duration;

pub const TOO_MANY_REQUESTS: &str = "too many requests are waiting for their answers";
pub const TOO_MUCH_INPUT: &str = "too many large or slow requests are arriving at once";
pub const TOO_MANY_REPLIES: &str = "too many replies are waiting for clients to read them";

/// While memory for replies is short, a connection that reads none of its replies is reset after
/// this many ticks.
pub const STUCK_TICKS: u32 = 8;
/// While memory for input is short, a request that takes longer than this to arrive is refused.
pub const SLOW_REQUEST: Duration = Duration::from_secs(1);

const SMALL_REQUEST_BYTES: usize = 64 << 10;

/// The right to keep one connection open. It is held until the connection has closed.
#[derive(Debug)]
pub struct ConnectionPermit {
    pub descriptor: Lease,
    /// `None` if the limit on connections is reached. The connection then stays open only long
    /// enough to refuse its request.
    pub memory: Option<Lease>,
}

/// Sends have credit of their own, so that other requests go on while sends wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestClass {
    Sends,
    Others,
}

/// How much of the core's share the unread replies take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Low,
    /// A connection that is behind with its replies is not read.
    OverQuarter,
    /// No pull returns messages.
    OverHalf,
    /// Large replies are refused, and connections that are behind are reset.
    Full,
}

pub struct Budget {
    pub memory: &'static Memory,
    credit: [Cell<usize>; 2],
    poll_bytes: Cell<usize>,
    reply_bytes: Cell<usize>,
    /// Connections that wait for credit with nothing in flight, so no answer of their own wakes
    /// them.
    waiting: RefCell<Vec<Waker>>,
}

pub fn note_reset(peer: SocketAddr) {
    counters::RESET_CONNECTIONS.add(1);
    warn_rarely!(%peer, "resetting a connection that does not read its replies");
}

impl Budget {
    pub fn new(memory: &'static Memory) -> Self {
        Self {
            memory,
            credit: Default::default(),
            poll_bytes: Cell::new(0),
            reply_bytes: Cell::new(0),
            waiting: RefCell::default(),
        }
    }

    /// An idle connection may exceed the core's share, and by more for a small request. So a flood
    /// from a few clients does not lock out the others.
    pub fn has_credit(&self, class: RequestClass, bytes: usize, is_idle: bool) -> bool {
        let share = self.memory.request_bytes_per_core;
        let most = match is_idle {
            false => share,
            true if bytes > SMALL_REQUEST_BYTES => share + share / 2,
            true => 2 * share,
        };
        self.credit[class as usize].get() < most
    }

    pub fn take_credit(&self, class: RequestClass, bytes: usize) {
        self.credit[class as usize].update(|credit| credit + bytes);
    }

    pub fn return_credit(&self, class: RequestClass, bytes: usize) {
        self.credit[class as usize].update(|credit| credit - bytes);
        if !self.waiting.borrow().is_empty() {
            self.wake_waiting();
        }
    }

    pub fn wake_on_credit(&self, waker: &Waker) {
        self.waiting.borrow_mut().push(waker.clone());
    }

    pub fn wake_waiting(&self) {
        self.waiting.take().into_iter().for_each(Waker::wake);
    }

    /// Long polls have a share of their own: a connection full of them must still be read.
    /// `held` is what the connection has of it already.
    pub fn has_poll_room(&self, held: usize, bytes: usize) -> bool {
        fairness::has_room(held, self.poll_bytes.get() + bytes, self.memory.poll_bytes_per_core)
    }

    pub fn note_polls(&self, old: usize, new: usize) {
        self.poll_bytes.update(|bytes| bytes - old + new);
    }

    /// A connection's unread replies took `old` bytes, and now take `new`.
    pub fn note_replies(&self, old: usize, new: usize) {
        self.reply_bytes.update(|bytes| bytes - old + new);
    }

    pub fn reply_pressure(&self) -> Pressure {
        match (self.reply_bytes.get(), self.memory.reply_bytes_per_core) {
            (bytes, share) if bytes <= share / 4 => Pressure::Low,
            (bytes, share) if bytes <= share / 2 => Pressure::OverQuarter,
            (bytes, share) if bytes <= share => Pressure::OverHalf,
            _ => Pressure::Full,
        }
    }
}
