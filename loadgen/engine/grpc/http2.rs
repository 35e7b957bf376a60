//! Drives one `h2` client connection from the event loop, with no async runtime and no tasks.
//!
//! Each stream has a waker that only records the stream's slot. So a read polls the streams that
//! have received something, however many others are open.

use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker, ready};

use anyhow::{Result, anyhow};
use bytes::{Buf, Bytes};
use futures_lite::future::block_on;
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Request};
use slab::Slab;

use super::transport::Transport;

/// The window of the connection and of each stream. It holds the largest reply, 32 bodies of 4 MiB.
const RECEIVE_WINDOW: u32 = 256 << 20;
/// `h2` queues any amount while the server's window is closed, so no stream opens beyond this.
const MAX_QUEUED_BYTES: usize = 256 << 10;

/// What happens on the stream that was opened with a `T`.
pub enum Event<'a, T> {
    /// The response's headers, or its trailers.
    Headers(&'a mut T, &'a HeaderMap),
    Data(&'a mut T, Bytes),
    End(T, Result<(), h2::Error>),
}

pub struct Http2Connection<T> {
    transport: Transport,
    connection: h2::client::Connection<Transport, Payload>,
    sender: SendRequest<Payload>,
    streams: Slab<Stream<T>>,
    /// One for each slot of `streams`, reused by the streams that take that slot.
    wakers: Vec<Waker>,
    woken: WokenSlots,
    /// An empty list that is swapped with `woken`, so that neither is allocated again.
    polling: Vec<usize>,
    queued_bytes: Arc<AtomicUsize>,
    /// It is 0 until the server's settings have come.
    max_streams: usize,
    needs_flush: bool,
    is_spent: bool,
    /// Why a stream could not be opened. The next flush fails with it.
    open_error: Option<h2::Error>,
}

impl<T> Http2Connection<T> {
    pub fn start(out: &mut Vec<u8>) -> Self {
        let transport = Transport::default();
        let handshake = Builder::new()
            .enable_push(false)
            .initial_window_size(RECEIVE_WINDOW)
            .initial_connection_window_size(RECEIVE_WINDOW)
            .initial_max_send_streams(0)
            // After a stall, thousands of cancelled calls may still be answered.
            .max_local_error_reset_streams(None)
            .handshake(transport.clone());
        let (sender, connection) = transport
            .with_output(out, || block_on(handshake))
            .expect("the handshake only writes to memory");
        Self {
            transport,
            connection,
            sender,
            streams: Slab::new(),
            wakers: Vec::new(),
            woken: WokenSlots::default(),
            polling: Vec::new(),
            queued_bytes: Arc::default(),
            max_streams: 0,
            needs_flush: true,
            is_spent: false,
            open_error: None,
        }
    }

    pub fn max_streams(&self) -> usize {
        self.max_streams
    }

    pub fn open_streams(&self) -> usize {
        self.streams.len()
    }

    /// Whether no stream will ever be opened again.
    pub fn is_spent(&self) -> bool {
        self.is_spent
    }

    pub fn can_open(&self) -> bool {
        self.streams.len() < self.max_streams
            && self.queued_bytes.load(Relaxed) < MAX_QUEUED_BYTES
            && !self.is_spent
    }

    /// Queues a request. The next `flush` or `read` encodes it.
    pub fn open(&mut self, content: T, request: Request<()>, data: Bytes, ends_stream: bool) {
        self.needs_flush = true;
        let payload = Payload::new(data, &self.queued_bytes);
        // A handle refuses a request while its last one is queued. A fresh clone does not.
        let opened =
            self.sender.clone().send_request(request, false).and_then(|(response, mut send)| {
                send.send_data(payload, ends_stream)?;
                Ok(Stream { content, send, response, body: None })
            });
        match opened {
            Ok(stream) => {
                let slot = self.streams.insert(stream);
                if slot == self.wakers.len() {
                    self.wakers
                        .push(Arc::new(SlotWaker { slot, woken: self.woken.clone() }).into());
                }
                // `h2` learns of the waker when the stream is first polled.
                self.woken.slots().push(slot);
            }
            Err(error) => (self.open_error, self.is_spent) = (Some(error), true),
        }
    }

    /// Resets the streams that `is_given_up` picks, and returns what they were opened with.
    pub fn cancel(&mut self, is_given_up: impl Fn(&T) -> bool) -> Vec<T> {
        let picked = self.streams.iter().filter(|(_, stream)| is_given_up(&stream.content));
        let slots: Vec<_> = picked.map(|(slot, _)| slot).collect();
        self.needs_flush |= !slots.is_empty();
        let reset = |slot| {
            let mut stream = self.streams.remove(slot);
            stream.send.send_reset(Reason::CANCEL);
            stream.content
        };
        slots.into_iter().map(reset).collect()
    }

    /// Appends the queued frames to `out`, as far as the server's windows allow.
    pub fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if self.needs_flush { self.poll_connection(out) } else { Ok(()) }
    }

    /// Handles all of `input`. Call `flush` afterwards, to send the window updates.
    pub fn read(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        mut on_event: impl FnMut(Event<'_, T>),
    ) -> Result<()> {
        self.transport.push_input(input);
        // Responses that came just before the connection's end still count.
        let result = self.poll_connection(out);
        std::mem::swap(&mut self.polling, &mut *self.woken.slots());
        for slot in self.polling.drain(..) {
            let Some(stream) = self.streams.get_mut(slot) else { continue };
            let cx = &mut Context::from_waker(&self.wakers[slot]);
            if let Poll::Ready(end) = stream.poll(cx, &mut on_event) {
                on_event(Event::End(self.streams.remove(slot).content, end));
            }
        }
        self.needs_flush = true;
        result
    }

    fn poll_connection(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.needs_flush = false;
        if let Some(error) = self.open_error.take() {
            return Err(error.into());
        }
        let cx = &mut Context::from_waker(Waker::noop());
        let polled = self.transport.with_output(out, || Pin::new(&mut self.connection).poll(cx));
        self.max_streams = self.sender.current_max_send_streams();
        // This fails after the server's GOAWAY, and when the stream ids have run out.
        self.is_spent |= matches!(self.sender.poll_ready(cx), Poll::Ready(Err(_)));
        match polled {
            Poll::Pending => Ok(()),
            Poll::Ready(_) if self.max_streams == 0 => {
                Err(anyhow!("it does not speak cleartext HTTP/2"))
            }
            Poll::Ready(Ok(())) => Err(anyhow!("the broker closed it")),
            Poll::Ready(Err(error)) => Err(error.into()),
        }
    }
}

struct Stream<T> {
    content: T,
    send: SendStream<Payload>,
    response: ResponseFuture,
    /// It is set once the response's headers have come.
    body: Option<RecvStream>,
}

impl<T> Stream<T> {
    /// Reports all that has arrived. It is ready when the response has ended.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        on_event: &mut impl FnMut(Event<'_, T>),
    ) -> Poll<Result<(), h2::Error>> {
        let body = match &mut self.body {
            Some(body) => body,
            none => {
                let response = ready!(Pin::new(&mut self.response).poll(cx))?;
                on_event(Event::Headers(&mut self.content, response.headers()));
                none.insert(response.into_body())
            }
        };
        while let Some(data) = ready!(body.poll_data(cx)) {
            let data = data?;
            body.flow_control().release_capacity(data.len())?;
            on_event(Event::Data(&mut self.content, data));
        }
        if let Some(trailers) = ready!(body.poll_trailers(cx))? {
            on_event(Event::Headers(&mut self.content, &trailers));
        }
        Poll::Ready(Ok(()))
    }
}

/// The slots of the streams that need to be polled.
#[derive(Clone, Default)]
struct WokenSlots(Arc<Mutex<Vec<usize>>>);

impl WokenSlots {
    fn slots(&self) -> MutexGuard<'_, Vec<usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct SlotWaker {
    slot: usize,
    woken: WokenSlots,
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.woken.slots().push(self.slot);
    }
}

/// A request's body. It counts as queued until `h2` has written or discarded it.
struct Payload {
    bytes: Bytes,
    length: usize,
    queued_bytes: Arc<AtomicUsize>,
}

impl Payload {
    fn new(bytes: Bytes, queued_bytes: &Arc<AtomicUsize>) -> Self {
        queued_bytes.fetch_add(bytes.len(), Relaxed);
        Self { length: bytes.len(), bytes, queued_bytes: queued_bytes.clone() }
    }
}

impl Drop for Payload {
    fn drop(&mut self) {
        self.queued_bytes.fetch_sub(self.length, Relaxed);
    }
}

impl Buf for Payload {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}
