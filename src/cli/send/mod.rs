//! `ringmq send` sends messages from arguments, a file or standard input.

mod lines;
mod sender;

use super::changes::pair;
use super::cluster::{Cluster, Node};
use super::failure::{Failure, Outcome};
use super::order_key::{KeyedQueues, remoting_index};

use super::position::{self, moment};
use super::reading::{Queue, Selection};
use super::remote::{self, Remote};
use super::static_topic::{leaders, no_leader};
use crate::client::Message;
use crate::config;
use crate::model::names::{self, AUTO_CREATE_TEMPLATE};
use crate::model::{UnixMillis, limits};
use crate::wire::bodies::{PERM_WRITE, QueueData};
use crate::wire::properties;
use sender::Sender;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

/// A topic that a send creates gets as many as `Request::send` asks for.
const NEW_TOPIC_QUEUES: u32 = 4;
/// Enough to see that a body is too large, even behind a CRLF.
const READ_BYTES: u64 = limits::BODY_BYTES as u64 + 2;

#[derive(clap::Args)]
#[command(after_help = "\
Messages are stored in order, and the first refusal ends the command. A long input goes in batches.
Under a quota on sends, the command slows down.

Examples:
  ringmq send orders 'first message' 'second message'
  ringmq send orders --tag paid --key order-17 --property amount=120 '{\"order\":17}'
  ringmq send reminders --delay 90s 'the tea is ready'
  ringmq send images --file cat.png
  ringmq send events < events.jsonl")]
pub struct Send {
    topic: String,
    /// One message each [default: each line of standard input that is not empty]
    #[arg(conflicts_with = "file")]
    body: Vec<OsString>,
    /// Send this whole file as one message; - is standard input
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// The tag, by which consumers filter
    #[arg(short, long, value_parser = text)]
    tag: Option<String>,
    /// A word by which `ringmq message` finds it; may be repeated
    #[arg(short, long, value_parser = text)]
    key: Vec<String>,
    /// A property of your own; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = property)]
    property: Vec<(String, String)>,
    /// Deliver after this time, such as 90s or 7d
    #[arg(short, long, value_name = "TIME", value_parser = config::duration)]
    delay: Option<Duration>,
    /// Deliver at this time, such as 2030-01-31T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "delay")]
    at: Option<UnixMillis>,
    /// Messages with the same word here go to one queue, the one that producers pick, and so stay in order
    #[arg(long, value_name = "WORD", value_parser = text)]
    order_key: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    remote: Remote,
}

/// The wire form of properties has no escapes, and drops an empty value.
fn text(value: &str) -> Result<String, String> {
    let is_sendable = !value.is_empty() && properties::can_hold(value);
    is_sendable.then(|| value.into()).ok_or("write some text, without U+0001 and U+0002".into())
}

fn property(assignment: &str) -> Result<(String, String), String> {
    pair(assignment).and_then(|(name, value)| Ok((text(&name)?, text(&value)?)))
}

/// The queues that take sends, on brokers that permit them if there are any.
pub fn writable(route: Vec<(Node, QueueData)>) -> impl Iterator<Item = Queue> {
    // With none, the broker's own refusal names the cause.
    let is_closed = route.iter().all(|(_, data)| data.perm & PERM_WRITE == 0);
    let open = route.into_iter().filter(move |(_, data)| is_closed || data.perm & PERM_WRITE != 0);
    open.flat_map(|(node, data)| Queue::all_of(node, data.write_queue_nums))
}

impl Send {
    pub fn run(self) -> Outcome {
        names::check_topic(&self.topic).map_err(Failure::usage)?;
        let mut cluster = self.remote.connect()?;
        let (queues, is_new) = self.queues(&mut cluster)?;
        let mut sender = Sender::new(&self, cluster, queues, is_new);

        if let Some(path) = &self.file {
            let mut body = Vec::new();
            let read = remote::open(path)?.take(READ_BYTES).read_to_end(&mut body);
            read.map_err(|error| Failure::reading(path, error))?;
            return sender.send(&body);
        }
        match self.body.is_empty() {
            true => lines::send_each(&mut sender),
            false => self.body.iter().try_for_each(|body| sender.send(body.as_bytes())),
        }
    }

    /// Returns the queues to send to, and whether the sends will create the topic.
    fn queues(&self, cluster: &mut Cluster) -> Outcome<(Vec<Queue>, bool)> {
        let logic = leaders(cluster, &self.topic)?;
        if !logic.is_empty() {
            return Ok((self.logic_queues(logic)?, false));
        }
        let (topic, mut route) = (&self.topic, cluster.find_route(&self.topic)?);
        let is_new = route.is_empty();
        if is_new {
            route = cluster.find_route(AUTO_CREATE_TEMPLATE)?;
            for (_, data) in &mut route {
                data.write_queue_nums = data.write_queue_nums.min(NEW_TOPIC_QUEUES);
            }
        }
        if route.is_empty() {
            let remedy = format!("create it with `ringmq topic create {topic}`");
            return Err(Failure::not_found(format!("topic {topic:?} does not exist; {remedy}")));
        }
        let queues = self.selection.choose(topic, writable(route))?;
        let Some(key) = &self.order_key else { return Ok((queues, is_new)) };
        Ok((vec![KeyedQueues::of(cluster, topic, queues)?.pick(key).clone()], is_new))
    }

    /// A key keeps its queue whichever brokers are running, and wherever the queue is.
    fn logic_queues(&self, leaders: Vec<Option<Queue>>) -> Outcome<Vec<Queue>> {
        let keyed = self.order_key.as_ref().map(|key| remoting_index(key, leaders.len()));
        let only = self.selection.queue.map(|id| id as usize).or(keyed);
        if let Some(id) = only.filter(|&id| leaders.get(id).is_some_and(Option::is_none)) {
            return Err(no_leader(&self.topic, id));
        }
        let queues = leaders.into_iter().flatten();
        self.selection
            .choose(&self.topic, queues.filter(|it| only.is_none_or(|id| id == it.id as usize)))
    }

    /// A batch holds no timed message and no retry, and a system property may ask for either.
    fn allows_batches(&self) -> bool {
        self.delay.is_none()
            && self.at.is_none()
            && !self.topic.starts_with(names::RETRY_PREFIX)
            && !self.property.iter().any(|(name, _)| properties::is_reserved(name))
    }

    fn message(&self, body: &[u8]) -> Outcome<Message> {
        if body.len() > limits::BODY_BYTES {
            let limit = limits::BODY_BYTES >> 20;
            return Err(Failure::new(format!("a message has at most {limit} MiB; this is larger")));
        }
        let ours = [
            (properties::UNIQUE_KEY, Some(format!("{:032X}", fastrand::u128(..)))),
            (properties::TAGS, self.tag.clone()),
            (properties::KEYS, Some(self.key.join(" ")).filter(|keys| !keys.is_empty())),
            (properties::SHARDING_KEY, self.order_key.clone()),
            (properties::DELAY_MILLIS, self.delay.map(|delay| position::millis(delay).to_string())),
            (properties::DELIVER_AT, self.at.map(|time| time.to_string())),
        ];
        let ours = ours.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)));
        let all = ours.chain(self.property.iter().map(|(name, value)| (name.as_str(), value)));
        Ok(all.fold(Message::new(body), |message, (name, value)| message.property(name, value)))
    }
}
