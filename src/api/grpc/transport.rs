//! The socket as h2 sees it. h2 reads a few KiB at a time and flushes after most frames, so both
//! directions are buffered: each turn of the connection's task takes one read and one write.

use crate::runtime::Stream;
use crate::wire::grpc::input::InputWatch;
use crate::wire::grpc::relayed::FrameWatch;
use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// h2 reads until nothing is left. After this much it is told to wait, so that other tasks get a
/// turn.
const READ_BYTES_PER_TURN: usize = 128 << 10;
const WRITE_BYTES: usize = 256 << 10;

/// The buffers that a core's connections share. One keeps a buffer only while it holds bytes.
#[derive(Default)]
pub(super) struct SpareBuffers {
    input: Cell<Vec<u8>>,
    output: Cell<Vec<u8>>,
}

impl SpareBuffers {
    pub fn take_input(&self) -> Vec<u8> {
        let mut input = self.input.take();
        input.resize(READ_BYTES_PER_TURN, 0);
        input
    }

    pub fn return_input(&self, input: Vec<u8>) {
        self.input.set(input);
    }
}

struct Buffered {
    stream: Stream,
    spares: Rc<SpareBuffers>,
    input: Vec<u8>,
    unread: Range<usize>,
    output: Vec<u8>,
    written: usize,
    turn: Turn,
    input_watch: InputWatch,
    cancelled: Vec<u32>,
    /// Only for a connection that another member relays.
    frames: Option<FrameWatch>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Turn {
    pub read_bytes: usize,
    /// h2 was told to wait although the socket is ready, so the caller must poll it again.
    pub is_cut_short: bool,
    pub is_flushed: bool,
    was_full: bool,
}

impl Buffered {
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.turn.read_bytes >= READ_BYTES_PER_TURN {
            self.turn.is_cut_short = true;
            return Poll::Pending;
        }
        let mut input = self.spares.take_input();
        let read = self.stream.poll_read(context, &mut input);
        if let Poll::Ready(Ok(count @ 1..)) = read {
            self.input_watch.read(&mut input[..count], &mut self.cancelled);
            self.frames.iter_mut().for_each(|frames| frames.read(&input[..count]));
            (self.input, self.unread) = (input, 0..count);
            self.turn.read_bytes += count;
        } else {
            self.spares.return_input(input);
        }
        read.map_ok(drop)
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.output.len() {
            match ready!(self.stream.poll_write(context, &self.output[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        if self.written > 0 {
            self.written = 0;
            self.output.clear();
            self.spares.output.set(std::mem::take(&mut self.output));
        }
        self.stream.poll_flush(context)
    }
}

/// h2 holds one clone, and the connection's task another.
#[derive(Clone)]
pub(super) struct Transport(Rc<RefCell<Buffered>>);

impl Transport {
    pub fn new(stream: Stream, spares: Rc<SpareBuffers>, is_relayed: bool) -> Self {
        let (input, unread, output, written, turn, input_watch, cancelled) = Default::default();
        let buffered = Buffered {
            stream,
            spares,
            input,
            unread,
            output,
            written,
            turn,
            input_watch,
            cancelled,
            frames: is_relayed.then(FrameWatch::default),
        };
        Self(Rc::new(RefCell::new(buffered)))
    }

    /// The memory of what is waiting for the socket.
    pub fn unsent_bytes(&self) -> usize {
        self.0.borrow().output.capacity()
    }

    /// The streams that the client has cancelled since the last call.
    pub fn take_cancelled(&self) -> Vec<u32> {
        std::mem::take(&mut self.0.borrow_mut().cancelled)
    }

    /// Whether the member that relays this connection is stopping.
    pub fn is_asked_to_drain(&self) -> bool {
        self.0.borrow().frames.as_ref().is_some_and(FrameWatch::has_seen_drain)
    }

    pub fn reset(&self) {
        self.0.borrow().stream.reset();
    }

    /// Writes what h2 has produced. To be called whenever h2 has nothing more to do.
    pub fn end_turn(&self, context: &mut Context<'_>) -> io::Result<Turn> {
        let mut buffered = self.0.borrow_mut();
        let is_flushed = buffered.poll_flush(context)?.is_ready();
        let turn = std::mem::take(&mut buffered.turn);
        let is_cut_short = turn.is_cut_short || (turn.was_full && buffered.output.is_empty());
        Ok(Turn { is_cut_short, is_flushed, ..turn })
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let buffered = &mut *self.0.borrow_mut();
        if buffered.unread.is_empty() {
            ready!(buffered.poll_fill(context))?;
        }
        let count = buffered.unread.len().min(into.remaining());
        if count > 0 {
            into.put_slice(&buffered.input[buffered.unread.start..][..count]);
            buffered.unread.start += count;
            if buffered.unread.is_empty() {
                buffered.spares.return_input(std::mem::take(&mut buffered.input));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let buffered = &mut *self.0.borrow_mut();
        if buffered.output.len() >= WRITE_BYTES && buffered.poll_flush(context)?.is_pending() {
            buffered.turn.was_full = true;
            return Poll::Pending;
        }
        if buffered.output.capacity() == 0 {
            buffered.output = buffered.spares.output.take();
        }
        let part = &bytes[..bytes.len().min(WRITE_BYTES)];
        buffered.output.extend_from_slice(part);
        Poll::Ready(Ok(part.len()))
    }

    /// Does nothing, since `end_turn` flushes once for the whole turn.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.borrow_mut().poll_flush(context)
    }
}
