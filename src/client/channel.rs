//! A socket, with or without TLS. It blocks if the socket does.

use super::Tls;
use rustls::ClientConnection;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

const BUFFER_BYTES: usize = 256 << 10;

pub struct Channel {
    /// The buffer is for TLS alone, which would otherwise read 4 KiB at a time.
    socket: BufReader<TcpStream>,
    tls: Option<Box<ClientConnection>>,
}

impl Channel {
    /// `socket` must still block. `address` is what was dialled, for the name in the certificate.
    pub fn open(
        mut socket: TcpStream,
        address: &str,
        tls: Option<&Tls>,
        timeout: Duration,
    ) -> io::Result<Self> {
        let Some(tls) = tls else {
            return Ok(Self { socket: BufReader::with_capacity(0, socket), tls: None });
        };
        let mut session = tls.start(address)?;
        session.set_buffer_limit(Some(BUFFER_BYTES));
        socket.set_read_timeout(Some(timeout))?;
        while session.is_handshaking() {
            session.complete_io(&mut socket).map_err(|error| {
                io::Error::other(match error.kind() {
                    ErrorKind::InvalidData => format!("the TLS handshake failed: {error}"),
                    ErrorKind::WouldBlock => "the TLS handshake timed out".into(),
                    _ => "it closed the connection in the TLS handshake; is TLS off there?".into(),
                })
            })?;
        }
        let socket = BufReader::with_capacity(BUFFER_BYTES, socket);
        Ok(Self { socket, tls: Some(Box::new(session)) })
    }

    pub fn socket(&self) -> &TcpStream {
        self.socket.get_ref()
    }

    /// Whether `flush` has work.
    pub fn has_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Whether a read would give bytes that a poll of the socket does not show.
    pub fn has_unread(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| !tls.wants_read() || !self.socket.buffer().is_empty())
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.get_ref().read(buffer) };
        let mut filled = 0;
        loop {
            match tls.reader().read(&mut buffer[filled..]) {
                Ok(count @ 1..) => filled += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if filled > 0 && self.socket.buffer().is_empty() {
                        return Ok(filled);
                    }
                    tls.read_tls(&mut self.socket)?;
                    let failed = |error| io::Error::other(format!("TLS: {error}"));
                    tls.process_new_packets().map_err(failed)?;
                }
                // An end without TLS's closing alert is an end too: frames have lengths.
                _ => return Ok(filled),
            }
        }
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let Some(tls) = &mut self.tls else { return self.socket.get_ref().write(bytes) };
        let taken = tls.writer().write(bytes)?;
        // The bytes are taken whatever happens here, and a failure shows again in the next flush.
        let _ = self.flush();
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }
}
