//! Static topics at the level of the protocol. The commands that move queues are tested with the
//! other commands.

mod clients;
mod mappings;
mod moving;
mod offsets;

use ringmq::client::{Connection, Message, Request};
use ringmq::wire::codes::response;
use rustix::process::Signal;
use std::ops::Range;
use support::static_topic::{Link, TOPIC, UNDECIDED, mapping};
use support::{Client, NameServer, Server};

const NAMES: [&str; 3] = ["a", "b", "c"];
const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
const GROUP: &str = "billing";

/// Brokers with a static topic of one queue, which starts on `A`.
struct Cluster {
    name_server: NameServer,
    brokers: Vec<Server>,
    chain: Vec<Link<'static>>,
    epoch: i64,
}

impl Cluster {
    fn start(brokers: usize) -> Self {
        let name_server = NameServer::start();
        let brokers = NAMES[..brokers].iter().map(|name| name_server.join(name, &[])).collect();
        let mut cluster = Self { name_server, brokers, chain: vec![("a", 0, 0)], epoch: 0 };
        cluster.tell(A);
        cluster
    }

    fn on(&self, broker: usize) -> Connection {
        self.brokers[broker].connect()
    }

    fn tell(&mut self, broker: usize) {
        self.epoch += 1;
        self.on(broker).call_ok(&mapping(NAMES[broker], self.epoch, &[&self.chain])).unwrap();
    }

    fn fence(&mut self, from: usize, to: usize) {
        let queue = self.chain.iter().filter(|link| link.0 == NAMES[to]).count() as u32;
        self.chain.push((NAMES[to], queue, UNDECIDED));
        self.tell(from);
    }

    /// The links start at 0, 10,000, 20,000 and so on.
    fn open(&mut self, to: usize) {
        let generation = self.chain.len() - 1;
        self.chain[generation].2 = 10_000 * generation as i64;
        self.tell(to);
    }

    fn move_queue(&mut self, from: usize, to: usize) {
        self.fence(from, to);
        self.open(to);
    }

    /// Each body is the offset that its message must get.
    fn send(&self, broker: usize, offsets: Range<u64>) {
        let mut leader = self.on(broker);
        for offset in offsets {
            let message = Message::new(offset.to_string()).property("n", offset);
            let message = message.property("TAGS", ["even", "odd"][offset as usize % 2]);
            assert_eq!(leader.send(TOPIC, 0, &message).unwrap().offset, offset);
        }
    }

    fn commit(&self, broker: usize, group: &str, offset: u64) {
        self.on(broker).call_ok(&Request::commit_offset(group, TOPIC, 0, offset)).unwrap();
    }

    fn committed(&self, broker: usize, group: &str) -> Option<u64> {
        let question = Request::read_offset(group, TOPIC, 0).field("setZeroIfNotFound", false);
        let answer = Some(self.on(broker).call(&question).unwrap());
        let answer = answer.filter(|answer| answer.code() != response::NOT_FOUND);
        answer.map(|answer| answer.success().unwrap().parse("offset").unwrap())
    }

    fn number(&self, broker: usize, request: &Request) -> i64 {
        self.on(broker).number(request, "offset")
    }

    fn kill(&mut self, broker: usize) {
        self.brokers[broker].end(Signal::KILL);
        let is_gone = || !self.name_server.brokers().contains_key(NAMES[broker]);
        support::wait_until("the broker has left", is_gone);
    }

    fn start_again(&mut self, broker: usize, more_flags: &[&str]) {
        let [namesrv, name] = self.name_server.flags(NAMES[broker]);
        self.brokers[broker].start_again(&[&[&*namesrv, &name], more_flags].concat());
        self.name_server.wait_for(NAMES[broker]);
    }
}
