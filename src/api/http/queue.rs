//! The messages of one queue, a page at a time, for the console.

use super::messages::{MESSAGES_PER_PAGE, view};
use super::reply::{Answer, Content};
use super::request::Request;
use crate::broker::{Broker, BrokerResult};
use crate::model::{QueueOffset, names};
use crate::store::QueueKey;
use serde_json::json;
use std::ops::Range;

/// The dead letters of a queue that were replayed or discarded.
#[derive(Default)]
pub(super) struct Settled {
    before: u64,
    /// In order.
    singles: Vec<u64>,
}

impl Settled {
    pub async fn of(broker: &Broker, key: QueueKey) -> BrokerResult<Self> {
        let replay = Some(names::REPLAY_GROUP.into());
        let states = broker.queue_states(key.topic, key.queue.0 + 1, replay).await?;
        let before = states.last().and_then(|state| state.committed).unwrap_or_default().0;
        let marks = broker.marked_dead_letters(key.topic).await?.into_iter();
        let singles = marks.filter(|mark| mark.0 == key.queue).map(|mark| mark.1.0).collect();
        Ok(Self { before, singles })
    }

    pub fn has(&self, offset: u64) -> bool {
        offset < self.before || self.singles.binary_search(&offset).is_ok()
    }

    /// The other offsets of a range, in order.
    pub fn others(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = u64> {
        (range.start.max(self.before)..range.end).filter(|&offset| !self.has(offset))
    }

    pub fn count_others(&self, range: Range<u64>) -> u64 {
        let rest = self.before.clamp(range.start, range.end)..range.end;
        rest.end - rest.start - self.singles.iter().filter(|it| rest.contains(it)).count() as u64
    }
}

/// The offsets of one page, newest first, and the parameter `before` of its two neighbours.
struct Page {
    offsets: Vec<u64>,
    newer: Option<u64>,
    older: Option<u64>,
}

impl Page {
    fn before(before: u64, stored: Range<u64>, hidden: &Settled) -> Self {
        let end = before.clamp(stored.start, stored.end);
        let mut earlier = hidden.others(stored.start..end).rev();
        let offsets: Vec<_> = earlier.by_ref().take(MESSAGES_PER_PAGE).collect();
        let newer = hidden.others(end..stored.end).take(MESSAGES_PER_PAGE).last();
        let older = earlier.next().map(|offset| offset + 1);
        Self { offsets, newer: newer.map(|offset| offset + 1), older }
    }
}

/// The messages that come last before the offset `before`. Of dead letters it gives those that
/// wait, or with the parameter `all` also those that were replayed or discarded.
pub(super) async fn browse(request: Request) -> Answer {
    let (topic, Request { broker, state, query, .. }) = (request.topic()?, request);
    let key = topic.queue(query.number("queue")?.unwrap_or(0))?;
    let (before, shows_all) = (query.number("before")?, query.get("all").is_some());
    let range = broker.queue_range(key).await?;
    let (first, end) = (range.start.0, range.end.0);
    let settled = match topic.name.starts_with(names::DEAD_LETTER_PREFIX) {
        true => Settled::of(&broker, key).await?,
        false => Settled::default(),
    };
    let choose = move || {
        let hidden = if shows_all { &Settled::default() } else { &settled };
        (Page::before(before.unwrap_or(end), first..end, hidden), settled)
    };
    let ((page, settled), mut messages) = (state.blocking_pool.run(choose).await?, Vec::new());
    for &offset in &page.offsets {
        if let Some(record) = broker.record_in_queue(key, QueueOffset(offset)).await? {
            messages.extend(view(&state, record).await?);
        }
    }
    let finish = move || {
        Content::json(&json!({
            "range": [first, end],
            "newer": page.newer,
            "older": page.older,
            "waiting": settled.count_others(first..end),
            "settled": Vec::from_iter(page.offsets.iter().filter(|&&offset| settled.has(offset))),
            "messages": messages,
        }))
    };
    state.blocking_pool.run(finish).await
}
