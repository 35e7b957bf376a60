//! A connection that is cleartext or TLS, as its first byte says. Like a socket, one task may read
//! it while another writes.

use super::encrypted::Encrypted;
use super::{Pool, RawSocket, Socket, warn_rarely, within};
use crate::model::UnixMillis;
use rustls::{ServerConfig, ServerConnection};
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::TcpStream;
use std::sync::{Arc, PoisonError, RwLock};
use std::task::{Context, Poll};
use std::time::Duration;

/// The first byte of a TLS handshake. Neither HTTP nor a Remoting frame of a legal length starts
/// with it.
const HANDSHAKE_RECORD: u8 = 0x16;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// rustls takes handshake messages of up to this size.
const HANDSHAKE_MEMORY: usize = 64 << 10;

/// The broker's certificate, and what it asks of clients.
#[derive(Debug)]
pub struct TlsOffer {
    pub config: ServerConfig,
    /// `None` for the certificate that the broker has made itself.
    pub expires_at: Option<UnixMillis>,
}

/// What a port offers to clients that ask for TLS, and whether they must.
#[derive(Clone, Debug)]
pub struct Tls {
    /// All ports share it. It is locked only to be copied or replaced.
    offer: Arc<RwLock<Option<TlsOffer>>>,
    protocol: Option<&'static str>,
    is_enforced: bool,
    memory: &'static Pool,
}

impl Tls {
    pub fn new(offer: Option<TlsOffer>, is_enforced: bool, memory: &'static Pool) -> Self {
        Self { offer: Arc::new(offer.into()), protocol: None, is_enforced, memory }
    }

    /// A copy of these settings for a port whose clients name their protocol in the handshake
    /// (ALPN).
    pub fn for_protocol(&self, name: &'static str) -> Self {
        Self { protocol: Some(name), ..self.clone() }
    }

    /// New connections on every port get this. Those that are open stay as they are.
    pub fn replace_offer(&self, offer: Option<TlsOffer>) {
        *self.offer.write().unwrap_or_else(PoisonError::into_inner) = offer;
    }

    /// When the certificate that is served now expires. `None` unless `--tls-cert` names one.
    pub fn certificate_expiry(&self) -> Option<UnixMillis> {
        self.offer.read().unwrap_or_else(PoisonError::into_inner).as_ref()?.expires_at
    }

    fn config(&self) -> Option<Arc<ServerConfig>> {
        let offer = self.offer.read().unwrap_or_else(PoisonError::into_inner);
        let mut config = offer.as_ref()?.config.clone();
        config.alpn_protocols.extend(self.protocol.map(Vec::from));
        Some(config.into())
    }

    pub fn is_enforced(&self) -> bool {
        self.is_enforced
    }

    pub fn refuses(&self, stream: &Stream) -> bool {
        self.is_enforced && !stream.is_tls()
    }

    /// Runs the handshake of a client whose first byte has been read.
    async fn handshake(&self, socket: &Socket) -> io::Result<Box<RefCell<Encrypted>>> {
        let config = self.config().ok_or_else(|| io::Error::other("--tls is off"))?;
        let memory = self.memory.take(HANDSHAKE_MEMORY);
        let memory = memory.ok_or_else(|| io::Error::other("too many connections are open"))?;
        let session = ServerConnection::new(config).map_err(io::Error::other)?.into();
        let handshake = Encrypted::handshake(socket, session, Some(HANDSHAKE_RECORD), Some(memory));
        within(HANDSHAKE_TIME, handshake).await.ok_or(ErrorKind::TimedOut)?
    }
}

pub struct Stream<S = Socket> {
    socket: S,
    /// The byte that showed the connection to be cleartext, until a read returns it.
    first_byte: Cell<Option<u8>>,
    encrypted: Option<Box<RefCell<Encrypted>>>,
    /// `trim_socket_memory` leaves it alone.
    is_exempt: bool,
}

/// A stream that belongs to no executor, and so can be sent to another thread.
pub type DetachedStream = Stream<TcpStream>;

impl DetachedStream {
    /// Must be called on the executor that will use the stream.
    pub fn attach(self) -> Stream {
        let Self { socket, first_byte, encrypted, is_exempt } = self;
        let mut socket = Socket::adopt(socket);
        if is_exempt {
            socket.exempt_from_trimming();
        }
        Stream { socket, first_byte, encrypted, is_exempt }
    }

    /// Keeps `trim_socket_memory` from ever resetting the connection.
    pub fn exempt_from_trimming(&mut self) {
        self.is_exempt = true;
    }
}

impl Stream {
    /// Takes the stream off this executor, so that another one can attach it.
    pub fn detach(self) -> DetachedStream {
        let Self { socket, first_byte, encrypted, is_exempt } = self;
        DetachedStream { socket: socket.release(), first_byte, encrypted, is_exempt }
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
            return Ok(Self { first_byte: Cell::new(Some(first[0])), ..Self::cleartext(socket) });
        }
        let peer = socket.peer();
        // Boxed, or every connection's task would have room for it.
        let encrypted = Box::pin(tls.handshake(&socket)).await;
        let encrypted = encrypted.inspect_err(|error| {
            warn_rarely!(%peer, "a TLS handshake failed: {error}");
        })?;
        Ok(Self { encrypted: Some(encrypted), ..Self::cleartext(socket) })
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

impl<S: RawSocket> Stream<S> {
    pub fn cleartext(socket: S) -> Self {
        Self { socket, first_byte: Cell::new(None), encrypted: None, is_exempt: false }
    }

    /// Runs a TLS handshake on a cleartext stream. The caller bounds its time and memory.
    pub async fn start_tls(&mut self, session: rustls::Connection) -> io::Result<()> {
        let handshake = Encrypted::handshake(&self.socket, session, self.first_byte.take(), None);
        self.encrypted = Some(Box::pin(handshake).await?);
        Ok(())
    }

    /// Bytes that only the two ends of this TLS session know (RFC 8446, section 7.5).
    pub fn keying_material(&self, label: &[u8]) -> Option<[u8; 32]> {
        self.encrypted.as_ref()?.borrow().session.export_keying_material([0; 32], label, None).ok()
    }

    pub fn socket(&self) -> &S {
        &self.socket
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
        match &self.encrypted {
            Some(_) => self.poll_write_vectored(context, &[IoSlice::new(bytes)]),
            None => self.socket.poll_write(context, bytes),
        }
    }

    /// Like `poll_write`, for bytes that are in several places.
    pub fn poll_write_vectored(
        &self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &self.encrypted {
            Some(encrypted) => encrypted.borrow_mut().poll_write(&self.socket, context, parts),
            None => self.socket.poll_write_vectored(context, parts),
        }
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

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.write(bytes).await? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => bytes = &bytes[count..],
            }
        }
        Ok(())
    }

    pub async fn read_exact(&self, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            match poll_fn(|context| self.poll_read(context, buffer)).await? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => buffer = &mut buffer[count..],
            }
        }
        Ok(())
    }
}
