//! Rounds of `kill -9` under load. After each, clients repeat what had no answer, as real ones do.

use crate::requests::{deduplicating_topic, end_transaction, half, keyed, position};
use crate::tools::store;
use ringmq::client::{ClientError, Connection, Pull, Request, Sent};
use ringmq::wire::codes::response;
use rustix::process::Signal;
use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};
use support::{Client, Server, bodies, command, wait_until};

const IN_FLIGHT: usize = 16;
const BATCH: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    Batches,
    Deduplicated,
    Transactions,
}

/// One producer, with a topic of its own. A message's body is its number.
struct Stream {
    kind: Kind,
    topic: String,
    /// By number: how often it was sent.
    sends: Vec<u32>,
    /// The first number of each request that had no answer.
    unanswered: Vec<usize>,
    /// Of a transaction whose commit had no answer.
    open: Option<(usize, u64)>,
    /// By offset: what an ack or a pull has shown to be there.
    promised: BTreeMap<u64, usize>,
    committed: Vec<usize>,
    /// The queue, as far as it has been audited.
    stored: Vec<usize>,
}

fn body(number: usize) -> String {
    format!("{number:0$}", 20 + number * 7919 % 1500)
}

fn number_of(text: &str) -> usize {
    let number = text.trim().parse().unwrap();
    assert!(text == body(number), "message {number} has changed");
    number
}

impl Stream {
    fn new(kind: Kind, client: &mut Connection) -> Self {
        let topic = format!("{kind:?}");
        let create = match kind {
            Kind::Deduplicated => deduplicating_topic(&topic),
            _ => Request::create_topic(&topic, 1),
        };
        client.call_ok(&create).unwrap();
        let (sends, unanswered, open, promised, committed, stored) = Default::default();
        Self { kind, topic, sends, unanswered, open, promised, committed, stored }
    }

    fn width(&self) -> usize {
        if self.kind == Kind::Batches { BATCH } else { 1 }
    }

    fn promise(&mut self, offset: u64, number: usize) {
        let known = *self.promised.entry(offset).or_insert(number);
        assert_eq!(known, number, "offset {offset} of {} was given twice", self.topic);
    }

    fn next_send(&mut self) -> (usize, Request) {
        let first = self.unanswered.pop().unwrap_or(self.sends.len());
        let numbers = first..first + self.width();
        self.sends.resize(self.sends.len().max(numbers.end), 0);
        self.sends[numbers.clone()].iter_mut().for_each(|sends| *sends += 1);
        let messages: Vec<_> = numbers.map(|number| keyed(&body(number))).collect();
        match self.kind {
            Kind::Batches => (first, Request::send_batch(&self.topic, 0, &messages)),
            _ => (first, Request::send(&self.topic, 0, &messages[0])),
        }
    }

    fn send_until_closed(&mut self, client: &mut Connection, acks: &AtomicUsize) -> ClientError {
        let (mut in_flight, mut starting) = (BTreeMap::new(), None);
        let mut step = || {
            let (first, request) = self.next_send();
            starting = Some(first);
            in_flight.insert(client.start(&request)?, first);
            starting = None;
            if in_flight.len() == IN_FLIGHT {
                let answer = client.next_response()?;
                let first = in_flight.remove(&answer.header.opaque).unwrap();
                let offset = Sent::from_response(answer)?.offset;
                (0..self.width())
                    .for_each(|index| self.promise(offset + index as u64, first + index));
                acks.fetch_add(1, Relaxed);
            }
            Ok(())
        };
        let error = std::iter::repeat_with(&mut step).find_map(Result::err).unwrap();
        self.unanswered.extend(in_flight.into_values().chain(starting));
        error
    }

    fn transact(&mut self, client: &mut Connection) -> Result<(), ClientError> {
        let is_repeated = self.open.is_some();
        if !is_repeated {
            let number = self.sends.len();
            self.sends.push(1);
            let sent = Sent::from_response(client.call(&half(&self.topic, &body(number)))?)?;
            self.open = Some((number, position(&sent)));
        }
        let (number, position) = self.open.unwrap();
        let answer = client.call(&end_transaction(position, &body(number), true))?;
        // The first commit may have been stored. The audit finds out.
        if !is_repeated {
            answer.success()?;
        }
        self.committed.extend(self.open.take().map(|open| open.0));
        Ok(())
    }

    fn produce(&mut self, mut client: Connection, acks: &AtomicUsize) {
        let error = match self.kind {
            Kind::Transactions => loop {
                match self.transact(&mut client) {
                    Ok(()) => acks.fetch_add(1, Relaxed),
                    Err(error) => break error,
                };
            },
            _ => self.send_until_closed(&mut client, acks),
        };
        assert!(matches!(error, ClientError::Closed), "{error}");
    }

    /// Reads what is new, and returns how many messages are stored twice.
    fn audit(&mut self, client: &mut Connection) -> usize {
        loop {
            let pull = Pull::new("auditors", &self.topic, 0, self.stored.len() as u64);
            let pulled = client.pull(&Pull { max_messages: 1024, ..pull }).unwrap().response;
            if pulled.code() == response::PULL_NOTHING_NEW {
                break;
            }
            assert_eq!(pulled.code(), response::SUCCESS, "{} has shrunk", self.topic);
            self.stored.extend(bodies(&pulled).iter().map(|text| number_of(text)));
        }
        let topic = &self.topic;
        for (offset, number) in std::mem::take(&mut self.promised) {
            assert_eq!(self.stored.get(offset as usize), Some(&number), "{topic} at {offset}");
        }
        let is_whole =
            |batch: &[usize]| batch.iter().copied().eq(batch[0]..batch[0] + self.width());
        assert!(self.stored.chunks(self.width()).all(is_whole), "a batch is split");
        let mut copies = vec![0; self.sends.len()];
        self.stored.iter().for_each(|&number| copies[number] += 1);
        for (number, (&copies, &sends)) in copies.iter().zip(&self.sends).enumerate() {
            let most = if self.kind == Kind::Deduplicated { 1 } else { sends };
            assert!(copies <= most, "message {number} of {topic} is stored {copies} times");
        }
        if self.kind == Kind::Transactions {
            let in_doubt = self.open.map(|open| open.0);
            assert!(self.stored.iter().filter(|&&it| Some(it) != in_doubt).eq(&self.committed));
        } else {
            let sent_once = self.stored.iter().filter(|&&number| self.sends[number] == 1);
            assert!(
                self.kind == Kind::Deduplicated || sent_once.is_sorted(),
                "{topic} is out of order"
            );
        }
        copies.iter().filter(|&&copies| copies > 1).count()
    }
}

/// Follows the plain topic and commits its offset.
#[derive(Default)]
struct Consumer {
    seen: Vec<(u64, usize)>,
    acked: u64,
    asked: u64,
}

impl Consumer {
    fn step(&mut self, client: &mut Connection) -> Result<(), ClientError> {
        let pull =
            Pull { hold: Duration::from_secs(1), ..Pull::new("billing", "Plain", 0, self.acked) };
        let pulled = client.pull(&pull)?;
        self.seen
            .extend((self.acked..).zip(bodies(&pulled.response).iter().map(|it| number_of(it))));
        self.asked = pulled.next_offset;
        client.call_ok(&Request::commit_offset("billing", "Plain", 0, self.asked))?;
        self.acked = self.asked;
        Ok(())
    }

    fn audit(&mut self, client: &mut Connection, plain: &mut Stream) {
        self.seen.drain(..).for_each(|(offset, number)| plain.promise(offset, number));
        let found = client.number(&Request::read_offset("billing", "Plain", 0), "offset") as u64;
        assert!([self.acked, self.asked].contains(&found), "offset {found}, not {}", self.acked);
        (self.acked, self.asked) = (found, found);
    }
}

fn survive(rounds: u64, seed: u64) {
    let (mut rng, mut server) = (fastrand::Rng::with_seed(seed), Server::start(&[]));
    let kinds = [Kind::Plain, Kind::Batches, Kind::Deduplicated, Kind::Transactions];
    let mut streams = kinds.map(|kind| Stream::new(kind, &mut server.connect()));
    let (mut consumer, mut doubled) = (Consumer::default(), 0);
    for round in 0..rounds {
        let (acks, goal) = (&kinds.map(|_| AtomicUsize::new(0)), rng.usize(50..800));
        thread::scope(|scope| {
            for (stream, acks) in streams.iter_mut().zip(acks) {
                let client = server.connect();
                scope.spawn(move || stream.produce(client, acks));
            }
            let (mut client, consumer) = (server.connect(), &mut consumer);
            scope.spawn(move || {
                let error =
                    std::iter::repeat_with(|| consumer.step(&mut client)).find_map(Result::err);
                assert!(matches!(error, Some(ClientError::Closed)), "{error:?}");
            });
            wait_until("every producer has acks", || {
                let counts = acks.each_ref().map(|acks| acks.load(Relaxed));
                !counts.contains(&0) && counts.iter().sum::<usize>() > goal
            });
            server.end(Signal::KILL);
        });
        if rng.u8(..20) == 0 {
            fs::remove_dir_all(server.data_dir().join("index")).unwrap();
        }
        if rng.u8(..4) == 0 {
            // Once more, somewhere in its recovery.
            let mut starting = command(&server.data_dir(), &[]);
            let mut child = starting.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            thread::sleep(Duration::from_micros(rng.u64(..60_000)));
            child.kill().unwrap();
            child.wait().unwrap();
        }
        let ack = ["--ack=written", "--ack=durable"][round as usize % 2];
        server.start_again(&[ack, &format!("--cores={}", rng.u8(1..=4))]);
        let mut client = server.connect();
        consumer.audit(&mut client, &mut streams[0]);
        doubled = streams.iter_mut().map(|stream| stream.audit(&mut client)).sum();
    }
    for Stream { topic, stored, .. } in &streams {
        let all = server.connect().read_queue(topic, 0);
        assert!(all.iter().map(|text| number_of(text)).eq(stored.iter().copied()), "{topic}");
    }
    server.stop();
    store(&server.data_dir(), &["verify"]).success();
    let stored: usize = streams.iter().map(|stream| stream.stored.len()).sum();
    let torn = server.log().matches("cut a torn write").count();
    println!(
        "{rounds} kills, {stored} messages, {doubled} doubled by a repeat, {torn} torn writes"
    );
}

#[test]
fn a_few_rounds_of_kill_9_leave_a_clean_audit() {
    survive(5, 0);
}

/// `KILL_ROUNDS` sets another number.
#[test]
#[ignore = "takes minutes"]
fn two_hundred_rounds_of_kill_9_leave_a_clean_audit() {
    let rounds = std::env::var("KILL_ROUNDS").map_or(200, |text| text.parse().unwrap());
    survive(rounds, fastrand::u64(..));
}
