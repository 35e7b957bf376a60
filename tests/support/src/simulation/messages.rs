//! Sending and reading, as a client would.

use super::{Pending, World};
use bytes::Bytes;
use ringmq::broker::catalog::TopicConfig;
use ringmq::broker::consume::filter::Filter;
use ringmq::broker::consume::pull::{PullRequest, PullStatus};
use ringmq::broker::membership::Client;
use ringmq::broker::produce::send::{SendRequest, Sent, Ticket};
use ringmq::broker::{BrokerResult, ConnectionId};
use ringmq::model::{LogPosition, QueueOffset, TopicId};
use ringmq::store::QueueKey;
use ringmq::wire::batch::BatchItem;
use ringmq::wire::properties;
use ringmq::wire::record::Record;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub topic: String,
    pub queue: i64,
    pub body: Vec<u8>,
    pub properties: String,
    pub sys_flag: i32,
    pub reconsume_count: i32,
    pub is_batch: bool,
}

impl Message {
    pub fn new(topic: &str, queue: i64, body: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.into(), queue, body: body.into(), ..Self::default() }
    }

    /// Adds a property.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        properties::push(&mut self.properties, name, &value.to_string());
        self
    }

    /// Goes to the first item's queue.
    pub fn batch(items: &[Self]) -> Self {
        let mut body = Vec::new();
        for item in items {
            BatchItem { user_flag: 0, body: &item.body, properties: &item.properties }
                .encode(&mut body);
        }
        Self { is_batch: true, ..Self::new(&items[0].topic, items[0].queue, body) }
    }
}

/// A record that the broker has returned.
#[derive(Clone, PartialEq, Eq)]
pub struct Stored(pub Bytes);

impl Stored {
    pub fn record(&self) -> Record<'_> {
        Record::decode(&self.0).expect("the broker returns whole records")
    }

    pub fn text(&self) -> &str {
        str::from_utf8(self.record().body).expect("the body is text")
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.record().property(name)
    }

    pub fn offset(&self) -> QueueOffset {
        self.record().stamp.queue_offset
    }

    pub fn position(&self) -> LogPosition {
        self.record().stamp.position
    }
}

impl std::fmt::Debug for Stored {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Record { stamp, body, .. } = self.record();
        write!(formatter, "{:.24} {stamp:?}", String::from_utf8_lossy(body))
    }
}

impl World {
    pub fn create_topic(&mut self, name: &str, queues: u32) -> TopicId {
        self.run(async |broker| broker.ensure_topic(name, queues).await).unwrap().id
    }

    /// Creates or replaces a topic that has one attribute.
    pub fn put_topic_with(&mut self, name: &str, queues: u32, (attribute, value): (&str, &str)) {
        let attributes = [(attribute.into(), value.into())].into();
        let config = TopicConfig { attributes, ..TopicConfig::with_queues(queues) };
        self.run(async |broker| broker.put_topic(name, |_| Ok(config)).await).unwrap();
    }

    /// Connects a producer with this client id.
    pub fn join_as_producer(&mut self, group: &str, id: &str) -> ConnectionId {
        let (connection, address) = (self.connect(), ([127, 0, 0, 1], 40_000).into());
        let client =
            Client { id: id.into(), connection, address, language: "JAVA", version: 0, user: None };
        self.run(async |broker| broker.join_as_producer(group, client).await).unwrap();
        connection
    }

    pub fn queue(&mut self, topic: &str, queue: i64) -> QueueKey {
        self.run(async |broker| broker.catalog().topic(topic)?.queue(queue)).unwrap()
    }

    pub fn request_of<'a>(&self, message: &'a Message) -> SendRequest<'a> {
        SendRequest {
            topic: &message.topic,
            queue: message.queue,
            user_flag: 0,
            sys_flag: message.sys_flag,
            born_time: self.now().wall,
            born_host: ([127, 0, 0, 1], 40_000).into(),
            store_host: ([127, 0, 0, 1], 10_911).into(),
            reconsume_count: message.reconsume_count,
            properties: &message.properties,
            body: &message.body,
            is_batch: message.is_batch,
        }
    }

    /// A ticket for a send that the scenario makes itself, and where its outcome will be.
    pub fn ticket(&mut self, connection: ConnectionId) -> (Ticket, Pending<BrokerResult<Sent>>) {
        let ticket = Ticket::new(connection, self.next_number());
        let (pending, answer) = Pending::new();
        self.process().sends.insert(ticket.request, answer);
        (ticket, pending)
    }

    pub fn start_send_on(
        &mut self,
        connection: ConnectionId,
        message: &Message,
    ) -> Pending<BrokerResult<Sent>> {
        let request = self.request_of(message);
        let ticket = Ticket::new(connection, self.next_number());
        let (pending, answer) = Pending::new();
        match self.broker(connection.shard).send(&request, ticket) {
            Ok(()) => drop(self.process().sends.insert(ticket.request, answer)),
            Err(error) => answer.set(Err(error)),
        }
        pending
    }

    pub fn start_send(&mut self, message: &Message) -> Pending<BrokerResult<Sent>> {
        let connection = self.connect();
        self.start_send_on(connection, message)
    }

    pub fn send(&mut self, message: &Message) -> BrokerResult<Sent> {
        let pending = self.start_send(message);
        self.wait(&pending)
    }

    /// A pull that takes everything, commits nothing and is not held. Run it on its connection's core.
    pub fn pull_request(&mut self, key: QueueKey, from: QueueOffset) -> PullRequest {
        PullRequest {
            connection: self.connect(),
            group: "readers".into(),
            key,
            from,
            max_messages: 64,
            max_bytes: 1 << 20,
            filter: Filter::All,
            commit: None,
            hold: Duration::ZERO,
            is_lite: false,
            is_push: false,
        }
    }

    /// All that a queue holds, oldest first.
    pub fn read_queue(&mut self, topic: &str, queue: i64) -> Vec<Stored> {
        let key = self.queue(topic, queue);
        let (mut from, mut all) = (QueueOffset(0), Vec::new());
        loop {
            let request = self.pull_request(key, from);
            let pulled = self
                .run_on(request.connection.shard, async |broker| broker.pull(request).await)
                .unwrap();
            match pulled.status {
                PullStatus::NothingNew => return all,
                // Retention has overtaken the read.
                PullStatus::OffsetMoved => all.clear(),
                _ => all.extend(pulled.records.into_iter().map(Stored)),
            }
            from = pulled.next;
        }
    }

    /// The bodies in a queue, as text.
    pub fn bodies(&mut self, topic: &str, queue: i64) -> Vec<String> {
        self.read_queue(topic, queue).iter().map(|stored| stored.text().into()).collect()
    }
}
