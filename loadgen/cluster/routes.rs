//! Builds a run's layout from the name server's routes, and keeps it up to date.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::name_servers::NameServers;
use super::topic_route::TopicRoute;
use super::{Admin, Broker, Layout, Queue, Start};
use crate::settings::MAX_QUEUES;

/// A broker of Apache RocketMQ registers at least every 30 s.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(40);
const REGISTRATION_POLL: Duration = Duration::from_millis(50);

/// The consumer group of a run, which each broker and queue must be ready for.
pub struct ConsumerGroup {
    pub group: String,
    pub pops: bool,
}

pub struct Routes {
    pub admin: Admin,
    pub layout: Layout,
    /// Errors that did not stop the run. The caller removes them when it reports them.
    pub problems: Vec<anyhow::Error>,
    /// Whether new brokers and queues are added to the layout.
    is_open: bool,
    name_servers: NameServers,
    listed: Vec<(String, String)>,
    topics: Vec<Topic>,
    consumer_group: Option<ConsumerGroup>,
}

#[derive(Default)]
struct Topic {
    /// The last route that was applied to the layout completely.
    applied: Option<TopicRoute>,
    is_static: bool,
    /// The key is a broker and a queue id. A logic queue can move, so its key has no broker.
    queues: BTreeMap<(Option<usize>, u32), KnownQueue>,
    /// Queues beyond `--queues` that a broker had before the run.
    spare: Vec<(String, Range<u32>)>,
}

struct KnownQueue {
    /// An index into the layout's queues.
    index: usize,
    epoch: i64,
}

impl Routes {
    /// Finds the brokers. One that cannot be reached is recorded in `problems`, and the run goes
    /// on.
    pub fn find(admin: &Admin) -> Result<Self> {
        let mut name_servers = NameServers::new(&admin.name_servers);
        let listed = name_servers.brokers(admin)?;
        let (mut layout, mut problems) = (Layout::default(), Vec::new());
        for (name, address) in &listed {
            match admin.resolve_broker(name, address) {
                Ok(broker) => layout.brokers.push(broker),
                Err(error) => problems.push(error),
            }
        }
        if layout.brokers.is_empty() {
            return Err(problems.remove(0));
        }
        let topics = admin.topics.iter().map(|_| Topic::default()).collect();
        let admin = admin.clone();
        Ok(Self {
            admin,
            layout,
            problems,
            is_open: true,
            name_servers,
            listed,
            topics,
            consumer_group: None,
        })
    }

    /// Creates the missing topics, and adds every queue, to be read from its current end.
    pub fn open_for_sends(&mut self) -> Result<()> {
        let mut routes = self.name_servers.routes(&self.admin, &self.all_topics())?;
        let mut created = Vec::new();
        for broker in &self.layout.brokers {
            created.push(self.create_topics(broker, &routes)?);
        }
        let began = Instant::now();
        while let Some((broker, topic)) = self.first_unlisted(&created, &routes) {
            let (broker, topic) = (&broker.name, &self.admin.topics[topic]);
            ensure!(
                began.elapsed() < REGISTRATION_TIMEOUT,
                "{broker} has created the topic {topic}, but the name server does not show it"
            );
            thread::sleep(REGISTRATION_POLL);
            routes = self.name_servers.routes(&self.admin, &self.all_topics())?;
        }
        self.add_initial_queues(routes, Start::End)?;
        let is_any_writable = self.layout.queues.iter().any(|queue| queue.is_writable);
        ensure!(is_any_writable, "no broker takes sends for {}", self.admin.topics[0]);
        Ok(())
    }

    /// Adds the existing queues, to be read from their oldest messages. If no broker has enough
    /// queues of some topic, it returns that topic instead.
    pub fn open_for_replay(&mut self) -> Result<Option<String>> {
        // The part of the backlog on an unreachable broker would be skipped without notice.
        if let Some(unreachable) = self.problems.pop() {
            return Err(unreachable);
        }
        let routes = self.name_servers.routes(&self.admin, &self.all_topics())?;
        let (brokers, queues) = (&self.layout.brokers, self.admin.queues);
        for (topic, route) in self.admin.topics.iter().zip(&routes) {
            if !route.is_static() && !brokers.iter().any(|it| route.has_queues(&it.name, queues)) {
                return Ok(Some(topic.clone()));
            }
        }
        self.add_initial_queues(routes, Start::Oldest).map(|()| None)
    }

    /// Makes consumers stop at each queue's current end. No queues are added afterwards.
    pub fn close_at_end(&mut self) -> Result<()> {
        self.is_open = false;
        for (index, broker) in self.layout.brokers.iter().enumerate() {
            let ends = self.admin.offsets(broker, self.layout.queues_on(index), Start::End)?;
            let queues = self.layout.queues.iter_mut().filter(|queue| queue.broker == index);
            queues.zip(ends).for_each(|(queue, end)| queue.offsets.end = end);
        }
        Ok(())
    }

    /// Creates the group on every broker, and later on each that joins.
    pub fn register_group(&mut self, consumer_group: ConsumerGroup) -> Result<()> {
        for (index, broker) in self.layout.brokers.iter().enumerate() {
            self.admin.create_group(broker, &consumer_group.group)?;
            if consumer_group.pops {
                self.admin.commit_starts(
                    broker,
                    &consumer_group.group,
                    self.layout.queues_on(index),
                )?;
            }
        }
        self.consumer_group = Some(consumer_group);
        Ok(())
    }

    /// The name of a static topic, if there is one.
    pub fn static_topic(&self) -> Option<&str> {
        let index = self.topics.iter().position(|topic| topic.is_static)?;
        Some(&self.admin.topics[index])
    }

    /// Refreshes the brokers and these topics, and then all topics if anything has changed. Returns
    /// whether the layout has changed.
    pub fn refresh(&mut self, topics: &[usize]) -> bool {
        let mut has_changed = false;
        if let Err(error) = self.try_refresh(topics, &mut has_changed) {
            self.problems.push(error.context("cannot refresh the routes"));
        }
        has_changed
    }

    fn try_refresh(&mut self, topics: &[usize], has_changed: &mut bool) -> Result<()> {
        let listed = self.name_servers.brokers(&self.admin)?;
        for (name, address) in &listed {
            match self.follow_broker(name, address) {
                Ok(is_new) => *has_changed |= is_new,
                Err(error) => self.problems.push(error),
            }
        }
        if !*has_changed && listed == self.listed {
            *has_changed = self.follow_topics(topics)?;
            if !*has_changed || topics.len() == self.topics.len() {
                return Ok(());
            }
        }
        *has_changed |= self.follow_topics(&self.all_topics())?;
        self.listed = listed;
        Ok(())
    }

    /// Returns whether the broker, or its address, is new.
    fn follow_broker(&mut self, name: &str, address: &str) -> Result<bool> {
        match self.layout.brokers.iter_mut().find(|broker| broker.name == name) {
            Some(broker) if broker.listed_address == address => return Ok(false),
            Some(broker) => *broker = self.admin.resolve_broker(name, address)?,
            None if !self.is_open => return Ok(false),
            None => {
                let broker = self.admin.resolve_broker(name, address)?;
                let routes = self.name_servers.routes(&self.admin, &self.all_topics())?;
                self.create_topics(&broker, &routes)?;
                if let Some(consumer_group) = &self.consumer_group {
                    self.admin.create_group(&broker, &consumer_group.group)?;
                }
                self.layout.brokers.push(broker);
                self.topics.iter_mut().for_each(|topic| topic.applied = None);
            }
        }
        Ok(true)
    }

    fn follow_topics(&mut self, topics: &[usize]) -> Result<bool> {
        let routes = self.name_servers.routes(&self.admin, topics)?;
        Ok(self.apply(topics.iter().copied().zip(routes), Start::End))
    }

    fn all_topics(&self) -> Vec<usize> {
        (0..self.topics.len()).collect()
    }

    /// Returns the topics that the broker lacked.
    fn create_topics(&self, broker: &Broker, routes: &[TopicRoute]) -> Result<Vec<usize>> {
        let mut missing = self.all_topics();
        missing.retain(|&topic| {
            !self.topics[topic].is_static
                && routes[topic].needs_creating(&broker.name, self.admin.queues)
        });
        self.admin.create_topics(broker, &missing)?;
        Ok(missing)
    }

    fn first_unlisted(
        &self,
        created: &[Vec<usize>],
        routes: &[TopicRoute],
    ) -> Option<(&Broker, usize)> {
        self.layout.brokers.iter().zip(created).find_map(|(broker, topics)| {
            let is_listed =
                |topic: usize| routes[topic].has_queues(&broker.name, self.admin.queues);
            Some((broker, topics.iter().copied().find(|&topic| !is_listed(topic))?))
        })
    }

    fn add_initial_queues(&mut self, routes: Vec<TopicRoute>, start: Start) -> Result<()> {
        for (topic, route) in self.topics.iter_mut().zip(&routes) {
            topic.is_static = route.is_static();
            let used = self.admin.queues;
            let larger = route.entries().iter().filter(|it| it.read_queue_nums > used);
            let larger = larger.filter(|_| !topic.is_static);
            topic.spare =
                larger.map(|it| (it.broker_name.clone(), used..it.read_queue_nums)).collect();
        }
        let earlier_problems = self.problems.len();
        self.apply(routes.into_iter().enumerate(), start);
        self.problems.drain(earlier_problems..).next().map_or(Ok(()), Err)
    }

    /// Returns whether the layout has changed.
    fn apply(&mut self, routes: impl Iterator<Item = (usize, TopicRoute)>, start: Start) -> bool {
        let (mut has_changed, mut new) = (false, vec![Vec::new(); self.layout.brokers.len()]);
        for (topic, route) in routes {
            let known = &self.topics[topic];
            // A name server that has just restarted may know too little of a topic.
            let is_complete = !route.is_empty() && route.is_static() == known.is_static;
            if is_complete && known.applied.as_ref() != Some(&route) {
                has_changed |= self.update_queues(topic, &route, &mut new);
                self.topics[topic].applied = Some(route);
            }
        }
        // A broker's queues are adjacent, so sharing them round-robin gives each thread some of
        // every broker's.
        for (broker, queues) in new.iter_mut().enumerate().filter(|it| !it.1.is_empty()) {
            match self.add_queues(broker, queues, start) {
                Ok(()) => has_changed = true,
                Err(error) => {
                    queues.iter().for_each(|queue| self.topics[queue.topic].applied = None);
                    self.problems.push(error);
                }
            }
        }
        has_changed
    }

    /// Updates a topic's known queues, and adds the others to `new`, by broker.
    fn update_queues(&mut self, topic: usize, route: &TopicRoute, new: &mut [Vec<Queue>]) -> bool {
        let Topic { queues: known, spare, is_static, .. } = &mut self.topics[topic];
        let (Layout { brokers, queues }, is_static) = (&mut self.layout, *is_static);
        let assignment = |queue: &Queue| (queue.broker, queue.is_writable);
        let before: Vec<_> = known.values().map(|it| assignment(&queues[it.index])).collect();
        known.values().for_each(|it| queues[it.index].is_writable = false);
        for route_queue in route.route_queues() {
            let Some(broker) = brokers.iter().position(|it| it.name == route_queue.broker) else {
                continue;
            };
            let (id, is_writable) = (route_queue.id, route_queue.is_writable);
            let is_spare = spare.iter().any(|it| it.0 == route_queue.broker && it.1.contains(&id));
            match known.get_mut(&((!is_static).then_some(broker), id)) {
                // Name servers lag behind each other, and a queue must not seem to move back.
                Some(known) if route_queue.epoch < known.epoch => {}
                Some(known) => {
                    let queue = &mut queues[known.index];
                    (queue.broker, queue.is_writable, known.epoch) =
                        (broker, is_writable, route_queue.epoch);
                }
                None if is_spare || !self.is_open => {}
                None => {
                    let offsets = 0..u64::MAX;
                    new[broker].push(Queue { topic, id, broker, is_static, is_writable, offsets });
                }
            }
        }
        known.values().map(|it| assignment(&queues[it.index])).ne(before)
    }

    /// No send goes to a queue before its start is known, so consumers miss none.
    fn add_queues(&mut self, broker: usize, queues: &mut Vec<Queue>, start: Start) -> Result<()> {
        let total = self.layout.queues.len() + queues.len();
        ensure!(total <= MAX_QUEUES, "the brokers have more than {MAX_QUEUES} queues together");
        let host = &self.layout.brokers[broker];
        let starts = self.admin.offsets(host, queues.iter(), start)?;
        queues.iter_mut().zip(starts).for_each(|(queue, start)| queue.offsets.start = start);
        if let Some(consumer_group) =
            self.consumer_group.as_ref().filter(|consumer_group| consumer_group.pops)
        {
            self.admin.commit_starts(host, &consumer_group.group, queues.iter())?;
        }
        for queue in queues.drain(..) {
            let key = ((!queue.is_static).then_some(broker), queue.id);
            let known = KnownQueue { index: self.layout.queues.len(), epoch: i64::MIN };
            self.topics[queue.topic].queues.insert(key, known);
            self.layout.queues.push(queue);
        }
        Ok(())
    }
}
