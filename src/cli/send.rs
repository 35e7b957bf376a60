//! `ringmq send` sends messages from arguments, a file or standard input.

use super::changes::pair;
use super::cluster::{Cluster, Node};
use super::failure::{Failure, Outcome};
use super::order_key::{KeyedQueues, remoting_index};
use super::output;
use super::position::{self, moment};
use super::reading::{Queue, Selection};
use super::remote::{self, Remote};
use super::static_topic::{leaders, no_leader, on_leader};
use crate::client::{Message, Request, Sent};
use crate::config;
use crate::model::names::{self, AUTO_CREATE_TEMPLATE};
use crate::model::{UnixMillis, limits};
use crate::wire::bodies::{PERM_WRITE, QueueData};
use crate::wire::properties;
use serde_json::json;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const ROUTE_TIMEOUT: Duration = Duration::from_secs(2);
const ROUTE_PAUSE: Duration = Duration::from_millis(10);
/// A topic that a send creates gets as many as `Request::send` asks for.
const NEW_TOPIC_QUEUES: u32 = 4;
/// Enough to see that a body is too large, even behind a CRLF.
const READ_BYTES: u64 = limits::BODY_BYTES as u64 + 2;

#[derive(clap::Args)]
#[command(after_help = "\
Each message is stored before the next is sent, and the first refusal ends the command.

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
    let is_sendable = !value.is_empty() && !value.contains(['\x01', '\x02']);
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
        let (mut queues, is_new) = self.queues(&mut cluster)?;
        let mut unrouted: BTreeSet<_> =
            queues.iter().filter(|_| is_new).map(|queue| queue.node.clone()).collect();
        let mut turn = fastrand::usize(..queues.len());
        let mut send = |body: &[u8]| {
            turn = (turn + 1) % queues.len();
            self.send(&mut cluster, &mut queues[turn], body)?;
            if let Some(node) = unrouted.take(&queues[turn].node) {
                wait_for_route(&mut cluster, &self.topic, &node);
            }
            Ok(())
        };
        if let Some(path) = &self.file {
            let mut body = Vec::new();
            let read = remote::open(path)?.take(READ_BYTES).read_to_end(&mut body);
            read.map_err(|error| Failure::reading(path, error))?;
            return send(&body);
        }
        match self.body.is_empty() {
            true => each_line(send),
            false => self.body.iter().try_for_each(|body| send(body.as_bytes())),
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

    fn send(&self, cluster: &mut Cluster, queue: &mut Queue, body: &[u8]) -> Outcome {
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
        let message =
            all.fold(Message::new(body), |message, (name, value)| message.property(name, value));
        let request = Request::send(&self.topic, queue.id, &message);
        let sent = on_leader(cluster, &self.topic, queue, |broker| {
            Sent::from_response(broker.call(&request)?)
        })?;

        let id = properties::get(&message.properties, properties::UNIQUE_KEY).unwrap_or_default();
        // A timed message gets its offset when it is due.
        let offset = Some(sent.offset).filter(|_| self.delay.is_none() && self.at.is_none());
        let result = json!({
            "id": id,
            "offset_id": sent.offset_id,
            "topic": self.topic,
            "broker": queue.node.name,
            "queue": sent.queue,
            "offset": offset,
        });
        let location = offset.map_or(" when due".into(), |offset| format!("@{offset}"));
        let (topic, broker) = (&self.topic, &queue.node.name);
        self.remote
            .format
            .done(&result, format_args!("{id}  {topic}  {broker}:{}{location}", sent.queue))
    }
}

/// A broker registers a topic a moment after a send has created it, and the user's next command
/// should find it. The message is stored, so nothing here is a failure.
fn wait_for_route(cluster: &mut Cluster, topic: &str, node: &Node) {
    let deadline = Instant::now() + ROUTE_TIMEOUT;
    while Instant::now() < deadline
        && cluster.find_route(topic).is_ok_and(|route| route.iter().all(|(on, _)| on != node))
    {
        std::thread::sleep(ROUTE_PAUSE);
    }
}

fn each_line(mut send: impl FnMut(&[u8]) -> Outcome) -> Outcome {
    // Looking for a byte-order mark waits for three bytes, which would hold back a short typed line.
    let source: Box<dyn Read> = if io::stdin().is_terminal() {
        output::note("Each line is sent as a message. End with Ctrl-D.");
        Box::new(io::stdin())
    } else {
        Box::new(config::decode_text(io::stdin()))
    };
    let (mut input, mut line) = (BufReader::new(source), Vec::new());
    for number in 1_u64.. {
        line.clear();
        let read = input.by_ref().take(READ_BYTES).read_until(b'\n', &mut line);
        if read.map_err(|error| Failure::reading(Path::new("-"), error))? == 0 {
            break;
        }
        let body = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        if !body.is_empty() {
            send(body).map_err(|failure| failure.at(format_args!("line {number}")))?;
        }
    }
    Ok(())
}
