//! Copies a relayed connection's bytes in both directions. A direction reads only when all that it
//! has read before is written, so a slow end holds up the other, and an idle relay has no buffer.

use super::transport::SpareBuffers;
use crate::runtime::{self, Stream};
use crate::wire::grpc::relayed::{DRAIN_FRAME, FrameWatch};
use futures_lite::future::poll_fn;
use rustix::net::Shutdown;
use std::io::{self, ErrorKind};
use std::mem::take;
use std::task::{Context, Poll, ready};
use std::time::Duration;

/// The most that waits in each direction. The two fit in what a connection is charged.
const READ_BYTES: usize = 32 << 10;
const READS_PER_TURN: usize = 4;
/// After the leader has closed, the client has this long to read the rest and close its end.
const LINGER_TIME: Duration = Duration::from_secs(1);

/// What has been read from one end, and not yet taken by the other.
#[derive(Default)]
struct Backlog {
    bytes: Vec<u8>,
    is_unflushed: bool,
}

/// Returns how many of the bytes the stream has taken.
fn write_some(to: &Stream, context: &mut Context<'_>, bytes: &[u8]) -> io::Result<usize> {
    let mut written = 0;
    while written < bytes.len() {
        match to.poll_write(context, &bytes[written..])? {
            Poll::Ready(0) => return Err(ErrorKind::WriteZero.into()),
            Poll::Ready(count) => written += count,
            Poll::Pending => break,
        }
    }
    Ok(written)
}

impl Backlog {
    /// The backlog must be empty.
    fn write(&mut self, to: &Stream, context: &mut Context<'_>, bytes: &[u8]) -> io::Result<()> {
        let written = write_some(to, context, bytes)?;
        *self = Self { bytes: bytes[written..].to_vec(), is_unflushed: true };
        Ok(())
    }

    fn poll_empty(&mut self, to: &Stream, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_unflushed {
            let written = write_some(to, context, &self.bytes)?;
            self.bytes.drain(..written);
            if !self.bytes.is_empty() {
                return Poll::Pending;
            }
            ready!(to.poll_flush(context))?;
            *self = Self::default();
        }
        Poll::Ready(Ok(()))
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Turn {
    pub has_heard_client: bool,
    /// There may be more to read, so the caller must poll again.
    pub is_cut_short: bool,
    pub has_ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Drain {
    NotAsked,
    /// The request waits for a gap between the client's frames.
    Due,
    Sent,
}

pub(super) struct Pipes {
    client: Stream,
    link: Stream,
    to_leader: Backlog,
    to_client: Backlog,
    frames: FrameWatch,
    drain: Drain,
    has_heard_leader: bool,
    /// Writing to the leader has failed. What it sent before is still passed on.
    is_link_broken: bool,
}

impl Pipes {
    pub fn new(client: Stream, link: Stream) -> Self {
        let (to_leader, to_client, frames, has_heard_leader, is_link_broken) = Default::default();
        let drain = Drain::NotAsked;
        Self { client, link, to_leader, to_client, frames, drain, has_heard_leader, is_link_broken }
    }

    pub fn ask_to_drain(&mut self) {
        if self.drain == Drain::NotAsked {
            self.drain = Drain::Due;
        }
    }

    /// Whether nothing has been on its way to the client since the last call.
    pub fn has_leader_been_quiet(&mut self) -> bool {
        !take(&mut self.has_heard_leader) && !self.to_client.is_unflushed
    }

    pub fn poll_turn(&mut self, context: &mut Context<'_>, spares: &SpareBuffers) -> Turn {
        let (mut buffer, mut turn) = (spares.take_input(), Turn::default());
        let scratch = &mut buffer[..READ_BYTES];
        if !self.is_link_broken {
            self.is_link_broken =
                matches!(self.pass_requests(context, scratch, &mut turn), Poll::Ready(Err(_)));
        }
        turn.has_ended |=
            matches!(self.pass_answers(context, scratch, &mut turn), Poll::Ready(Err(_)));
        spares.return_input(buffer);
        turn
    }

    /// It fails only if the link does.
    fn pass_requests(
        &mut self,
        context: &mut Context<'_>,
        scratch: &mut [u8],
        turn: &mut Turn,
    ) -> Poll<io::Result<()>> {
        for _ in 0..READS_PER_TURN {
            ready!(self.to_leader.poll_empty(&self.link, context))?;
            if self.drain == Drain::Due && self.frames.is_at_gap() {
                self.drain = Drain::Sent;
                self.to_leader.write(&self.link, context, &DRAIN_FRAME)?;
                continue;
            }
            let most = if self.drain == Drain::Due { self.frames.next_step() } else { READ_BYTES };
            let read = self.client.poll_read(context, &mut scratch[..most.min(READ_BYTES)]);
            let Ok(count @ 1..) = ready!(read) else {
                turn.has_ended = true;
                return Poll::Ready(Ok(()));
            };
            turn.has_heard_client = true;
            self.frames.read(&scratch[..count]);
            self.to_leader.write(&self.link, context, &scratch[..count])?;
        }
        turn.is_cut_short = true;
        Poll::Ready(Ok(()))
    }

    fn pass_answers(
        &mut self,
        context: &mut Context<'_>,
        scratch: &mut [u8],
        turn: &mut Turn,
    ) -> Poll<io::Result<()>> {
        for _ in 0..READS_PER_TURN {
            ready!(self.to_client.poll_empty(&self.client, context))?;
            let count = ready!(self.link.poll_read(context, scratch))?;
            if count == 0 {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
            self.has_heard_leader = true;
            self.to_client.write(&self.client, context, &scratch[..count])?;
        }
        turn.is_cut_short = true;
        Poll::Ready(Ok(()))
    }

    /// To close a socket that has unread input would discard the answers that are still in it.
    pub async fn close(self) {
        let Self { client, link, .. } = self;
        drop(link);
        // It fails only if the client has gone, which the read shows.
        let _ = rustix::net::shutdown(client.socket(), Shutdown::Write);
        runtime::within(LINGER_TIME, async {
            while let Ok(1..) = poll_fn(|context| client.poll_read(context, &mut [0; 4096])).await {
                runtime::yield_now().await;
            }
        })
        .await;
    }

    pub fn reset(self) {
        self.client.reset();
        self.link.reset();
    }
}
