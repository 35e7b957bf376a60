//! One blocking connection. Replies may come in any order, between the server's own requests.

use super::{Channel, ClientError, Credentials, Inbox, Incoming, Request, Tls};
use crate::wire::frame::Head;
use crate::wire::header::{Encoding, Header};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

/// The requests sent at once: few enough that neither socket buffer fills while both ends write.
const PIPELINE_DEPTH: usize = 128;

pub struct Connection {
    channel: Channel,
    peer: SocketAddr,
    encoding: Encoding,
    credentials: Option<Credentials>,
    timeout: Duration,
    next_opaque: i32,
    inbox: Inbox,
    /// Frames that arrived while another was awaited.
    unclaimed: VecDeque<Incoming>,
}

impl Connection {
    /// `timeout` bounds the connecting, and later each write and each wait for a frame.
    pub fn connect(address: impl ToString, timeout: Duration) -> Result<Self, ClientError> {
        Self::connect_with(address, timeout, None)
    }

    pub fn connect_with(
        address: impl ToString,
        timeout: Duration,
        tls: Option<&Tls>,
    ) -> Result<Self, ClientError> {
        let address = address.to_string();
        let open = |(socket, peer)| Ok((Channel::open(socket, &address, tls, timeout)?, peer));
        let opened = dial(&address, timeout).and_then(open);
        let (channel, peer) = opened.map_err(|cause| ClientError::Connect { address, cause })?;
        Ok(Self {
            channel,
            peer,
            encoding: Encoding::Json,
            credentials: None,
            timeout,
            next_opaque: 0,
            inbox: Inbox::with_capacity(16 << 10),
            unclaimed: VecDeque::new(),
        })
    }

    pub fn with_encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Signs every request from now on.
    pub fn with_credentials(self, credentials: Option<Credentials>) -> Self {
        Self { credentials, ..self }
    }

    /// Changes how long a frame is waited for.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub fn local(&self) -> Result<SocketAddr, ClientError> {
        self.channel.socket().local_addr().map_err(ClientError::Io)
    }

    /// Whether nothing has arrived since the last response, not even the connection's end.
    pub fn is_idle(&self) -> bool {
        let mut socket = [PollFd::new(self.channel.socket(), PollFlags::IN)];
        self.unclaimed.is_empty() && poll(&mut socket, Some(&Timespec::default())) == Ok(0)
    }

    /// Sends a request and waits for its response, whatever its code.
    pub fn call(&mut self, request: &Request) -> Result<Incoming, ClientError> {
        let opaque = self.start(request)?;
        self.response_to(opaque)
    }

    /// Pipelines any number of requests, and hands over their responses in the same order.
    pub fn call_each(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
        mut on_response: impl FnMut(Incoming) -> Result<(), ClientError>,
    ) -> Result<(), ClientError> {
        let mut requests = requests.into_iter().peekable();
        while requests.peek().is_some() {
            let (mut bytes, mut opaques) = (Vec::new(), Vec::new());
            for request in requests.by_ref().take(PIPELINE_DEPTH) {
                let opaque = self.take_opaque();
                self.encode(
                    &request,
                    &mut bytes,
                    Head::request(self.encoding, request.code, opaque),
                );
                opaques.push(opaque);
            }
            self.write_bytes(&bytes)?;
            for opaque in opaques {
                on_response(self.response_to(opaque)?)?;
            }
        }
        Ok(())
    }

    /// Sends a request without waiting. Returns the opaque that its response will carry.
    pub fn start(&mut self, request: &Request) -> Result<i32, ClientError> {
        let opaque = self.take_opaque();
        self.write(request, Head::request(self.encoding, request.code, opaque))?;
        Ok(opaque)
    }

    pub fn one_way(&mut self, request: &Request) -> Result<(), ClientError> {
        let opaque = self.take_opaque();
        self.write(request, Head::one_way(self.encoding, request.code, opaque))
    }

    /// Answers a request of the server. The code of `answer` is the response code.
    pub fn respond(&mut self, to: &Incoming, answer: &Request) -> Result<(), ClientError> {
        self.write(answer, Head::response(self.encoding, answer.code, to.header.opaque))
    }

    /// Writes bytes as they are, whether or not they make a frame.
    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<(), ClientError> {
        let written = self.channel.write_all(bytes).and_then(|()| self.channel.flush());
        written.map_err(|error| self.explain(error))
    }

    pub fn response_to(&mut self, opaque: i32) -> Result<Incoming, ClientError> {
        self.wait_for(|header| header.is_response() && header.opaque == opaque)
    }

    /// The next response to any request.
    pub fn next_response(&mut self) -> Result<Incoming, ClientError> {
        self.wait_for(Header::is_response)
    }

    /// The next request that the server makes, such as a call to rebalance.
    pub fn next_request(&mut self) -> Result<Incoming, ClientError> {
        self.wait_for(|header| !header.is_response())
    }

    fn take_opaque(&mut self) -> i32 {
        self.next_opaque = self.next_opaque.wrapping_add(1);
        self.next_opaque
    }

    fn encode(&self, request: &Request, out: &mut Vec<u8>, head: Head<'_>) {
        match &self.credentials {
            Some(credentials) => request.clone().signed(credentials).encode(out, head),
            None => request.encode(out, head),
        }
    }

    fn write(&mut self, request: &Request, head: Head<'_>) -> Result<(), ClientError> {
        let mut bytes = Vec::new();
        self.encode(request, &mut bytes, head);
        self.write_bytes(&bytes)
    }

    fn wait_for(&mut self, is_wanted: impl Fn(&Header) -> bool) -> Result<Incoming, ClientError> {
        let position = self.unclaimed.iter().position(|frame| is_wanted(&frame.header));
        if let Some(frame) = position.and_then(|position| self.unclaimed.remove(position)) {
            return Ok(frame);
        }
        let deadline = Instant::now() + self.timeout;
        loop {
            let frame = self.read_frame(deadline)?;
            if is_wanted(&frame.header) {
                return Ok(frame);
            }
            self.unclaimed.push_back(frame);
        }
    }

    fn read_frame(&mut self, deadline: Instant) -> Result<Incoming, ClientError> {
        loop {
            if let Some(frame) = self.inbox.next_frame().map_err(ClientError::Wire)? {
                let mut header = Header::default();
                header.decode(frame.encoding, frame.header).map_err(ClientError::Wire)?;
                return Ok(Incoming { header, body: frame.body.to_vec() });
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(ClientError::TimedOut(self.timeout));
            }
            self.channel.socket().set_read_timeout(Some(left)).map_err(ClientError::Io)?;
            match self.inbox.fill(&mut self.channel) {
                Ok(0) => return Err(ClientError::Closed),
                Err(error) if error.kind() != ErrorKind::Interrupted => {
                    return Err(self.explain(error));
                }
                _ => {}
            }
        }
    }

    fn explain(&self, error: io::Error) -> ClientError {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => ClientError::TimedOut(self.timeout),
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => ClientError::Closed,
            _ => ClientError::Io(error),
        }
    }
}

fn dial(address: &str, timeout: Duration) -> io::Result<(TcpStream, SocketAddr)> {
    let mut last_error = io::Error::other("the name has no address");
    for peer in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&peer, timeout) {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                stream.set_write_timeout(Some(timeout))?;
                return Ok((stream, peer));
            }
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}
