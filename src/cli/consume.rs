//! `ringmq consume` prints a topic's messages, and can commit a group's offsets.

use super::cluster::Cluster;
use super::failure::{Failure, Outcome};
use super::group;
use super::position::{self, Position};
use super::reading::{Follower, MergedReader, Queue, Selection, Step, Subscription, TOOLS_GROUP};
use super::remote::Remote;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How often a follower looks for queues that were added, or that it has lost.
const ROUTE_INTERVAL: Duration = Duration::from_secs(2);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
It prints what the topic holds, oldest first, and ends. Without --group it moves no offsets.

Examples:
  ringmq consume orders
  ringmq consume orders --from end --follow
  ringmq consume orders --from 15m --tag 'paid || shipped' --json
  ringmq consume orders --group export --count 100 --raw")]
pub struct Consume {
    topic: String,
    /// Go on where this group stopped, and commit what is printed
    #[arg(short, long)]
    group: Option<String>,
    /// start, end, an offset, an age such as 2h, or a time such as 2030-01-31T09:30:00Z; for a
    /// group, only where it has no offset yet
    #[arg(long, default_value = "start", value_name = "WHERE")]
    from: Position,
    /// Keep waiting for new messages
    #[arg(short, long)]
    follow: bool,
    /// End after this many messages
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Only messages with this tag, or one of several: 'paid || shipped'
    #[arg(short, long, value_name = "TAGS")]
    tag: Option<String>,
    /// Only messages whose properties match, such as 'amount > 100'
    #[arg(long, value_name = "CONDITION", conflicts_with = "tag")]
    sql: Option<String>,
    /// Print only the bodies, with a newline after each
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    remote: Remote,
}

struct Session<'a> {
    command: &'a Consume,
    cluster: &'a mut Cluster,
    left: u64,
    /// The offsets after the printed messages. A failure drops them, since its output may be lost
    /// too.
    uncommitted: BTreeMap<Queue, u64>,
    last_commit: Instant,
}

impl Consume {
    pub fn run(self) -> Outcome {
        let mut cluster = self.remote.connect()?;
        if self.follow { self.read(&mut cluster) } else { cluster.read_only(|it| self.read(it)) }
    }

    fn read(&self, cluster: &mut Cluster) -> Outcome {
        // A broker that turns up later may be a new one, or one with old messages that was down.
        let later_from = match self.from {
            Position::End | Position::Offset(_) => Position::Time(position::now()),
            other => other,
        };
        let subscription = Subscription {
            group: self.group.clone().unwrap_or(TOOLS_GROUP.into()),
            topic: self.topic.clone(),
            filter: self.sql.clone().or(self.tag.clone()).unwrap_or("*".into()),
            is_sql: self.sql.is_some(),
        };
        let mut reader = MergedReader::new(&subscription, self.starts(cluster)?);
        let mut session = Session {
            command: self,
            cluster,
            left: self.count.unwrap_or(u64::MAX),
            uncommitted: BTreeMap::new(),
            last_commit: Instant::now(),
        };
        while session.left > 0 {
            let Some(step) = reader.next(session.cluster)? else { break };
            session.take(step)?;
        }
        session.commit()?;
        if self.follow && session.left > 0 {
            let mut follower = Follower::new(session.cluster.dialer.clone(), subscription.clone());
            follower.add(reader.into_ends())?;
            session.follow(follower, later_from)?;
        }
        Ok(())
    }

    fn starts(&self, cluster: &mut Cluster) -> Outcome<Vec<(Queue, u64)>> {
        let (topic, mut starts) = (&self.topic, Vec::new());
        let queues = self.selection.queues(cluster, topic)?;
        if let Some(group) = &self.group {
            let first_queues = queues.chunk_by(|a, b| a.node == b.node).map(|same| &*same[0].node);
            if let Some(member) = group::online(cluster, group, first_queues)?.members.keys().next()
            {
                return Err(Failure::new(format!(
                    "group {group:?} has a running consumer, {member}, whose offsets this would \
                     overwrite; leave out --group, or name another"
                )));
            }
        }
        for queue in queues {
            let offset = self.start(cluster, &queue, self.from)?;
            starts.push((queue, offset));
        }
        Ok(starts)
    }

    fn start(&self, cluster: &mut Cluster, queue: &Queue, from: Position) -> Outcome<u64> {
        let committed =
            self.group.as_ref().map(|group| queue.committed(cluster, group, &self.topic));
        committed
            .transpose()?
            .flatten()
            .map_or_else(|| queue.offset_of(cluster, &self.topic, from), Ok)
    }
}

impl Session<'_> {
    fn take(&mut self, Step { queue, next, message }: Step) -> Outcome {
        if self.left == 0 {
            return Ok(());
        }
        if let Some(message) = message {
            match self.command.raw {
                true => message.print_body()?,
                false => message.print(&queue.node.name, self.command.remote.format)?,
            }
            self.left -= 1;
        }
        if queue.is_logic && !self.uncommitted.contains_key(&queue) {
            // It may have an older offset here, under the broker that it has left.
            self.uncommitted.retain(|other, _| other.id != queue.id);
        }
        self.uncommitted.insert(queue, next);
        if self.last_commit.elapsed() >= COMMIT_INTERVAL { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Outcome {
        let goes_on = self.command.follow && self.left > 0;
        let offsets = std::mem::take(&mut self.uncommitted);
        if let Some(group) = &self.command.group {
            for (queue, offset) in offsets {
                match queue.commit(self.cluster, group, &self.command.topic, offset) {
                    // The first pull after the broker is back brings the offset again.
                    Err(failure) if failure.is_unreachable() && goes_on => {}
                    other => other?,
                }
            }
        }
        self.last_commit = Instant::now();
        Ok(())
    }

    fn follow(&mut self, mut follower: Follower, from: Position) -> Outcome {
        let mut last_route = Instant::now();
        while self.left > 0 {
            follower.wait(ROUTE_INTERVAL)?.into_iter().try_for_each(|step| self.take(step))?;
            self.commit()?;
            if last_route.elapsed() >= ROUTE_INTERVAL {
                follower.add(self.routed(&follower, from)?)?;
                last_route = Instant::now();
            }
        }
        Ok(())
    }

    /// Returns the queues that the route has now, each with its next offset. A name server that has
    /// just started knows no topic, so only an error from a broker ends the command.
    fn routed(&mut self, follower: &Follower, from: Position) -> Outcome<Vec<(Queue, u64)>> {
        let (command, mut starts) = (self.command, Vec::new());
        let Some(queues) =
            unless_unavailable(command.selection.routed(self.cluster, &command.topic))?
        else {
            self.cluster.use_next_name_server();
            return Ok(starts);
        };
        for of_broker in queues.chunk_by(|a, b| a.node == b.node) {
            let start = |queue: &Queue| match follower.next_offset(queue) {
                Some(offset) => Ok((queue.clone(), offset)),
                None => Ok((queue.clone(), command.start(self.cluster, queue, from)?)),
            };
            let found = of_broker.iter().map(start).collect::<Outcome<Vec<_>>>();
            starts.extend(unless_unavailable(found)?.into_iter().flatten());
        }
        Ok(starts)
    }
}

fn unless_unavailable<T>(outcome: Outcome<T>) -> Outcome<Option<T>> {
    match outcome {
        Err(failure) if failure.is_unreachable() || failure.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
