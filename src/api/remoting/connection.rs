//! Reads a connection's frames, and starts each request in the order of arrival.

use super::caller::Caller;
use super::dispatch::{self, RequestKind};
use super::misreading::may_be_one_way;
use super::pending_input::{PendingInput, Reservation, STEP_BYTES};
use super::refusals::{handle_partial_frame, refuse, reject};
use super::request::Request;
use super::response::Response;
use super::send::{self, MissingTopic};
use super::session::Session;
use super::wait_for::WaitFor;
use super::{Remoting, guard, replies, sharing};
use crate::api::budget::{self, RequestClass};
use crate::runtime;
use crate::wire::WireError;
use crate::wire::codes::{request, response as code};
use crate::wire::frame::{self, Split};
use crate::wire::header::Header;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

/// A partial frame up to this size is copied in front of the next read, instead of the read
/// being copied behind it.
const CARRY_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 256 << 10;
/// The size of a read while memory is short, since whatever is read may have to be kept.
const SHORT_READ_BYTES: usize = 32 << 10;
pub(super) const INPUT_BYTES: usize = CARRY_BYTES + READ_BYTES;
/// The credit that a request takes besides its own bytes, as an allowance for its reply.
const REQUEST_CREDIT: usize = 32 << 10;
const POLL_OVERHEAD_BYTES: usize = 1024;

/// `None` for a long poll, which is refused at once if there is no room for it.
pub(super) fn class_of(request_code: i32) -> Option<RequestClass> {
    if send::is_send(request_code) || replies::is_reply(request_code) {
        return Some(RequestClass::Sends);
    }
    (!dispatch::is_long_poll(request_code)).then_some(RequestClass::Others)
}

pub(super) fn credit_of(request_code: i32, frame_bytes: usize) -> usize {
    // A consumer commits all its queues in one burst, and each commit waits for the disk.
    let is_light = class_of(request_code) != Some(RequestClass::Others)
        || request_code == request::COMMIT_OFFSET;
    frame_bytes + if is_light { POLL_OVERHEAD_BYTES } else { REQUEST_CREDIT }
}

impl Remoting {
    /// Serves the connection until it stops reading. Returns the pending input if the connection is
    /// to move to another core.
    pub(super) async fn read_requests(
        self: &Rc<Self>,
        session: &Rc<Session>,
        mut pending_input: PendingInput,
    ) -> Option<PendingInput> {
        let (mut wait_for, mut unyielded, mut is_moving) = (WaitFor::Input, 0, false);
        while session.is_reading() {
            let (mut received, mut most) = (0, READ_BYTES);
            let is_waiting =
                !matches!(wait_for, WaitFor::Input) || session.rejection.get().is_some();
            self.set_needs_ticks(
                session,
                is_waiting || pending_input.reservation.is_receiving_much(),
            );
            match wait_for {
                WaitFor::Input => match self.receive(session, &pending_input).await {
                    Some(read) => (received, most) = read,
                    None => break,
                },
                WaitFor::Room(None) => session.wait_for_room(None).await,
                WaitFor::Room(class) => {
                    session.wait_for_room(class).await;
                    // The broker made the client wait, so this time must not count as its silence.
                    session.last_heard.set(self.broker.now().uptime);
                }
                WaitFor::Pause(pause) => runtime::sleep(pause).await,
                WaitFor::Topic(missing) => {
                    drop(pending_input.bytes.drain(..missing.create(&self.broker, session).await))
                }
            }
            match self.serve_input(session, &mut pending_input, received) {
                Ok(next) => wait_for = next,
                Err(error) => {
                    tracing::warn!(peer = %session.peer, "closing a connection: {error}");
                    break;
                }
            }
            is_moving = matches!(wait_for, WaitFor::Input)
                && session.is_reading()
                && self
                    .handover_source
                    .get()
                    .is_some_and(|handover_source| handover_source.should_move(session));
            if is_moving {
                break;
            }
            // A short read does not always wait for the reactor: with TLS, a full one looks short.
            unyielded += received;
            if unyielded >= most {
                unyielded = 0;
                runtime::yield_now().await;
            }
        }
        self.set_needs_ticks(session, false);
        session.stop_reading();
        if !is_moving {
            self.disconnect(session);
        }
        is_moving.then_some(pending_input)
    }

    /// A large frame is read up to its end, so that its buffer never has to grow.
    fn read_size(&self, pending_input: &PendingInput) -> usize {
        let pool = &self.budget.memory.input;
        match pending_input.reservation.needed.saturating_sub(pending_input.bytes.len()) {
            missing @ 1.. if pending_input.reservation.needed > CARRY_BYTES => {
                missing.min(READ_BYTES)
            }
            _ if !pool.is_over_half() => READ_BYTES,
            _ if pool.used() <= pool.size() / 8 * 7 => SHORT_READ_BYTES,
            missing => missing.max(STEP_BYTES),
        }
    }

    /// Reads into the shared buffer, which the caller must empty before it waits again. Returns the
    /// bytes read and the most that it would have read, or `None` at the end of the input. Zero
    /// bytes mean that a tick has come, and time limits are to be checked.
    async fn receive(
        &self,
        session: &Session,
        pending_input: &PendingInput,
    ) -> Option<(usize, usize)> {
        poll_fn(|context| {
            let mut was_woken = false;
            while session.may_read.poll(context).is_ready() {
                was_woken = true;
            }
            if !session.is_reading() {
                return Poll::Ready(None);
            }
            // Memory may have run short while the connection was idle.
            let most = self.read_size(pending_input);
            let buffer = &mut self.input.borrow_mut()[CARRY_BYTES..][..most];
            match session.socket.poll_read(context, buffer) {
                Poll::Pending if was_woken && session.needs_ticks.get() => {
                    Poll::Ready(Some((0, most)))
                }
                read => read.map(|read| Some((read.ok().filter(|&bytes| bytes > 0)?, most))),
            }
        })
        .await
    }

    fn serve_input(
        self: &Rc<Self>,
        session: &Rc<Session>,
        pending_input: &mut PendingInput,
        received: usize,
    ) -> Result<WaitFor, WireError> {
        self.broker.catch_up();
        let PendingInput { bytes, reservation } = pending_input;
        let skipped = reservation.to_skip.min(received);
        reservation.to_skip -= skipped;
        let (shared, fresh) = (&mut self.input.borrow_mut(), CARRY_BYTES + skipped);
        let shared = &mut shared[..CARRY_BYTES + received];
        let before = bytes.len();
        let wait_for = if bytes.len() <= CARRY_BYTES && reservation.needed <= CARRY_BYTES {
            let start = fresh - bytes.len();
            shared[start..fresh].copy_from_slice(bytes);
            let mut input = &shared[start..];
            let wait_for = self.serve_frames(session, reservation, &mut input)?;
            bytes.clear();
            pending_input.keep(input);
            wait_for
        } else {
            bytes.extend_from_slice(&shared[fresh..]);
            let mut input = &bytes[..];
            let wait_for = self.serve_frames(session, reservation, &mut input)?;
            bytes.drain(..bytes.len() - input.len());
            pending_input.keep(&[]);
            wait_for
        };
        if received > 0 || pending_input.bytes.len() < before {
            session.last_heard.set(self.broker.now().uptime);
        }
        Ok(wait_for)
    }

    /// Serves whole frames from `input`. Memory is reserved for whatever it leaves there.
    fn serve_frames(
        self: &Rc<Self>,
        session: &Rc<Session>,
        reservation: &mut Reservation,
        input: &mut &[u8],
    ) -> Result<WaitFor, WireError> {
        let (mut header, now) = (self.header.borrow_mut(), self.broker.now().uptime);
        while session.is_reading() && !input.is_empty() {
            let (frame, length) = match frame::split(input)? {
                Split::Whole(frame, length) => (frame, length),
                Split::Needs(length)
                    if session.rejection.get().is_none() && reservation.hold_frame(length, now) =>
                {
                    return Ok(WaitFor::Input);
                }
                Split::Needs(length) => {
                    return handle_partial_frame(
                        session,
                        &mut header,
                        reservation,
                        input,
                        length,
                        now,
                    );
                }
            };
            header.decode(frame.encoding, frame.header)?;
            let (bytes, set) = (&input[..length], session.set.as_ref());
            let must_relay = set.is_some_and(|set| set.must_relay(header.code));
            let (is_backlogged, class) = (session.is_backlogged(), class_of(header.code));
            let mut has_room =
                !is_backlogged && class.is_none_or(|class| session.has_credit(class, length));
            // The client would not notice a refusal, so a one-way request is never refused for
            // load.
            let is_one_way = !header.is_response() && may_be_one_way(&header);
            if is_one_way {
                session.admit_past_limit();
                let needs_log = class == Some(RequestClass::Sends) && !must_relay;
                has_room &= !(needs_log && self.broker.has_log_stalled());
            }
            if set.is_some_and(|set| set.intercept(session, &header, bytes)) {
                // It belongs to a link between members.
            } else if header.is_response() {
                session.client_requests.complete(&header, frame.body);
            } else if let Some(cause) = session.rejection.get() {
                reject(session, &header, cause, input.len() == length);
            } else if !has_room {
                // A refusal would only add to the replies that a client does not read.
                let arrived = || input.len() + session.socket.unread_bytes();
                let may_wait = is_one_way || is_backlogged || reservation.may_wait(now, arrived);
                if may_wait && reservation.hold_for(is_one_way, input.len()) {
                    return Ok(WaitFor::Room(class.filter(|_| !is_backlogged)));
                }
                let cause = if is_backlogged {
                    budget::TOO_MANY_REPLIES
                } else {
                    budget::TOO_MANY_REQUESTS
                };
                refuse(session, &header, cause);
            } else if must_relay {
                session.encoding.set(frame.encoding);
                self.relay(session, &header, bytes);
            } else if let Some(pause) = self.delay_before(session, &header, frame.body) {
                if reservation.hold_for(is_one_way, input.len()) {
                    return Ok(WaitFor::Pause(pause));
                }
                // A refusal would let the client go on guessing without the pause.
                session.stop_reading();
            } else if let Some(pause) = self.pause_for_limits(session, &header, is_one_way)
                && reservation.hold_for(is_one_way, input.len())
            {
                return Ok(WaitFor::Pause(pause));
            } else {
                session.encoding.set(frame.encoding);
                if let Some(missing) = self.start(session, &header, (bytes, frame.body), is_one_way)
                {
                    if reservation.hold_for(is_one_way, input.len()) {
                        reservation.needed = 0;
                        return Ok(WaitFor::Topic(missing));
                    }
                    refuse(session, &header, budget::TOO_MUCH_INPUT);
                }
            }
            reservation.end_frame(length, has_room);
            session.count_frame();
            *input = &input[length..];
        }
        *input = &[];
        Ok(WaitFor::Input)
    }

    /// How long a request must wait before it is started. Ask again after that.
    #[inline]
    pub(super) fn delay_before(
        &self,
        session: &Session,
        header: &Header,
        body: &[u8],
    ) -> Option<Duration> {
        let client = (&session.sign_ins, session.peer.ip());
        sharing::catch_up_delay(self.cluster.as_ref(), header.code)
            .or_else(|| guard::sign_in_delay(&self.broker, client, header, body))
    }

    /// Starts a request on this broker. Returns the topic to create first, if a send needs one.
    #[inline]
    pub(super) fn start(
        self: &Rc<Self>,
        session: &Rc<Session>,
        header: &Header,
        (frame, body): (&[u8], &[u8]),
        is_one_way: bool,
    ) -> Option<MissingTopic> {
        if send::is_send(header.code) {
            return send::start(&self.broker, session, header, body, frame.len(), is_one_way);
        }
        let request = Request::new(self, session, header, body);
        match replies::is_reply(header.code) {
            true => replies::start(request, frame.len(), is_one_way),
            false => self.start_request(request, frame),
        }
        None
    }

    fn start_request(self: &Rc<Self>, request: Request, frame: &[u8]) {
        let (session, request_code) = (request.session.clone(), request.header.code);
        let caller = Caller::of(&request.header);
        let Some((handler, kind)) = dispatch::handler(request_code) else {
            let remark = format!("request code {request_code} is not supported");
            return Response::new(code::NOT_SUPPORTED, remark).send(&session, caller);
        };
        let bytes = credit_of(request_code, frame.len());
        match kind {
            RequestKind::Short => session.take_credit(RequestClass::Others, bytes),
            RequestKind::LongPoll if session.start_poll(bytes) => {}
            RequestKind::LongPoll => {
                let refusal = Response::too_many_polls();
                refusal.count_if_refusal(&self.broker, &request.header);
                return refusal.send(&session, caller);
            }
        }
        let end = move |session: &Session| match kind {
            RequestKind::Short => session.return_credit(RequestClass::Others, bytes),
            RequestKind::LongPoll => session.end_poll(bytes),
        };
        if let Some(set) = session.set.clone() {
            let answer =
                Box::pin(self.clone().answer_as_member(set, handler, request, frame.into()));
            return runtime::spawn(async move {
                answer.await;
                end(&session);
            });
        }
        runtime::spawn(async move {
            dispatch::run(handler, request).await.send(&session, caller);
            end(&session);
        });
    }
}
