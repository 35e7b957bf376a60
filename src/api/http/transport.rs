//! Runs hyper on one of our streams.

use super::Http;
use super::reply::{self, Failure};
use crate::api::adapter::Adapter;
use crate::api::budget::ConnectionPermit;
use crate::metrics::counters;
use crate::replica::RoleChange;
use crate::runtime::{self, Socket, Stream};
use bytes::Bytes;
use futures_lite::FutureExt;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

const CONNECTIONS_PER_CORE: usize = 128;
const HEAD_BYTES: usize = 32 << 10;
const READ_BYTES: usize = 4096;
const FIRST_BYTE_TIME: Duration = Duration::from_secs(10);
/// The most time from one request to the next. It also ends a client that sends or reads too
/// slowly.
const TIME_PER_REQUEST: Duration = Duration::from_secs(90);
const BODY_BYTES: usize = 1 << 20;
/// A request holds one of its core's few places while its body comes.
const BODY_TIME: Duration = Duration::from_secs(10);

pub(super) async fn read_body(body: Incoming) -> Result<Bytes, Failure> {
    match runtime::within(BODY_TIME, Limited::new(body, BODY_BYTES).collect()).await {
        Some(Ok(whole)) => Ok(whole.to_bytes()),
        Some(Err(_)) => {
            Err(Failure::bad_request("the request's body is over 1 MiB, or is cut short"))
        }
        None => {
            Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "the request's body came too slowly"))
        }
    }
}

struct Transport<'a>(&'a Stream);

impl Read for Transport<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let bytes = &mut [0; READ_BYTES][..buffer.remaining().min(READ_BYTES)];
        let count = ready!(self.0.poll_read(context, bytes))?;
        buffer.put_slice(&bytes[..count]);
        Poll::Ready(Ok(()))
    }
}

impl Write for Transport<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_flush(context)
    }
}

/// The port goes on answering during a stop, so that `/readyz` can report it, and each connection
/// has its own time limit. So only actions are waited for.
impl Adapter for Http {
    fn serve(self: Rc<Self>, stream: TcpStream, mut permit: ConnectionPermit) {
        if !permit.memory.as_mut().is_some_and(|memory| memory.grow_to(2 * HEAD_BYTES)) {
            return;
        }
        if Rc::strong_count(&self.connections) > CONNECTIONS_PER_CORE {
            return counters::REFUSED_CONNECTIONS.add(1);
        }
        // It fails only if the client has gone already.
        let (Ok(local), Ok(peer)) = (stream.local_addr(), stream.peer_addr()) else { return };
        let permits = (permit, self.connections.clone());
        runtime::spawn(async move {
            let socket = Socket::adopt(stream);
            if let Ok(stream) = Stream::accept(socket, &self.state.tls, FIRST_BYTE_TIME).await {
                self.answer_requests(&stream, [local, peer]).await;
                stream.shut_down();
            }
            drop(permits);
        });
    }

    fn on_role_change(self: Rc<Self>, change: RoleChange) {
        self.is_handing_over.set(change == RoleChange::HandOver);
    }

    fn has_requests_to_answer(&self) -> bool {
        self.actions.get() > 0
    }

    fn has_connections_to_drain(&self) -> bool {
        self.has_requests_to_answer()
    }
}

impl Http {
    async fn answer_requests(self: &Rc<Self>, stream: &Stream, ends: [SocketAddr; 2]) {
        let last_request = &Cell::new(Instant::now());
        let service = service_fn(|request: Request<Incoming>| async move {
            last_request.set(Instant::now());
            // A client that pipelines must not keep the executor to itself.
            runtime::yield_now().await;
            Ok::<_, Infallible>(reply::respond(self.answer(request, ends).await))
        });
        let mut server = http1::Builder::new();
        // Without `writev`, hyper keeps a copy of each body that nothing counts.
        server.max_buf_size(HEAD_BYTES).half_close(true).writev(true);
        // hyper has told the client what was wrong with its request.
        let served = async { drop(server.serve_connection(Transport(stream), service).await) };
        let timed_out = async {
            while let Some(left) = TIME_PER_REQUEST.checked_sub(last_request.get().elapsed()) {
                runtime::sleep(left).await;
            }
        };
        served.or(timed_out).await;
    }
}
