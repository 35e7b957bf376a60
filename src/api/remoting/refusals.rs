//! Refuses the requests that a connection has no room for.

use super::caller::Caller;
use super::misreading::may_be_one_way;
use super::pending_input::Reservation;
use super::response::Response;
use super::session::{Rejection, Session};
use super::wait_for::WaitFor;
use crate::api::budget::{self, RequestClass};
use crate::broker::BrokerError;
use crate::runtime::warn_rarely;
use crate::wire::WireError;
use crate::wire::codes::response as code;
use crate::wire::frame::{self, Split};
use crate::wire::header::Header;
use std::time::Duration;

pub(super) fn refuse(session: &Session, header: &Header, cause: &'static str) {
    let refusal = Response::from(BrokerError::busy(cause));
    refusal.count_if_refusal(&session.broker, header);
    refusal.send(session, Caller::of(header));
}

/// Answers a request on a rejected connection. `is_last` says that nothing has arrived behind it.
pub(super) fn reject(session: &Session, header: &Header, cause: Rejection, is_last: bool) {
    match cause {
        Rejection::TooMany => {
            refuse(session, header, "too many connections are open");
            // A one-way request may be among those that follow.
            if is_last && session.socket.unread_bytes() == 0 {
                session.stop_reading();
            }
        }
        Rejection::Cleartext => {
            let remark = "this broker takes only TLS; set -Dtls.enable=true in Java, or --tls-ca";
            Response::new(code::NO_PERMISSION, remark).send(session, Caller::of(header));
            session.stop_reading();
        }
    }
}

/// Decides, from its header, what to do with a frame that has begun to arrive. If there is no
/// memory for it, a one-way request waits. Any other is refused at once, and the rest of it is
/// skipped.
pub(super) fn handle_partial_frame(
    session: &Session,
    header: &mut Header,
    reservation: &mut Reservation,
    input: &mut &[u8],
    length: usize,
    now: Duration,
) -> Result<WaitFor, WireError> {
    let hold_or_wait = |reservation: &mut Reservation, bytes| match reservation
        .hold_frame_or_wait(bytes, input.len())
    {
        true => WaitFor::Input,
        false => WaitFor::Room(Some(RequestClass::Sends)),
    };
    match frame::split_header(input)? {
        Split::Needs(header_end) if reservation.hold_frame(header_end, now) => {
            return Ok(WaitFor::Input);
        }
        Split::Needs(header_end) if !reservation.is_too_slow(false, now) => {
            return Ok(hold_or_wait(reservation, header_end));
        }
        Split::Needs(_) => {
            warn_rarely!(peer = %session.peer, "closing a connection: {}", budget::TOO_MUCH_INPUT);
            session.stop_reading();
        }
        Split::Whole(frame, _) => {
            header.decode(frame.encoding, frame.header)?;
            let is_one_way = !header.is_response() && may_be_one_way(header);
            if is_one_way && !reservation.is_too_slow(true, now) {
                session.admit_past_limit();
                return Ok(hold_or_wait(reservation, length));
            }
            if reservation.hold_frame(length, now) {
                return Ok(WaitFor::Input);
            }
            if !header.is_response() {
                refuse(session, header, budget::TOO_MUCH_INPUT);
            }
        }
    }
    reservation.end_frame(length, false);
    session.count_frame();
    reservation.to_skip = length - std::mem::take(input).len();
    Ok(WaitFor::Input)
}
