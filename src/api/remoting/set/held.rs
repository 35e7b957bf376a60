//! A client's frame that a relay holds until the leader has answered it.

use super::SetConnection;
use crate::api::budget::RequestClass;
use crate::api::remoting::caller::Caller;
use crate::api::remoting::connection::{class_of, credit_of};
use crate::api::remoting::misreading::Misreading;
use crate::api::remoting::response::Response;
use crate::api::remoting::session::Session;
use crate::wire::codes::{request, response as code};
use crate::wire::frame::{self, Split};
use crate::wire::header::Header;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// How long a request waits for a leader. Clients give most requests 3 s.
pub(super) const HOLD_TIME: Duration = Duration::from_millis(2500);
/// For a request that must not be refused, or whose refusal nobody would see.
const LONG_HOLD_TIME: Duration = Duration::from_secs(30);

/// What to do with a request that a leader has taken and will never answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfLost {
    /// It does no harm to serve it twice.
    Repeat,
    /// The client is told that it may have been carried out.
    Refuse,
    /// No code says that a message may have been stored.
    CloseConnection,
    /// It is a client's response, which only the leader that asked can use.
    Forget,
}

impl IfLost {
    fn of(header: &Header) -> Self {
        use request::*;
        match header.code {
            _ if header.is_response() => Self::Forget,
            code if class_of(code) == Some(RequestClass::Sends) => Self::CloseConnection,
            PULL | LITE_PULL | POP | HEARTBEAT | UNREGISTER | LOCK_QUEUES | GROUP_MEMBERS
            | ASSIGNMENT | CHECK_FILTER | READ_OFFSET | MAX_OFFSET | MIN_OFFSET | OLDEST_TIME
            | OFFSET_BY_TIME | QUERY_BY_KEY | VIEW_BY_POSITION | ROUTE | CLUSTER => Self::Repeat,
            _ => Self::Refuse,
        }
    }
}

/// A held frame's share of the memory budget. It also keeps the connection open.
struct Credit {
    session: Rc<Session>,
    /// `None` for a long poll.
    class: Option<RequestClass>,
    bytes: usize,
}

impl Credit {
    fn take(session: &Rc<Session>, class: Option<RequestClass>, bytes: usize) -> Option<Self> {
        match class {
            Some(class) => session.take_credit(class, bytes),
            None if session.start_poll(bytes) => {}
            None => return None,
        }
        let credit = Self { session: session.clone(), class, bytes };
        if let Some(connection) = credit.connection_if_send() {
            connection.relayed_sends.update(|(count, sum)| (count + 1, sum + bytes));
        }
        Some(credit)
    }

    fn connection_if_send(&self) -> Option<&SetConnection> {
        self.session.set.as_deref().filter(|_| self.class == Some(RequestClass::Sends))
    }
}

impl Drop for Credit {
    fn drop(&mut self) {
        if let Some(connection) = self.connection_if_send() {
            connection.relayed_sends.update(|(count, sum)| (count - 1, sum - self.bytes));
        }
        match self.class {
            Some(class) => self.session.return_credit(class, self.bytes),
            None => self.session.end_poll(self.bytes),
        }
    }
}

pub(super) struct Held {
    pub frame: Vec<u8>,
    pub code: i32,
    pub caller: Caller,
    pub if_lost: IfLost,
    /// When it was read, or first found to be lost.
    pub since: Instant,
    pub is_repeat: bool,
    /// This member's own answer, for when the leader cannot be asked.
    pub fallback: Option<Box<Response>>,
    credit: Credit,
}

/// Decodes a frame that has been decoded before, and returns its body.
pub(super) fn decode<'a>(bytes: &'a [u8], header: &mut Header) -> Option<&'a [u8]> {
    let Ok(Split::Whole(frame, _)) = frame::split(bytes) else { return None };
    header.decode(frame.encoding, frame.header).ok().map(|()| frame.body)
}

impl Held {
    /// Refuses a long poll for which there is no room.
    pub fn new(session: &Rc<Session>, header: &Header, frame: Vec<u8>) -> Option<Self> {
        let (caller, if_lost) = (Caller::of(header), IfLost::of(header));
        let class = match if_lost {
            IfLost::Forget => Some(RequestClass::Others),
            _ => class_of(header.code),
        };
        let Some(credit) = Credit::take(session, class, credit_of(header.code, frame.len())) else {
            Response::too_many_polls().send(session, caller);
            return None;
        };
        let (code, since) = (header.code, Instant::now());
        Some(Self { frame, code, caller, if_lost, since, is_repeat: false, fallback: None, credit })
    }

    pub fn is_long_poll(&self) -> bool {
        self.credit.class.is_none()
    }

    /// An error in reply to an offset query can make a consumer skip its backlog. So can a timeout
    /// in C++, which `Response::send` gives a substitute.
    fn may_be_refused(&self) -> bool {
        self.code != request::READ_OFFSET
            || matches!(self.caller.misreading, Some(Misreading::AnyFailureAsNoOffset))
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        let is_patient = !self.caller.wants_reply || !self.may_be_refused();
        self.since + if is_patient { LONG_HOLD_TIME } else { HOLD_TIME } <= now
    }

    /// Ends a request that no leader has taken, or that does no harm if one has.
    pub fn give_up(self) {
        self.refuse("the replica set has no leader that this member can reach; try again");
    }

    fn refuse(mut self, remark: &str) {
        let response = match self.fallback.take() {
            Some(own) => *own,
            None if self.if_lost == IfLost::Forget || !self.may_be_refused() => return,
            None => Response::new(code::UNAVAILABLE, remark),
        };
        response.send(&self.credit.session, self.caller);
    }

    /// For a request that a leader may have taken, and will not answer. Returns it if it is to go to
    /// the next leader.
    pub fn lose(mut self, connection: &SetConnection) -> Option<Self> {
        match self.if_lost {
            IfLost::Repeat => {
                // Only once, so that a link that always breaks cannot keep it for ever.
                if !std::mem::replace(&mut self.is_repeat, true) {
                    self.since = Instant::now();
                }
                return Some(self);
            }
            IfLost::Refuse => {
                self.refuse("the replica set's leader was lost, and may have carried this out")
            }
            IfLost::CloseConnection => connection.close_for_lost_sends(&self.credit.session),
            IfLost::Forget => {}
        }
        None
    }
}
