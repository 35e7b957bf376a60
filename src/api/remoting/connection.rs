//! Reads a connection's frames, and starts each request in the order of arrival.

use super::request::{Caller, Request};
use super::response::Response;
use super::routing::{self, Wait};
use super::send::{self, MissingTopic};
use super::session::Session;
use super::{Remoting, replies};
use crate::runtime;
use crate::wire::WireError;
use crate::wire::codes::response as code;
use crate::wire::frame::{self, Split};
use crate::wire::header::Header;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

/// A partial frame up to this size is copied in front of the next read, instead of the read
/// being copied behind it.
const CARRY_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 256 << 10;
pub(super) const INPUT_BYTES: usize = CARRY_BYTES + READ_BYTES;
/// The credit that a request takes besides its own bytes. It stands for the reply.
const REQUEST_CREDIT: usize = 32 << 10;
const POLL_OVERHEAD_BYTES: usize = 1024;

/// What a connection waits for before more of its frames can be served.
enum Needs {
    Input,
    Room,
    /// Later frames wait too, so that a connection's sends stay in order.
    Topic(MissingTopic),
}

impl Remoting {
    pub(super) async fn read_requests(self: &Rc<Self>, session: &Rc<Session>) {
        let (mut unserved, mut needs) = (Vec::new(), Needs::Input);
        while session.is_reading() {
            let mut received = 0;
            match needs {
                Needs::Input => match self.receive(session).await {
                    Some(bytes) => received = bytes,
                    None => break,
                },
                Needs::Room => session.wait_for_room().await,
                Needs::Topic(missing) => {
                    drop(unserved.drain(..missing.create(&self.broker, session).await))
                }
            }
            match self.serve_input(session, &mut unserved, received) {
                Ok(next) => needs = next,
                Err(error) => {
                    tracing::warn!(peer = %session.peer, "closing a connection: {error}");
                    break;
                }
            }
            if received == READ_BYTES {
                runtime::yield_now().await;
            }
        }
        session.stop_reading();
        self.disconnect(session);
    }

    /// Reads into the shared buffer, which the caller must empty before it waits again.
    async fn receive(&self, session: &Session) -> Option<usize> {
        poll_fn(|context| {
            while session.may_read.poll(context).is_ready() {}
            if !session.is_reading() {
                return Poll::Ready(None);
            }
            let read =
                session.socket.poll_read(context, &mut self.input.borrow_mut()[CARRY_BYTES..]);
            read.map(|read| read.ok().filter(|&bytes| bytes > 0))
        })
        .await
    }

    fn serve_input(
        self: &Rc<Self>,
        session: &Rc<Session>,
        unserved: &mut Vec<u8>,
        received: usize,
    ) -> Result<Needs, WireError> {
        self.broker.catch_up();
        session.last_heard.set(self.broker.now().uptime);
        let shared = &mut self.input.borrow_mut()[..CARRY_BYTES + received];
        let needs;
        if let Some(start) = CARRY_BYTES.checked_sub(unserved.len()) {
            shared[start..CARRY_BYTES].copy_from_slice(unserved);
            let mut input = &shared[start..];
            needs = self.serve_frames(session, &mut input);
            unserved.clear();
            unserved.extend_from_slice(input);
        } else {
            unserved.extend_from_slice(&shared[CARRY_BYTES..]);
            let mut input = &unserved[..];
            needs = self.serve_frames(session, &mut input);
            unserved.drain(..unserved.len() - input.len());
        }
        if unserved.is_empty() {
            *unserved = Vec::new();
        }
        needs
    }

    fn serve_frames(
        self: &Rc<Self>,
        session: &Rc<Session>,
        input: &mut &[u8],
    ) -> Result<Needs, WireError> {
        let mut header = self.header.borrow_mut();
        while session.is_reading()
            && let Split::Whole(frame, length) = frame::split(input)?
        {
            if !session.has_room() {
                return Ok(Needs::Room);
            }
            header.decode(frame.encoding, frame.header)?;
            if !header.is_response() {
                session.encoding.set(frame.encoding);
                if !send::is_send(header.code) {
                    self.start_request(session, &header, frame.body, length);
                } else if let Some(missing) =
                    send::start(&self.broker, session, &header, frame.body, length)
                {
                    return Ok(Needs::Topic(missing));
                }
            }
            *input = &input[length..];
        }
        Ok(Needs::Input)
    }

    fn start_request(&self, session: &Rc<Session>, header: &Header, body: &[u8], length: usize) {
        let request = || Request {
            broker: self.broker.clone(),
            session: session.clone(),
            header: header.clone(),
            body: body.to_vec(),
        };
        if replies::is_reply(header.code) {
            return replies::start(request(), length);
        }
        let caller = Caller::of(header);
        let Some((handler, wait)) = routing::handler(header.code) else {
            let remark = format!("request code {} is not supported", header.code);
            return Response::new(code::NOT_SUPPORTED, remark).send(session, caller);
        };
        let bytes = length + if wait == Wait::Long { POLL_OVERHEAD_BYTES } else { REQUEST_CREDIT };
        match wait {
            Wait::Short => session.take_credit(bytes),
            Wait::Long if session.start_poll(bytes) => {}
            Wait::Long => {
                return Response::new(code::BUSY, "too many polls are waiting on this core")
                    .send(session, caller);
            }
        }
        let (answer, session) = (handler(request()), session.clone());
        runtime::spawn(async move {
            answer.await.unwrap_or_else(|failure| failure).send(&session, caller);
            match wait {
                Wait::Short => session.return_credit(bytes),
                Wait::Long => session.end_poll(bytes),
            }
        });
    }
}
