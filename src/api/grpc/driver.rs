//! The task that drives one HTTP/2 connection, from its handshake to its end. It does all of the
//! connection's I/O, and starts a task for each call.

use super::Grpc;
use super::budget::{Charge, ChargeKind};
use super::connection::{Connection, Path};
use super::stream::Chunk;
use super::transport::{Transport, Turn};
use crate::api::budget::ConnectionPermit;
use crate::runtime::{self, Socket, Stream};
use crate::wire::grpc::relayed::ACCEPTED;
use futures_lite::FutureExt;
use h2::RecvStream;
use h2::server::SendResponse;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

const STREAMS: u32 = 4096;
const HEADER_BYTES: u32 = 16 << 10;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 4 << 20;
/// A client that opens and resets more streams than this within one read loses its connection.
const RESETS_AT_ONCE: usize = 512;
const PREFACE_TIME: Duration = Duration::from_secs(10);
/// At a stop, the client has this long to read its last replies and close its end first.
const LINGER_TIME: Duration = Duration::from_millis(250);
/// The same for a connection that is drained while the broker goes on, so that nothing waits for it.
const DRAIN_LINGER_TIME: Duration = Duration::from_secs(2);

struct Driver<'a> {
    grpc: &'a Rc<Grpc>,
    connection: &'a Rc<Connection>,
    h2: h2::server::Connection<Transport, Chunk>,
    transport: Transport,
    unsent: Charge,
    accepted: Vec<(http::Request<RecvStream>, SendResponse<Chunk>)>,
    has_sent_goaway: bool,
    is_lingering: bool,
}

enum Next {
    Work(Turn),
    Linger,
    Close,
}

impl Driver<'_> {
    fn poll_turn(&mut self, context: &mut Context<'_>) -> Poll<Next> {
        while self.connection.wake_driver.poll(context).is_ready() {}
        if self.connection.is_closed() {
            self.transport.reset();
            return Poll::Ready(Next::Close);
        }
        let must_go = self.grpc.shutdown.has_begun() || self.connection.is_draining();
        if must_go && !std::mem::replace(&mut self.has_sent_goaway, true) {
            self.h2.graceful_shutdown();
        }
        while let Poll::Ready(next) = self.h2.poll_accept(context) {
            match next {
                Some(Ok(call)) => self.accepted.push(call),
                Some(Err(error)) if error.is_library() => {
                    runtime::warn_rarely!(peer = %self.connection.peer, "closing a connection: {error}");
                    return Poll::Ready(Next::Close);
                }
                _ => return Poll::Ready(Next::Close),
            }
        }
        let Ok(turn) = self.transport.end_turn(context) else { return Poll::Ready(Next::Close) };
        self.unsent.set(self.transport.unsent_bytes());
        if turn.read_bytes > 0 {
            self.connection.last_heard.set(self.grpc.broker.now().uptime);
            self.note_cancels();
            if self.transport.is_asked_to_drain() {
                self.connection.drain();
            }
        }
        if turn.is_cut_short || !self.accepted.is_empty() {
            return Poll::Ready(Next::Work(turn));
        }
        if self.has_sent_goaway && !self.is_lingering && turn.is_flushed {
            return self.connection.budget.poll_empty(context).map(|()| Next::Linger);
        }
        Poll::Pending
    }

    fn note_cancels(&self) {
        let new = self.transport.take_cancelled();
        if !new.is_empty() {
            let mut all = self.connection.cancelled.borrow_mut();
            // No more replies than this can have been on their way.
            let room = STREAMS as usize - all.len();
            all.extend(new.into_iter().take(room));
            self.grpc.has_cancels.set(true);
        }
    }

    /// Returns whether the connection is still open.
    async fn drive(&mut self) -> bool {
        loop {
            let turn = match poll_fn(|context| self.poll_turn(context)).await {
                Next::Work(turn) => turn,
                Next::Linger => return true,
                Next::Close => return false,
            };
            // Calls that waited for the rest of their request go first, so sends keep their order.
            futures_lite::future::yield_now().await;
            if !self.accepted.is_empty() {
                for (request, respond) in self.accepted.drain(..) {
                    self.grpc.start_call(self.connection, request, respond);
                }
                self.connection.held_for.take();
                self.is_lingering = false;
            }
            self.accepted.shrink_to(16);
            if turn.is_cut_short {
                runtime::yield_now().await;
            }
        }
    }
}

impl Grpc {
    async fn handshake<'a>(
        self: &'a Rc<Self>,
        connection: &'a Rc<Connection>,
        transport: Transport,
    ) -> Option<Driver<'a>> {
        let handshake = h2::server::Builder::new()
            .max_concurrent_streams(STREAMS)
            .max_header_list_size(HEADER_BYTES)
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_pending_accept_reset_streams(RESETS_AT_ONCE)
            .handshake(transport.clone());
        Some(Driver {
            grpc: self,
            connection,
            h2: runtime::within(PREFACE_TIME, handshake).await?.ok()?,
            transport,
            unsent: connection.budget.charge(ChargeKind::Reply, 0),
            accepted: Vec::new(),
            has_sent_goaway: false,
            is_lingering: false,
        })
    }

    /// Gives up the start of a connection if that is closed, or the broker stops.
    async fn unless_unwanted<T>(
        &self,
        connection: &Connection,
        start: impl Future<Output = Option<T>>,
    ) -> Option<T> {
        let unwanted = async {
            while !connection.is_closed() && !self.shutdown.has_begun() {
                connection.wake_driver.wait().await;
            }
            None
        };
        start.or(unwanted).await
    }

    /// Serves a client that has dialled this broker, or relays it.
    pub(super) async fn run_client(
        self: &Rc<Self>,
        connection: &Rc<Connection>,
        socket: Socket,
        permit: &mut ConnectionPermit,
    ) {
        let accept = async { Stream::accept(socket, &self.tls, PREFACE_TIME).await.ok() };
        let Some(stream) = self.unless_unwanted(connection, accept).await else { return };
        let stream = match &self.member {
            // Boxed, or every connection's task would have room for it.
            Some(member) => {
                Box::pin(self.relay_if_needed(member, connection, stream, permit)).await
            }
            None => Some(stream),
        };
        if let Some(stream) = stream {
            connection.path.set(Path::Local);
            self.run_connection(connection, Transport::new(stream, self.spares.clone(), false))
                .await;
        }
    }

    /// Serves a client that another member relays.
    pub(super) async fn run_relayed(self: &Rc<Self>, connection: &Rc<Connection>, link: Stream) {
        connection.path.set(Path::Local);
        if link.write_all(&[ACCEPTED]).await.is_ok() {
            self.run_connection(connection, Transport::new(link, self.spares.clone(), true)).await;
        }
    }

    /// Returns when the connection has closed and its calls have ended.
    async fn run_connection(self: &Rc<Self>, connection: &Rc<Connection>, transport: Transport) {
        let handshake = self.handshake(connection, transport);
        if let Some(mut driver) = self.unless_unwanted(connection, handshake).await {
            while driver.drive().await {
                driver.is_lingering = true;
                let time = if self.shutdown.has_begun() { LINGER_TIME } else { DRAIN_LINGER_TIME };
                let is_open = runtime::within(time, driver.drive()).await.unwrap_or(true);
                // A call that crossed the GOAWAY may have begun meanwhile, and must get its answer.
                if !is_open || driver.is_lingering || self.shutdown.has_begun() {
                    break;
                }
            }
        }
        connection.mark_closed();
        self.forget_clients(connection, |_| true);
        poll_fn(|context| connection.budget.poll_empty(context)).await;
    }
}
