//! Answers probes while the store recovers, so that a supervisor does not end a long recovery.

use rustix::event::{PollFd, PollFlags, poll};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::JoinHandle;
use std::time::Duration;

/// A client that sends nothing can delay the start by at most this long.
const READ_TIME: Duration = Duration::from_millis(250);
const HEAD_BYTES: usize = 8192;

/// Stands in for the HTTP server until it is dropped.
pub struct StartupResponder {
    /// Closing it ends the thread.
    running: Option<(PipeWriter, JoinHandle<()>)>,
}

impl StartupResponder {
    pub fn answer_on(listener: &TcpListener) -> io::Result<Self> {
        let (listener, (end, keep_going)) = (listener.try_clone()?, io::pipe()?);
        let thread = std::thread::Builder::new().name("starting".into());
        let thread = thread.spawn(move || {
            while has_client(&listener, &end) {
                // A client that has gone needs no answer.
                let _ = listener.accept().and_then(|accepted| answer(accepted.0));
            }
        })?;
        Ok(Self { running: Some((keep_going, thread)) })
    }
}

impl Drop for StartupResponder {
    fn drop(&mut self) {
        if let Some((keep_going, thread)) = self.running.take() {
            drop(keep_going);
            let _ = thread.join();
        }
    }
}

fn has_client(listener: &TcpListener, end: &PipeReader) -> bool {
    let mut waits = [PollFd::new(listener, PollFlags::IN), PollFd::new(end, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut waits, None)).is_ok() && waits[1].revents().is_empty()
}

fn answer(mut client: TcpStream) -> io::Result<()> {
    client.set_read_timeout(Some(READ_TIME))?;
    let mut head = [0; HEAD_BYTES];
    let length = client.read(&mut head)?;
    let target = head[..length].split(|byte| b" ?".contains(byte)).nth(1);
    let status = if target == Some(b"/healthz") { "200 OK" } else { "503 Service Unavailable" };
    let body = "the broker is recovering its store\n";
    let headers = format!("content-type: text/plain\r\ncontent-length: {}", body.len());
    client.write_all(
        format!("HTTP/1.1 {status}\r\n{headers}\r\nconnection: close\r\n\r\n{body}").as_bytes(),
    )
}
