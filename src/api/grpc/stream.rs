//! The two directions of a call's HTTP/2 stream. Both charge the bytes that they hold to the
//! connection's budget.

use super::budget::{Charge, ChargeKind, ConnectionBudget};
use crate::api::budget::{SLOW_REQUEST, TOO_MUCH_INPUT};
use crate::broker::BrokerError;
use crate::runtime;
use crate::wire::grpc::framing::{FramingError, Splitter};
use crate::wire::grpc::{Code, GrpcCode, Status, metadata};
use bytes::{Buf, Bytes};
use futures_channel::oneshot;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use std::future::poll_fn;
use std::rc::Rc;
use std::time::{Duration, Instant};

const STATUS: HeaderName = HeaderName::from_static(metadata::STATUS);
const STATUS_MESSAGE: HeaderName = HeaderName::from_static(metadata::STATUS_MESSAGE);
/// The memory that h2 uses to keep track of a frame that waits to be written.
const FRAME_OVERHEAD_BYTES: usize = 512;
/// How long a request may take to arrive, since its first part already holds memory.
const REQUEST_TIME: Duration = Duration::from_secs(60);

pub(super) struct Input {
    stream: RecvStream,
    splitter: Splitter,
    /// Covers the last message that was returned, and the bytes that have arrived since.
    charge: Charge,
}

impl Input {
    pub fn new(stream: RecvStream, message_bytes: usize, budget: &Rc<ConnectionBudget>) -> Self {
        Self {
            stream,
            splitter: Splitter::new(message_bytes),
            charge: budget.charge(ChargeKind::Request, 0),
        }
    }

    /// `None` at the end of the stream. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        let mut since = None;
        loop {
            if let Some(message) = self.splitter.take()? {
                self.charge.set(message.len() + self.splitter.held_bytes());
                return Ok(Some(message));
            }
            let broken = |cause| Status::new(Code::BadRequest, cause);
            let data = if self.splitter.held_bytes() == 0 {
                self.stream.data().await
            } else {
                let is_slow = since.get_or_insert_with(Instant::now).elapsed() >= SLOW_REQUEST;
                if is_slow && self.charge.holds_scarce_memory() {
                    return Err(BrokerError::busy(TOO_MUCH_INPUT).into());
                }
                match runtime::within(SLOW_REQUEST, self.stream.data()).await {
                    Some(data) => data,
                    None => continue,
                }
            };
            match data {
                None if self.splitter.held_bytes() == 0 => return Ok(None),
                None => return Err(broken("the request ends within a message".into())),
                Some(Err(error)) => return Err(broken(error.to_string())),
                Some(Ok(chunk)) => {
                    // It fails only if the stream is reset, which the next read shows.
                    let _ = self.stream.flow_control().release_capacity(chunk.len());
                    self.charge.grow(chunk.len())?;
                    self.splitter.push(chunk);
                }
            }
        }
    }

    /// Reads the request of a call that takes exactly one.
    pub async fn whole(&mut self) -> Result<Bytes, Status> {
        runtime::within(REQUEST_TIME, self.only()).await.unwrap_or_else(|| {
            let cause = format!("the request did not arrive whole within {REQUEST_TIME:?}");
            Err(Status::new(Code::BadRequest, cause))
        })
    }

    async fn only(&mut self) -> Result<Bytes, Status> {
        let wrong = || Status::new(Code::BadRequest, "this call takes exactly one request message");
        let message = self.next().await?.ok_or_else(wrong)?;
        self.next().await?.map_or(Ok(message), |_| Err(wrong()))
    }
}

impl From<FramingError> for Status {
    fn from(error: FramingError) -> Self {
        let code = match error {
            FramingError::TooLarge { .. } => Code::PayloadTooLarge,
            FramingError::Compressed => Code::NotImplemented,
        };
        Self::new(code, error.to_string())
    }
}

/// Part of a reply. h2 queues without limit, so it is charged until h2 lets go of it.
pub(super) struct Chunk {
    bytes: Bytes,
    written: Option<oneshot::Sender<()>>,
    _charge: Charge,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if let Some(written) = self.written.take_if(|_| self.bytes.is_empty()) {
            let _ = written.send(());
        }
    }
}

/// Writing fails only if the client has gone or cancelled, and then nobody is left to tell.
pub(super) struct Output {
    respond: SendResponse<Chunk>,
    body: Option<SendStream<Chunk>>,
    budget: Rc<ConnectionBudget>,
}

fn head() -> Response<()> {
    let mut head = Response::new(());
    head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(metadata::CONTENT_TYPE));
    head
}

impl Output {
    pub fn new(respond: SendResponse<Chunk>, budget: Rc<ConnectionBudget>) -> Self {
        Self { respond, body: None, budget }
    }

    pub fn stream_id(&self) -> u32 {
        self.respond.stream_id().as_u32()
    }

    /// Sends the headers, unless they have been sent.
    pub fn begin(&mut self) -> Option<&mut SendStream<Chunk>> {
        if self.body.is_none() {
            self.body = self.respond.send_response(head(), false).ok();
        }
        self.body.as_mut()
    }

    /// `written` is signalled when the last byte goes to the socket, and is dropped if it never
    /// does.
    pub fn send(&mut self, messages: Bytes, written: Option<oneshot::Sender<()>>) {
        let _charge = self.budget.charge(ChargeKind::Reply, messages.len() + FRAME_OVERHEAD_BYTES);
        if let Some(body) = self.begin() {
            let _ = body.send_data(Chunk { bytes: messages, written, _charge }, false);
        }
    }

    pub fn reply(&mut self, messages: Bytes) {
        self.send(messages, None);
        self.end(GrpcCode::Ok, "");
    }

    pub fn end(&mut self, code: GrpcCode, message: &str) {
        let mut trailers = HeaderMap::new();
        let number = match code {
            GrpcCode::Ok => HeaderValue::from_static("0"),
            code => (code as u16).into(),
        };
        trailers.insert(STATUS, number);
        if !message.is_empty() {
            let text = metadata::escape(message).try_into();
            trailers.insert(STATUS_MESSAGE, text.expect("it is printable ASCII"));
        }
        if let Some(body) = &mut self.body {
            let _ = body.send_trailers(trailers);
        } else {
            let mut head = head();
            head.headers_mut().extend(trailers);
            let _ = self.respond.send_response(head, true);
        }
    }

    /// Answers a request that is not gRPC with an HTTP status.
    pub fn refuse(&mut self, status: StatusCode) {
        let mut head = Response::new(());
        *head.status_mut() = status;
        let _ = self.respond.send_response(head, true);
    }

    /// Tells the client that nothing was done, so that its gRPC library may repeat the call unasked.
    pub fn refuse_unserved(&mut self) {
        self.respond.send_reset(h2::Reason::REFUSED_STREAM);
    }

    /// Resolves if the client cancels the call or disconnects. It must not be used after `begin`.
    pub async fn cancelled(&mut self) {
        let _ = poll_fn(|context| self.respond.poll_reset(context)).await;
    }
}
