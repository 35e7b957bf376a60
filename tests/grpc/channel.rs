//! A blocking gRPC client. A thread polls its socket.

use bytes::Bytes;
use futures_lite::future::{block_on, poll_once};
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;
use prost::Message;
use ringmq::wire::grpc::framing::{self, Splitter};
use ringmq::wire::grpc::{Method, metadata};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use support::{PATIENCE, Server};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

struct Polled<S>(S);

fn ready_unless_blocked<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

impl<S: Read + Unpin> AsyncRead for Polled<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        ready_unless_blocked(self.0.read(into.initialize_unfilled())).map_ok(|n| into.advance(n))
    }
}

impl<S: Write + Unpin> AsyncWrite for Polled<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready_unless_blocked(self.0.write(bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        ready_unless_blocked(self.0.flush())
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

/// Gives up in the end, which fails the calls of a test that hangs.
fn spin<T>(future: impl Future<Output = T>, is_wanted: impl Fn() -> bool) -> Option<T> {
    let (mut future, deadline) = (pin!(future), Instant::now() + 3 * PATIENCE);
    while is_wanted() && Instant::now() < deadline {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return Some(value);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    None
}

/// Dropping it closes the socket.
pub struct Channel {
    pub headers: HeaderMap,
    scheme: &'static str,
    sender: SendRequest<Bytes>,
    _alive: Arc<()>,
}

fn dial(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(server.grpc).unwrap();
    stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).unwrap();
    stream
}

/// A socket whose input can be held back, as by a network that is cut.
#[derive(Clone)]
pub struct Wire {
    socket: Arc<TcpStream>,
    is_cut: Arc<AtomicBool>,
}

impl Wire {
    pub fn cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Ordering::SeqCst);
    }

    pub fn holds(&self, text: &str) -> bool {
        let mut unread = [0; 4096];
        let count = self.socket.peek(&mut unread).unwrap_or(0);
        String::from_utf8_lossy(&unread[..count]).contains(text)
    }
}

impl Read for Wire {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self.is_cut.load(Ordering::SeqCst) {
            true => Err(ErrorKind::WouldBlock.into()),
            false => (&*self.socket).read(into),
        }
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.socket).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Channel {
    pub fn open_with_wire(server: &Server, client_id: &str) -> (Self, Wire) {
        let wire = Wire { socket: dial(server).into(), is_cut: Arc::default() };
        (Self::over(wire.clone(), client_id), wire)
    }

    pub fn open(server: &Server, client_id: &str) -> Self {
        Self::over(dial(server), client_id)
    }

    pub fn from_socket(stream: TcpStream, client_id: &str) -> Self {
        stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).unwrap();
        Self::over(stream, client_id)
    }

    pub fn open_tls(server: &Server, client_id: &str) -> Self {
        Self::open_tls_at(server.grpc, &server.data_dir(), client_id)
    }

    /// It trusts the certificate in the server's folder, and no other.
    pub fn open_tls_at(address: SocketAddr, data_dir: &Path, client_id: &str) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        let path = data_dir.join("tls-cert.pem");
        roots.add(CertificateDer::from_pem_file(path).unwrap()).unwrap();
        #[expect(deprecated, reason = "it is the broker's provider too")]
        let provider = rustls::crypto::ring::default_provider().into();
        let config = rustls::ClientConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().unwrap();
        let mut config = config.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".into()];
        let mut session =
            rustls::ClientConnection::new(config.into(), address.ip().into()).unwrap();
        let mut stream = TcpStream::connect(address).unwrap();
        session.complete_io(&mut stream).unwrap();
        assert_eq!(session.alpn_protocol(), Some(&b"h2"[..]));
        stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).unwrap();
        Self { scheme: "https", ..Self::over(rustls::StreamOwned::new(session, stream), client_id) }
    }

    fn over(stream: impl Read + Write + Unpin + Send + 'static, client_id: &str) -> Self {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(1 << 20).initial_connection_window_size(8 << 20);
        let handshake = builder.handshake(Polled(stream));
        let (sender, connection) = spin(handshake, || true).unwrap().unwrap();
        let alive = Arc::new(());
        let watched = Arc::downgrade(&alive);
        std::thread::spawn(move || spin(connection, || watched.strong_count() > 0));
        let mut headers = HeaderMap::new();
        headers.insert("content-type", metadata::CONTENT_TYPE.parse().unwrap());
        headers.insert(metadata::CLIENT_ID, client_id.parse().unwrap());
        Self { headers, scheme: "http", sender, _alive: alive }
    }

    pub fn start(&self, path: &str) -> Call {
        self.try_start(path).unwrap()
    }

    /// It fails if the connection has closed, or has had a GOAWAY.
    pub fn try_start(&self, path: &str) -> Result<Call, h2::Error> {
        let mut request =
            http::Request::post(format!("{}://broker{path}", self.scheme)).body(()).unwrap();
        *request.headers_mut() = self.headers.clone();
        let mut sender = block_on(self.sender.clone().ready())?;
        let (response, output) = sender.send_request(request, false)?;
        Ok(Call { output, response, input: None, splitter: Splitter::new(usize::MAX / 2) })
    }

    pub fn start_with(&self, method: Method, request: &impl Message) -> Call {
        let mut call = self.start(method.path());
        call.write(framing::encode(request), true);
        call
    }

    pub fn call<T: Message + Default>(&self, method: Method, request: &impl Message) -> T {
        let mut call = self.start_with(method, request);
        let reply = call.next().unwrap();
        assert_eq!(call.ending(), (0, String::new()));
        reply
    }
}

pub struct Call {
    output: SendStream<Bytes>,
    response: ResponseFuture,
    input: Option<http::Response<RecvStream>>,
    splitter: Splitter,
}

impl Call {
    /// The broker may have answered and ended the stream already.
    pub fn write(&mut self, bytes: impl Into<Bytes>, is_last: bool) {
        let _ = self.output.send_data(bytes.into(), is_last);
    }

    pub fn cancel(mut self) {
        self.output.send_reset(Reason::CANCEL);
    }

    pub fn has_reply(&mut self) -> bool {
        if self.input.is_none() {
            self.input = block_on(poll_once(&mut self.response)).map(Result::unwrap);
        }
        self.input.is_some()
    }

    /// Waits for the reply's headers, or for the stream to break.
    pub fn try_head(&mut self) -> Result<(), h2::Error> {
        self.input = Some(block_on(&mut self.response)?);
        Ok(())
    }

    pub fn head(&mut self) -> &mut http::Response<RecvStream> {
        self.input.get_or_insert_with(|| block_on(&mut self.response).unwrap())
    }

    pub fn next<T: Message + Default>(&mut self) -> Option<T> {
        loop {
            if let Some(bytes) = self.splitter.take().unwrap() {
                return Some(T::decode(bytes).unwrap());
            }
            let body = self.head().body_mut();
            let chunk = block_on(body.data())?.unwrap();
            body.flow_control().release_capacity(chunk.len()).unwrap();
            self.splitter.push(chunk);
        }
    }

    /// `grpc-status` and `grpc-message`. No message may be left.
    pub fn ending(&mut self) -> (u32, String) {
        assert_eq!(self.next::<()>(), None);
        let mut trailers = self.head().headers().clone();
        if !trailers.contains_key(metadata::STATUS) {
            trailers = block_on(self.head().body_mut().trailers()).unwrap().unwrap();
        }
        let text = |name| trailers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        (text(metadata::STATUS).parse().unwrap(), text(metadata::STATUS_MESSAGE))
    }
}
