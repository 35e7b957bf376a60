//! A TLS session over a socket, as the client or as the server.

use super::{Lease, RawSocket};
use rustls::Connection;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::task::{Context, Poll, ready};

/// The memory of an established session: its keys and one record.
pub const TLS_SESSION_MEMORY: usize = 24 << 10;
const HANDSHAKE_READ_BYTES: usize = 4096;
/// How much a read takes in without finding data before it yields: several of the largest TLS
/// records.
const BYTES_WITHOUT_DATA: usize = 64 << 10;
const ENCRYPT_BYTES: usize = 256 << 10;

/// Bytes that are yet to be decrypted or sent. It frees its memory when empty, so an idle
/// connection holds none.
#[derive(Default)]
struct PendingBytes {
    bytes: Vec<u8>,
    taken: usize,
}

impl PendingBytes {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    fn advance(&mut self, count: usize) {
        self.taken += count;
        if self.rest().is_empty() {
            *self = Self::default();
        }
    }
}

pub(super) struct Encrypted {
    pub session: Connection,
    received: PendingBytes,
    unsent: PendingBytes,
    _memory: Option<Lease>,
}

impl Encrypted {
    /// Runs the TLS handshake. `first_byte` is one that the caller has already read.
    pub async fn handshake(
        socket: &impl RawSocket,
        mut session: Connection,
        first_byte: Option<u8>,
        mut memory: Option<Lease>,
    ) -> io::Result<Box<RefCell<Self>>> {
        // rustls needs no limit of its own, since `poll_write` bounds what is buffered.
        session.set_buffer_limit(None);
        let received = PendingBytes { bytes: first_byte.into_iter().collect(), taken: 0 };
        let mut new = Self { session, received, unsent: PendingBytes::default(), _memory: None };
        poll_fn(|context| new.poll_handshake(socket, context)).await?;
        memory.iter_mut().for_each(|memory| memory.set(TLS_SESSION_MEMORY));
        Ok(Box::new(RefCell::new(Self { _memory: memory, ..new })))
    }

    /// Returns whether there was anything to decrypt.
    fn decrypt_some(&mut self) -> io::Result<bool> {
        if self.received.rest().is_empty() {
            return Ok(false);
        }
        let taken = self.session.read_tls(&mut self.received.rest())?;
        self.received.advance(taken);
        self.session.process_new_packets().map_err(io::Error::other)?;
        // After the peer's closing alert, rustls takes nothing more.
        if taken == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(true) }
    }

    fn poll_receive(
        &mut self,
        socket: &impl RawSocket,
        context: &mut Context<'_>,
        scratch: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        // A reader that wants a few bytes must not cost a system call for each few of a record.
        if scratch.len() < HANDSHAKE_READ_BYTES {
            return self.poll_receive(socket, context, &mut [0; HANDSHAKE_READ_BYTES]);
        }
        let count = ready!(socket.poll_read(context, scratch))?;
        self.received.bytes.extend_from_slice(&scratch[..count]);
        Poll::Ready(Ok(count))
    }

    pub fn poll_read(
        &mut self,
        socket: &impl RawSocket,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let (mut filled, mut received) = (0, 0);
        loop {
            match self.session.reader().read(&mut buffer[filled..]) {
                Ok(0) => return Poll::Ready(Ok(filled)),
                Ok(count) => filled += count,
                Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error)?,
                Err(_) if self.decrypt_some()? => {}
                Err(_) if filled > 0 => return Poll::Ready(Ok(filled)),
                // Records that hold no data must not keep the executor to themselves.
                Err(_) if received > BYTES_WITHOUT_DATA => {
                    return Poll::Ready(Err(io::Error::other("TLS records hold no data")));
                }
                Err(_) => match ready!(self.poll_receive(socket, context, buffer))? {
                    0 => return Poll::Ready(Ok(0)),
                    count => received += count,
                },
            }
        }
    }

    pub fn poll_write(
        &mut self,
        socket: &impl RawSocket,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(socket, context))?;
        let (mut taken, mut room) = (SmallVec::<[_; 8]>::new(), ENCRYPT_BYTES);
        for part in parts {
            let count = part.len().min(room);
            taken.push(IoSlice::new(&part[..count]));
            room -= count;
            if room == 0 {
                break;
            }
        }
        Poll::Ready(self.session.writer().write_vectored(&taken))
    }

    pub fn poll_flush(
        &mut self,
        socket: &impl RawSocket,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while self.session.wants_write() {
            self.session.write_tls(&mut self.unsent.bytes)?;
        }
        while !self.unsent.rest().is_empty() {
            match ready!(socket.poll_write(context, self.unsent.rest()))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => self.unsent.advance(count),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_handshake(
        &mut self,
        socket: &impl RawSocket,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let scratch = &mut [0; HANDSHAKE_READ_BYTES];
        loop {
            ready!(self.poll_flush(socket, context))?;
            if !self.session.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            // An alert tells the peer why it is refused.
            let decrypted = self.decrypt_some().inspect_err(|_| {
                let _ = self.poll_flush(socket, context);
            });
            if !decrypted? && ready!(self.poll_receive(socket, context, scratch))? == 0 {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
        }
    }
}
