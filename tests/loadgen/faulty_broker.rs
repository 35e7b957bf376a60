//! A small in-memory broker that breaks one promise on purpose.

use std::collections::HashMap;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ringmq::client::{Inbox, Request};
use ringmq::model::{LogPosition, QueueId, QueueOffset};
use ringmq::wire::codes::{request, response};
use ringmq::wire::frame::Head;
use ringmq::wire::header::Header;
use ringmq::wire::record::{Record, Stamp};
use ringmq::wire::{batch, offset_id};
use serde_json::{Value, json};

/// The send that a fault strikes, counted from 1.
const VICTIM: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Still knows no timers, transactions or lock owners: it delivers and grants all at once.
    None,
    Lose,
    Double,
    /// Swaps the victim with the message before it, after acknowledging both.
    Reorder,
    CorruptByte(usize),
    Refuse,
    NeverAnswer,
    /// Answers no send from the victim on.
    FallSilent,
    Disconnect,
    PauseOneSecond,
}

#[derive(Clone)]
struct Stored {
    body: Vec<u8>,
    properties: String,
}

#[derive(Default)]
struct Queue {
    /// None where a message is lost.
    messages: Vec<Option<Stored>>,
    held_pulls: Vec<(Header, Arc<TcpStream>)>,
}

struct Broker {
    address: SocketAddr,
    fault: Fault,
    sends: usize,
    topics: HashMap<String, u32>,
    queues: HashMap<(String, u32), Queue>,
}

/// Returns the address of both its name server and its broker. It ends with the test process.
pub fn start(fault: Fault) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let broker =
        Broker { address, fault, sends: 0, topics: HashMap::new(), queues: HashMap::new() };
    let broker = Arc::new(Mutex::new(broker));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let broker = broker.clone();
            thread::spawn(move || serve(&Arc::new(stream), &broker));
        }
    });
    address.to_string()
}

fn serve(stream: &Arc<TcpStream>, broker: &Mutex<Broker>) {
    stream.set_nodelay(true).unwrap();
    let (mut inbox, mut header) = (Inbox::with_capacity(1 << 16), Header::default());
    while inbox.fill(&**stream).is_ok_and(|count| count > 0) {
        while let Some(frame) = inbox.next_frame().unwrap() {
            header.decode(frame.encoding, frame.header).unwrap();
            let mut broker = broker.lock().unwrap();
            let sends_before = broker.sends;
            let answer = broker.handle(&header, frame.body, stream);
            if broker.fault == Fault::Disconnect
                && (sends_before, broker.sends) == (VICTIM - 1, VICTIM)
            {
                return;
            }
            if let Some(answer) = answer.filter(|_| !header.is_one_way()) {
                respond(stream, &header, &answer);
            }
        }
    }
}

fn respond(mut stream: &TcpStream, to: &Header, answer: &Request) {
    let mut bytes = Vec::new();
    answer.encode(&mut bytes, Head::response(to.encoding, answer.code, to.opaque));
    // A pull may be held past the end of its run.
    _ = stream.write_all(&bytes);
}

fn number(header: &Header, name: &str) -> usize {
    header.field(name).unwrap().parse().unwrap()
}

impl Broker {
    fn handle(&mut self, header: &Header, body: &[u8], from: &Arc<TcpStream>) -> Option<Request> {
        let success = Request::new(response::SUCCESS);
        let topic = header.field("topic").unwrap_or("");
        Some(match header.code {
            request::CLUSTER => {
                let broker = json!({ "brokerName": "a", "brokerAddrs": { "0": self.address } });
                success.json(&json!({ "brokerAddrTable": { "a": broker } }))
            }
            request::ROUTE => match self.topics.get(topic) {
                None => Request::new(response::NO_TOPIC),
                Some(queues) => success.json(&json!({ "queueDatas": [
                    { "brokerName": "a", "readQueueNums": queues, "writeQueueNums": queues, "perm": 6 }
                ] })),
            },
            request::UPDATE_TOPIC => {
                self.topics.insert(topic.to_owned(), number(header, "readQueueNums") as u32);
                success
            }
            request::MIN_OFFSET => success.field("offset", 0),
            request::MAX_OFFSET => {
                success.field("offset", self.queue(header, "topic", "queueId").messages.len())
            }
            request::LOCK_QUEUES => {
                let asked: Value = serde_json::from_slice(body).unwrap();
                success.json(&json!({ "lockOKMQSet": asked["mqSet"] }))
            }
            request::SEND_SHORT | request::SEND_BATCH => return self.send(header, body),
            request::PULL => {
                self.queue(header, "topic", "queueId")
                    .held_pulls
                    .push((header.clone(), from.clone()));
                self.release_pulls(header, "topic", "queueId");
                return None;
            }
            _ => success,
        })
    }

    fn queue(&mut self, header: &Header, topic: &str, id: &str) -> &mut Queue {
        let key = (header.field(topic).unwrap().to_owned(), number(header, id) as u32);
        self.queues.entry(key).or_default()
    }

    fn send(&mut self, header: &Header, body: &[u8]) -> Option<Request> {
        self.sends += 1;
        let strikes =
            self.sends == VICTIM || (self.sends > VICTIM && self.fault == Fault::FallSilent);
        let fault = if strikes { self.fault } else { Fault::None };
        let stored = |body: &[u8], properties: &str| {
            Some(Stored { body: body.to_vec(), properties: properties.to_owned() })
        };
        let mut new = match header.field("m") {
            Some("true") => {
                batch::items(body).flatten().map(|it| stored(it.body, it.properties)).collect()
            }
            _ => vec![stored(body, header.field("i").unwrap())],
        };
        let messages = &mut self.queue(header, "b", "e").messages;
        let offset = messages.len();
        match fault {
            Fault::None | Fault::Disconnect => {}
            Fault::Lose => new[0] = None,
            Fault::Double => new.push(new[0].clone()),
            Fault::Reorder => std::mem::swap(&mut new[0], &mut messages[offset - 1]),
            Fault::CorruptByte(position) => new[0].as_mut().unwrap().body[position] ^= 1,
            Fault::Refuse => return Some(Request::new(response::BUSY)),
            Fault::NeverAnswer | Fault::FallSilent => return None,
            Fault::PauseOneSecond => thread::sleep(Duration::from_secs(1)),
        }
        messages.extend(new);
        self.release_pulls(header, "b", "e");
        let id = offset_id::text(self.address, LogPosition(self.sends as u64));
        Some(Request::new(response::SUCCESS).field("msgId", id).field("queueOffset", offset))
    }

    fn release_pulls(&mut self, header: &Header, topic: &str, id: &str) {
        // The message to be swapped must still be unread.
        if self.fault == Fault::Reorder && self.sends < VICTIM {
            return;
        }
        let host = self.address;
        let Queue { messages, held_pulls } = self.queue(header, topic, id);
        let is_ready = |held: &mut (Header, _)| number(&held.0, "queueOffset") < messages.len();
        for (pull, stream) in held_pulls.extract_if(.., is_ready) {
            let start = number(&pull, "queueOffset");
            let end = messages.len().min(start + number(&pull, "maxMsgNums"));
            let mut body = Vec::new();
            for (offset, stored) in (start as u64..).zip(&messages[start..end]) {
                stored.iter().for_each(|it| record(it, &pull, offset, host).encode(&mut body));
            }
            let code = if body.is_empty() { response::PULL_AGAIN } else { response::SUCCESS };
            respond(&stream, &pull, &Request::new(code).field("nextBeginOffset", end).body(body));
        }
    }
}

fn record<'a>(stored: &'a Stored, pull: &'a Header, offset: u64, host: SocketAddr) -> Record<'a> {
    Record {
        queue: QueueId(number(pull, "queueId") as u32),
        user_flag: 0,
        stamp: Stamp { queue_offset: QueueOffset(offset), ..Stamp::default() },
        sys_flag: 0,
        born_time: 0,
        born_host: host,
        store_host: host,
        reconsume_count: 0,
        half_position: LogPosition(0),
        body: &stored.body,
        topic: pull.field("topic").unwrap(),
        properties: &stored.properties,
    }
}
