//! Refreshes the routes during a run, on a thread of its own.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Layout, Routes};

/// The pause between two refreshes. It doubles while nothing changes.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// With thousands of topics, asking for all routes each time would be a load of its own.
const TOPICS_PER_REFRESH: usize = 32;
/// The Java client's timeout. One unreachable server must not delay the others' updates for long.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// Passes new layouts to the worker threads, and their requests for a refresh back.
pub struct RouteFeed {
    state: Mutex<State>,
    wake: Condvar,
}

struct State {
    layout: Arc<Layout>,
    stale_topics: BTreeSet<usize>,
    is_closed: bool,
}

impl RouteFeed {
    pub fn new(layout: &Layout) -> Self {
        let layout = Arc::new(layout.clone());
        let state = State { layout, stale_topics: BTreeSet::new(), is_closed: false };
        Self { state: Mutex::new(state), wake: Condvar::new() }
    }

    pub fn latest(&self) -> Arc<Layout> {
        self.state().layout.clone()
    }

    /// Replaces the layout, and returns the earlier one.
    pub fn publish(&self, layout: Layout) -> Arc<Layout> {
        std::mem::replace(&mut self.state().layout, Arc::new(layout))
    }

    /// Asks for the brokers and this topic's route to be refreshed as soon as possible.
    pub fn request_refresh(&self, topic: usize) {
        let topics = &mut self.state().stale_topics;
        if topics.is_empty() {
            self.wake.notify_one();
        }
        if topics.len() < TOPICS_PER_REFRESH {
            topics.insert(topic);
        }
    }

    /// Dropping the result ends `watch`, also in a panic.
    pub fn close_on_drop(&self) -> CloseGuard<'_> {
        CloseGuard(self)
    }

    /// Waits for `time`, or less if `is_due`. Returns whether the run goes on.
    fn wait(&self, time: Duration, is_due: impl Fn(&State) -> bool) -> bool {
        let keeps_waiting = |state: &mut State| !state.is_closed && !is_due(state);
        let waited = self.wake.wait_timeout_while(self.state(), time, keeps_waiting);
        !waited.unwrap_or_else(PoisonError::into_inner).0.is_closed
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct CloseGuard<'a>(&'a RouteFeed);

impl Drop for CloseGuard<'_> {
    fn drop(&mut self) {
        self.0.state().is_closed = true;
        self.0.wake.notify_one();
    }
}

/// Runs until the feed is closed. It calls `report` with each change, and with each new problem.
pub fn watch(routes: &mut Routes, feed: &RouteFeed, report: impl Fn(&str)) {
    let usual_timeout = std::mem::replace(&mut routes.admin.timeout, CALL_TIMEOUT);
    let topic_count = routes.admin.topics.len();
    let mut in_turn = (0..topic_count).cycle();
    let (mut wait, mut reported) = (LONGEST_PAUSE, BTreeSet::new());
    while feed.wait(wait, |state| !state.stale_topics.is_empty()) {
        let mut topics = std::mem::take(&mut feed.state().stale_topics);
        let was_requested = !topics.is_empty();
        topics.extend(in_turn.by_ref().take(TOPICS_PER_REFRESH.min(topic_count)));
        let has_changed = routes.refresh(&Vec::from_iter(topics));
        if has_changed {
            let earlier = feed.publish(routes.layout.clone());
            describe_changes(&earlier, &routes.layout, &routes.admin.topics)
                .for_each(|line| report(&line));
        }
        let problems: BTreeSet<_> = routes.problems.drain(..).map(|it| format!("{it:#}")).collect();
        problems.difference(&reported).for_each(|problem| report(problem));
        reported = problems;

        // One change is often followed by another, and a refusal by the route that explains it.
        wait = match has_changed || was_requested {
            true => Duration::ZERO,
            false => (wait * 2 + SHORTEST_PAUSE).min(LONGEST_PAUSE - SHORTEST_PAUSE),
        };
        feed.wait(SHORTEST_PAUSE, |_| false);
    }
    routes.admin.timeout = usual_timeout;
}

fn describe_changes(
    before: &Layout,
    after: &Layout,
    topics: &[String],
) -> impl Iterator<Item = String> {
    let pairs = before.queues.iter().zip(&after.queues);
    let moves = pairs.filter(|(old, new)| old.broker != new.broker).map(|(_, queue)| {
        let (topic, broker) = (&topics[queue.topic], &after.brokers[queue.broker].name);
        format!("queue {} of {topic} has moved to {broker}", queue.id)
    });
    let counts = after.brokers.iter().enumerate().filter_map(|(index, broker)| {
        let writable = |it: &Layout| it.queues_on(index).filter(|queue| queue.is_writable).count();
        let (name, count) = (&broker.name, writable(after));
        (count != writable(before)).then(|| format!("writable queues on {name}: {count}"))
    });
    moves.chain(counts)
}
