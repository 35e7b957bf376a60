//! A pull on its topic's shard: it is sent elsewhere, held, or given what the queue holds.

use super::held::{HeldPull, HeldPulls};
use super::stops::StopTracker;
use super::{Pull, PullStatus, Pulled};
use crate::broker::admin::stats::{Delivery, Puller, count_pull};
use crate::broker::consume::filter::Filter;
use crate::broker::consume::progress::Progress;
use crate::broker::{BrokerResult, ConnectionId, Context, Event, Reply, Service, Services};
use crate::model::{QueueId, QueueOffset, TopicId};
use crate::store::{Found, Plan, QueueKey};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

const EXPIRIES_PER_TICK: usize = 256;

#[derive(Default)]
pub(in crate::broker) struct Pulls {
    held: HeldPulls,
    pub(super) stops: StopTracker,
}

/// Serving a pull needs the group's offsets too, so these calls leave that to a follow-up.
impl Service for Pulls {
    fn start(_: &mut Context<'_>) -> Self {
        Self::default()
    }

    fn on_event(&mut self, cx: &mut Context<'_>, event: &Event) {
        match *event {
            Event::QueueGrew(queue) | Event::OffsetReset(queue) => self.wake(cx, queue..=queue),
            // No message comes for a queue that has been fenced.
            Event::TopicChanged(topic) => self.wake(cx, queues_of(topic)),
            Event::TopicDeleted(topic) => {
                self.stops.remove_topic(topic);
                self.wake(cx, queues_of(topic));
            }
            Event::FiltersChanged(topic, ref group) => {
                self.stops.forget(topic, group);
                serve_later(cx, self.held.take_all_of_group(topic, group));
            }
            Event::ConnectionClosed(connection) => self.release(cx, Some(connection)),
            Event::Stopping => self.release(cx, None),
            _ => {}
        }
    }

    fn next_deadline(&self, _: &Context<'_>) -> Option<Duration> {
        self.held.next_deadline()
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        let expired = std::iter::from_fn(|| self.held.take_expired(cx.now.uptime));
        let expired = expired.take(EXPIRIES_PER_TICK).collect();
        serve_later(cx, expired);
    }
}

fn queues_of(topic: TopicId) -> RangeInclusive<QueueKey> {
    let key = |queue| QueueKey { topic, queue: QueueId(queue) };
    key(0)..=key(u32::MAX)
}

fn serve_later(cx: &mut Context<'_>, taken: Vec<HeldPull>) {
    if !taken.is_empty() {
        cx.defer(|Services { pulls, progress, .. }, cx| {
            taken.into_iter().for_each(|held| pulls.serve(cx, progress, held))
        });
    }
}

impl Pulls {
    fn wake(&self, cx: &mut Context<'_>, mut queues: RangeInclusive<QueueKey>) {
        if self.held.has_any_in(&queues) {
            cx.defer(move |Services { pulls, progress, .. }, cx| {
                let mark = pulls.held.mark();
                while let Some(held) = pulls.held.take_one_of(&mut queues, mark) {
                    pulls.serve(cx, progress, held);
                }
            });
        }
    }

    /// Answers one connection's pulls, or all, without further waiting.
    fn release(&mut self, cx: &mut Context<'_>, connection: Option<ConnectionId>) {
        let mut taken = self.held.take_all_of(connection);
        taken.iter_mut().for_each(|held| held.deadline = Duration::ZERO);
        serve_later(cx, taken);
    }

    pub(super) fn begin(
        &mut self,
        cx: &mut Context<'_>,
        progress: &mut Progress,
        held: HeldPull,
        commit: Option<QueueOffset>,
        is_push: bool,
    ) {
        let Pull { connection, ref group, ref read, ref view, is_waiting, .. } = held.pull;
        let (key, from, end) = (read.key, read.from, cx.store.range(read.key).end);
        cx.traffic.add_puller(connection);
        if is_push
            && let Some(furthest) = progress.check_freshness(cx, group, key, from, commit.is_some())
        {
            return progress.rewind_stale(cx, group.clone(), key, furthest, move |_, cx, next| {
                answer_moved(cx, held.reply, key, next)
            });
        }
        // A consumer that is past the end counts in a queue that no longer exists.
        if let Some(offset) = commit.filter(|&offset| offset.max(from) <= end)
            && let Err(error) = progress.report_offset(cx, connection, group, key, offset)
        {
            return held.reply.send(cx, Err(error));
        }
        self.stops.note_progress(group, key, from);
        if has_current_view(cx, &held.pull) {
            if view.as_ref().is_some_and(|view| view.has_idle_members) {
                self.stops.note_pull(group, key, held.deadline);
            }
            if is_waiting {
                self.stops.note_wait(cx.catalog, group, key, from);
            }
        }
        self.serve(cx, progress, held);
    }

    fn serve(&mut self, cx: &mut Context<'_>, progress: &mut Progress, held: HeldPull) {
        let (key, from) = (held.pull.read.key, held.pull.read.from);
        let moved =
            cx.check_topic_exists(key.topic).and_then(|()| redirection(cx, progress, &held.pull));
        if let Some(next) = moved.transpose() {
            return answer_moved(cx, held.reply, key, next);
        }
        let range = cx.store.range(key);
        if from > range.end {
            return progress.first_unseen(cx, &held.pull.group, key, move |_, cx, first| {
                answer_moved(cx, held.reply, key, first)
            });
        } else if from < range.start {
            progress.note_pulled(&held.pull.group, key, range.start);
            return answer_moved(cx, held.reply, key, Ok(range.start));
        }
        let view = cx.views.topic_view(cx.catalog, key.topic, &held.pull.group);
        let is_watched = view.is_some_and(|view| view.has_idle_members);
        if (held.pull.is_filtered || is_watched) && !has_current_view(cx, &held.pull) {
            return answer_empty(cx, held.reply, key, PullStatus::NoMatch, from);
        }
        if from < range.end && !held.pull.is_waiting {
            return match cx.store.read(held.pull.read.clone()) {
                Plan::Ready(found) => self.finish_read(cx, progress, held, Ok(found)),
                plan => cx.read(plan, |Services { pulls, progress, .. }, cx, found| {
                    pulls.finish_read(cx, progress, held, found)
                }),
            };
        }
        if held.deadline <= cx.now.uptime || cx.is_stopping || cx.catalog.is_fenced(key) {
            cx.traffic.count_empty_read(cx.now.uptime);
            answer_empty(cx, held.reply, key, PullStatus::NothingNew, from);
        } else {
            self.held.hold(held);
        }
    }

    fn finish_read(
        &mut self,
        cx: &mut Context<'_>,
        progress: &mut Progress,
        mut held: HeldPull,
        found: BrokerResult<Found>,
    ) {
        let key = held.pull.read.key;
        let range = cx.store.range(key);
        let Found { records, next } =
            match found.and_then(|it| own_part(cx, progress, &held.pull, it)) {
                Ok(found) => found,
                Err(error) => return held.reply.send(cx, Err(error)),
            };
        progress.note_pulled(&held.pull.group, key, next);
        if records.is_empty() && next == range.end && held.deadline > cx.now.uptime {
            held.pull.read.from = next;
            return self.serve(cx, progress, held);
        }
        let status = if records.is_empty() { PullStatus::NoMatch } else { PullStatus::Found };
        if let Pull { connection, group, is_filtered: false, .. } = held.pull {
            let puller = Puller { connection, group, filter: Filter::All };
            count_pull(cx, &puller, key, next, Delivery::of(records.iter()));
        }
        held.reply.send(cx, Ok(Pulled { status, records, next, range }));
    }
}

/// Whether the pull was planned for what the group's members want now.
fn has_current_view(cx: &Context<'_>, pull: &Pull) -> bool {
    let current = cx.views.topic_view(cx.catalog, pull.read.key.topic, &pull.group);
    // After a start, each shard has made an equal view of its own.
    current.map(Arc::as_ptr) == pull.view.as_ref().map(Arc::as_ptr) || current == pull.view.as_ref()
}

fn answer_empty(
    cx: &mut Context<'_>,
    reply: Reply<Pulled>,
    key: QueueKey,
    status: PullStatus,
    next: QueueOffset,
) {
    let range = cx.store.range(key);
    reply.send(cx, Ok(Pulled { status, records: Vec::new(), next, range }));
}

fn answer_moved(
    cx: &mut Context<'_>,
    reply: Reply<Pulled>,
    key: QueueKey,
    next: BrokerResult<QueueOffset>,
) {
    match next {
        Ok(next) => answer_empty(cx, reply, key, PullStatus::OffsetMoved, next),
        Err(error) => reply.send(cx, Err(error)),
    }
}

/// Where the pull must go on instead, after a reset or in a retry queue with several readers.
fn redirection(
    cx: &mut Context<'_>,
    progress: &mut Progress,
    pull: &Pull,
) -> BrokerResult<Option<QueueOffset>> {
    let (Pull { connection, group, .. }, key, from) = (pull, pull.read.key, pull.read.from);
    let is_static = cx.catalog.topic_by_id(key.topic).is_some_and(|it| it.mapping.is_some());
    let stored = progress.offset(group, key).unwrap_or_default();
    let must_move = match is_static {
        // Its leader has checked the logic offset, unless the reset came while it was held.
        true => progress.is_reset_pending(group, key) && !cx.catalog.is_fenced(key),
        false => progress.must_move(cx, *connection, group, key, from, stored),
    };
    if must_move {
        return Ok(Some(stored));
    }
    let Some(reader) = progress.retry_reader(cx, *connection, group, key)? else { return Ok(None) };
    let first = progress.first_unfinished_retry(cx, &reader).filter(|&first| first < from);
    progress.claim_retries(cx, &reader)?;
    Ok(first)
}

/// All that was found, unless this is a retry queue with several readers.
fn own_part(
    cx: &mut Context<'_>,
    progress: &mut Progress,
    pull: &Pull,
    mut found: Found,
) -> BrokerResult<Found> {
    if let Some(reader) = progress.retry_reader(cx, pull.connection, &pull.group, pull.read.key)? {
        progress.keep_own_retries(cx, &reader, pull.read.from, &mut found)?;
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::consume::pull::PullRequest;
    use crate::broker::shard::testing::{CONNECTION, TestShard};
    use std::pin::pin;

    const HOLD: Duration = Duration::from_secs(15);

    fn request(shard: &TestShard) -> PullRequest {
        PullRequest {
            connection: CONNECTION,
            group: "billing".into(),
            key: shard.queue(),
            from: QueueOffset(0),
            max_messages: 8,
            max_bytes: 1 << 20,
            filter: Filter::All,
            commit: None,
            hold: HOLD,
            is_lite: false,
            is_push: false,
        }
    }

    fn status_after(change: impl FnOnce(&TestShard)) -> PullStatus {
        let shard = TestShard::new(&[]);
        let mut pull = pin!(shard.broker.pull(request(&shard)));
        assert!(shard.poll(pull.as_mut()).is_pending());
        change(&shard);
        shard.finish(pull).unwrap().status
    }

    #[test]
    fn a_change_of_one_groups_filters_wakes_no_pull_of_another() {
        let shard = TestShard::new(&[]);
        let mut pull = pin!(shard.broker.pull(request(&shard)));
        assert!(shard.poll(pull.as_mut()).is_pending());
        // A pull that is woken in vain is held again, which moves the mark.
        let holds_after_change_in = |group: &str| {
            let change = Event::FiltersChanged(shard.topic().id, group.into());
            shard.broker.with_home(|_, cx| cx.raise(change)).unwrap();
            shard.broker.with_home(|services, _| services.pulls.held.mark()).unwrap()
        };

        assert_eq!(["shipping", "billing"].map(holds_after_change_in), [1, 2]);
    }

    #[test]
    fn a_held_pull_ends_with_a_message_its_deadline_or_its_connection() {
        assert_eq!(status_after(|shard| drop(shard.send(&[]))), PullStatus::Found);
        assert_eq!(status_after(|shard| shard.advance(HOLD)), PullStatus::NothingNew);
        assert_eq!(status_after(|it| it.broker.disconnect(CONNECTION)), PullStatus::NothingNew);
    }
}
