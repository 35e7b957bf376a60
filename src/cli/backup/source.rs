//! Reads a broker's files over the network, at a steady pace.

use super::progress::Progress;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::client::{ClientError, Incoming, Request};
use crate::store::backup::Source;
use crate::store::commit_log::FORMAT_VERSION;
use crate::wire::backup::{LIST, MOST_PIECE_BYTES, Piece, READ};
use crate::wire::codes::{request, response};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// A send waits behind one piece at most, so pieces are as small as the rate allows.
const PIECES_PER_SECOND: u64 = 256;
const LEAST_PIECE_BYTES: u64 = 16 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct RemoteBroker<'a> {
    cluster: &'a mut Cluster,
    node: Node,
    has_answered: bool,
    bytes_per_second: u64,
    next_read: Instant,
    progress: Progress,
}

impl<'a> RemoteBroker<'a> {
    pub fn find(cluster: &'a mut Cluster, name: &str, bytes_per_second: u64) -> Outcome<Self> {
        if cluster.absent()?.iter().any(|broker| broker.known.name == name) {
            return Err(Failure::unreachable(format_args!("{name} is down")));
        }
        let (node, progress) = (cluster.broker(name)?, Progress::new(name)?);
        let next_read = Instant::now();
        Ok(Self { cluster, node, has_answered: false, bytes_per_second, next_read, progress })
    }

    /// Returns how many bytes were copied.
    pub fn finish(self) -> u64 {
        self.progress.copied()
    }

    /// Once the copy is under way, this outlasts a restart or an election of up to `--timeout`.
    fn call(&mut self, request: &Request) -> Outcome<Incoming> {
        let mut deadline = None;
        loop {
            let answer = self.cluster.with(&self.node, |broker| broker.call(request));
            let may_pass = match &answer {
                Ok(answer) => [response::BUSY, response::UNAVAILABLE].contains(&answer.code()),
                Err(failure) => failure.is_unreachable() && self.has_answered,
            };
            let now = Instant::now();
            if !may_pass || now >= *deadline.get_or_insert(now + self.cluster.dialer.timeout) {
                self.has_answered = true;
                return answer;
            }
            sleep(RETRY_PAUSE);
            match self.cluster.broker(&self.node.name) {
                Ok(node) => self.node = node,
                Err(_) => self.cluster.use_next_name_server(),
            }
        }
    }

    fn body_of(&self, answer: Incoming) -> Outcome<Vec<u8>> {
        let explain = |error: ClientError| self.node.explain(error);
        answer.success().map(|answer| answer.body).map_err(explain)
    }
}

impl Source for RemoteBroker<'_> {
    type Error = Failure;

    fn list(&mut self) -> Outcome<Vec<u8>> {
        let list =
            Request::new(request::BACKUP).field("step", LIST).field("format", FORMAT_VERSION);
        self.call(&list).and_then(|answer| self.body_of(answer))
    }

    fn announce(&mut self, bytes: u64) {
        self.progress.set_left(bytes);
    }

    fn piece_bytes(&self) -> u32 {
        let even = (self.bytes_per_second / PIECES_PER_SECOND).next_power_of_two();
        even.clamp(LEAST_PIECE_BYTES, MOST_PIECE_BYTES.into()) as u32
    }

    fn read(&mut self, Piece { file, offset, length, is_last }: Piece) -> Outcome<Option<Vec<u8>>> {
        sleep(self.next_read.saturating_duration_since(Instant::now()));
        // Lost time is not made up for, since a burst is what sends would feel.
        let share = f64::from(length) / self.bytes_per_second as f64;
        self.next_read = Instant::now() + Duration::from_secs_f64(share);
        let read = Request::new(request::BACKUP)
            .field("step", READ)
            .field("file", file)
            .field("offset", offset)
            .field("length", length)
            .field("isLast", is_last);
        let answer = self.call(&read)?;
        if answer.code() == response::NOT_FOUND {
            return Ok(None);
        }
        let bytes = self.body_of(answer)?;
        self.progress.add(bytes.len() as u64);
        Ok(Some(bytes))
    }
}
