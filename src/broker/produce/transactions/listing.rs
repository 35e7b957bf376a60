//! What an operator may know of the transactions that have no outcome.

use super::state::TransactionState;
use crate::model::{LogPosition, TopicId};
use crate::wire::waiting::Cursor;
use std::collections::BTreeSet;

/// How many transactions of all topics are looked at for one page.
const SCANNED_PER_PAGE: usize = 16_384;

impl TransactionState {
    /// Whether it is open, or set aside.
    pub fn is_unsettled(&self, position: LogPosition) -> bool {
        self.unsettled(position).is_some()
    }

    pub fn is_set_aside(&self, position: LogPosition) -> bool {
        self.set_aside.contains_key(&position)
    }

    /// Those that have one.
    pub fn topics(&self) -> Vec<TopicId> {
        let mut topics = BTreeSet::from_iter(self.holdings.topics());
        topics.extend(self.set_aside.values().map(|it| it.half.topic));
        topics.into_iter().collect()
    }

    /// The places of the topic's next transactions, and where the page after them begins.
    pub fn page_after(
        &self,
        topic: TopicId,
        after: Option<Cursor>,
        count: usize,
    ) -> (Vec<Cursor>, Option<Cursor>) {
        let from = LogPosition(after.map_or(0, |it| it.1.saturating_add(1)));
        let mut open = self.open.range(from..).map(|(at, half)| (at.0, half.topic)).peekable();
        let mut aside =
            self.set_aside.range(from..).map(|(at, it)| (at.0, it.half.topic)).peekable();
        let in_order = std::iter::from_fn(|| match (open.peek(), aside.peek()) {
            (Some(one), Some(other)) if other < one => aside.next(),
            _ => open.next().or_else(|| aside.next()),
        });
        let mut places = Vec::new();
        for (scanned, (position, of_topic)) in (1..).zip(in_order) {
            places.extend((of_topic == topic).then_some((0, position)));
            if places.len() == count || scanned == SCANNED_PER_PAGE {
                return (places, Some((0, position)));
            }
        }
        (places, None)
    }
}
