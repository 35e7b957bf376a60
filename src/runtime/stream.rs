//! A connection that is cleartext or TLS, as its first byte says. Like a socket, one task may read
//! it while another writes.

use super::{Lease, Pool, Socket, warn_rarely, within};
use rustls::{ServerConfig, ServerConnection};
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

/// The first byte of a TLS handshake. Neither HTTP nor a Remoting frame of a legal length starts
/// with it.
const HANDSHAKE_RECORD: u8 = 0x16;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HANDSHAKE_READ_BYTES: usize = 4096;
/// How much a read takes in without finding data before it yields: several of the largest TLS
/// records.
const BYTES_WITHOUT_DATA: usize = 64 << 10;
/// rustls takes handshake messages of up to this size.
const HANDSHAKE_MEMORY: usize = 64 << 10;
/// The memory of an established session: its keys and one record.
const SESSION_MEMORY: usize = 24 << 10;
const ENCRYPT_BYTES: usize = 256 << 10;

/// What a port offers to clients that ask for TLS, and whether they must.
#[derive(Clone, Debug)]
pub struct Tls {
    config: Option<Arc<ServerConfig>>,
    is_enforced: bool,
    memory: &'static Pool,
}

impl Tls {
    pub fn new(config: Option<ServerConfig>, is_enforced: bool, memory: &'static Pool) -> Self {
        Self { config: config.map(Arc::new), is_enforced, memory }
    }

    /// A copy of these settings for a port whose clients name their protocol in the handshake
    /// (ALPN).
    pub fn for_protocol(&self, name: &str) -> Self {
        let mut config = self.config.as_deref().cloned();
        config.iter_mut().for_each(|config| config.alpn_protocols = vec![name.into()]);
        Self::new(config, self.is_enforced, self.memory)
    }

    pub fn refuses(&self, stream: &Stream) -> bool {
        self.is_enforced && !stream.is_tls()
    }
}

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

struct Encrypted {
    session: ServerConnection,
    received: PendingBytes,
    unsent: PendingBytes,
    memory: Lease,
}

impl Encrypted {
    /// Runs the TLS handshake, whose first byte the caller has already read.
    async fn handshake(socket: &Socket, tls: &Tls) -> io::Result<Box<RefCell<Self>>> {
        let config = tls.config.clone().ok_or_else(|| io::Error::other("--tls is off"))?;
        let memory = tls.memory.take(HANDSHAKE_MEMORY);
        let memory = memory.ok_or_else(|| io::Error::other("too many connections are open"))?;
        let mut session = ServerConnection::new(config).map_err(io::Error::other)?;
        // rustls needs no limit of its own, since `poll_write` bounds what is buffered.
        session.set_buffer_limit(None);
        let received = PendingBytes { bytes: vec![HANDSHAKE_RECORD], taken: 0 };
        let mut encrypted = Self { session, received, unsent: PendingBytes::default(), memory };
        let handshake = poll_fn(|context| encrypted.poll_handshake(socket, context));
        within(HANDSHAKE_TIME, handshake).await.ok_or(ErrorKind::TimedOut)??;
        encrypted.memory.set(SESSION_MEMORY);
        Ok(Box::new(RefCell::new(encrypted)))
    }

    /// Returns whether there was anything to decrypt.
    fn decrypt_some(&mut self) -> io::Result<bool> {
        if self.received.rest().is_empty() {
            return Ok(false);
        }
        let taken = self.session.read_tls(&mut self.received.rest())?;
        self.received.advance(taken);
        self.session.process_new_packets().map_err(io::Error::other)?;
        // After the client's closing alert, rustls takes nothing more.
        if taken == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(true) }
    }

    fn poll_receive(
        &mut self,
        socket: &Socket,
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

    fn poll_read(
        &mut self,
        socket: &Socket,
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

    fn poll_flush(&mut self, socket: &Socket, context: &mut Context<'_>) -> Poll<io::Result<()>> {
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
        socket: &Socket,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let scratch = &mut [0; HANDSHAKE_READ_BYTES];
        loop {
            ready!(self.poll_flush(socket, context))?;
            if !self.session.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            // An alert tells the client why it is refused.
            let decrypted = self.decrypt_some().inspect_err(|_| {
                let _ = self.poll_flush(socket, context);
            });
            if !decrypted? && ready!(self.poll_receive(socket, context, scratch))? == 0 {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
        }
    }
}

pub struct Stream {
    socket: Socket,
    /// The byte that showed the connection to be cleartext, until a read returns it.
    first_byte: Cell<Option<u8>>,
    encrypted: Option<Box<RefCell<Encrypted>>>,
}

/// A stream that belongs to no executor, and so can be sent to another thread.
pub struct DetachedStream {
    socket: std::net::TcpStream,
    first_byte: Cell<Option<u8>>,
    encrypted: Option<Box<RefCell<Encrypted>>>,
}

impl DetachedStream {
    /// Must be called on the executor that will use the stream.
    pub fn attach(self) -> Stream {
        let Self { socket, first_byte, encrypted } = self;
        Stream { socket: Socket::adopt(socket), first_byte, encrypted }
    }
}

impl Stream {
    /// Takes the stream off this executor, so that another one can attach it.
    pub fn detach(self) -> DetachedStream {
        let Self { socket, first_byte, encrypted } = self;
        DetachedStream { socket: socket.release(), first_byte, encrypted }
    }

    /// Waits up to `patience` for the client's first byte, and finishes a handshake if it starts one.
    pub async fn accept(socket: Socket, tls: &Tls, patience: Duration) -> io::Result<Self> {
        let stream = Self::accept_even_cleartext(socket, tls, patience).await?;
        if tls.refuses(&stream) { Err(ErrorKind::PermissionDenied.into()) } else { Ok(stream) }
    }

    /// Like `accept`, but takes cleartext even if TLS is enforced. The caller checks
    /// `Tls::refuses`, and can then tell the client why it is refused.
    pub async fn accept_even_cleartext(
        socket: Socket,
        tls: &Tls,
        patience: Duration,
    ) -> io::Result<Self> {
        let mut first = [0];
        let read = poll_fn(|context| socket.poll_read(context, &mut first));
        if within(patience, read).await.ok_or(ErrorKind::TimedOut)?? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        if first != [HANDSHAKE_RECORD] {
            if tls.is_enforced {
                warn_rarely!(peer = %socket.peer(), "refusing a cleartext client: --tls is enforced");
            }
            return Ok(Self { socket, first_byte: Cell::new(Some(first[0])), encrypted: None });
        }
        let peer = socket.peer();
        // Boxed, or every connection's task would have room for it.
        let encrypted = Box::pin(Encrypted::handshake(&socket, tls)).await;
        let encrypted = encrypted.inspect_err(|error| {
            warn_rarely!(%peer, "a TLS handshake failed: {error}");
        })?;
        Ok(Self { socket, first_byte: Cell::new(None), encrypted: Some(encrypted) })
    }

    pub fn is_tls(&self) -> bool {
        self.encrypted.is_some()
    }

    /// The buffer is touched only during the call, so idle connections can share one.
    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if let Some(encrypted) = &self.encrypted {
            return encrypted.borrow_mut().poll_read(&self.socket, context, buffer);
        }
        if let Some(place) = buffer.first_mut()
            && let Some(first) = self.first_byte.take()
        {
            *place = first;
            return Poll::Ready(Ok(1));
        }
        self.socket.poll_read(context, buffer)
    }

    /// The bytes that this accepts may stay buffered until `poll_flush` is ready.
    pub fn poll_write(&self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Some(encrypted) = &self.encrypted else {
            return self.socket.poll_write(context, bytes);
        };
        let mut encrypted = encrypted.borrow_mut();
        ready!(encrypted.poll_flush(&self.socket, context))?;
        let part = &bytes[..bytes.len().min(ENCRYPT_BYTES)];
        Poll::Ready(encrypted.session.writer().write(part))
    }

    pub fn poll_flush(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &self.encrypted {
            Some(encrypted) => encrypted.borrow_mut().poll_flush(&self.socket, context),
            None => Poll::Ready(Ok(())),
        }
    }

    /// Returns how many of the bytes the kernel now has.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let count = poll_fn(|context| self.poll_write(context, bytes)).await?;
        poll_fn(|context| self.poll_flush(context)).await.map(|()| count)
    }

    /// Ends a waiting read or write.
    pub fn shut_down(&self) {
        self.socket.shut_down();
    }

    /// Like `shut_down`, but also discards what the kernel has not delivered.
    pub fn reset(&self) {
        self.socket.reset();
    }

    /// How many received bytes the kernel holds, counted before decryption.
    pub fn unread_bytes(&self) -> usize {
        self.socket.unread_bytes()
    }
}
