//! One group's unsettled messages in one queue, and which of them order allows a pop to take.

use super::change::{GroupHash, InFlight};
use super::filters::FilterSet;
use super::group::PopId;
use crate::model::QueueOffset;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy)]
pub(super) enum Visibility {
    /// Until this uptime, which a jump of the wall clock does not move.
    Hidden(InFlight, Duration),
    Pending(InFlight),
    Settled,
}

#[derive(Default)]
pub(super) struct MessageGroup {
    /// Its unsettled messages.
    pub offsets: BTreeSet<QueueOffset>,
    pub hidden: usize,
}

/// The pending messages that wait for no other of their message group.
#[derive(Default)]
pub(super) struct Available {
    /// With the filters that are known to refuse each, so that a pop does not read it again.
    refusals: BTreeMap<QueueOffset, FilterSet>,
    by_refusals: BTreeSet<(FilterSet, QueueOffset)>,
}

impl Available {
    fn insert(&mut self, offset: QueueOffset, refusals: FilterSet) {
        self.refusals.insert(offset, refusals);
        self.by_refusals.insert((refusals, offset));
    }

    fn remove(&mut self, offset: QueueOffset) -> Option<FilterSet> {
        let refusals = self.refusals.remove(&offset)?;
        self.by_refusals.remove(&(refusals, offset));
        Some(refusals)
    }

    pub fn is_empty(&self) -> bool {
        self.refusals.is_empty()
    }

    pub fn note_refusal(&mut self, offset: QueueOffset, filter: FilterSet) {
        if let Some(earlier) = self.remove(offset) {
            self.insert(offset, earlier | filter);
        }
    }

    pub fn is_refused(&self, offset: QueueOffset, filter: FilterSet) -> bool {
        self.refusals.get(&offset).is_some_and(|refusals| refusals & filter != 0)
    }

    /// Returns whether there were any.
    pub fn forget_refusals(&mut self) -> bool {
        let refused = self.by_refusals.split_off(&(1, QueueOffset(0)));
        refused.iter().for_each(|&(_, offset)| self.insert(offset, 0));
        !refused.is_empty()
    }

    /// The oldest that the filter has not refused, in order.
    pub fn oldest(&self, filter: FilterSet, count: usize) -> Vec<QueueOffset> {
        let from = |refusals| self.by_refusals.range((refusals, QueueOffset(0))..);
        let next_set = |set: &FilterSet| Some(from(set.checked_add(1)?).next()?.0);
        let sets = successors(self.by_refusals.first().map(|first| first.0), next_set);
        let oldest_of = |set| from(set).take_while(move |it| it.0 == set).take(count);
        let mut offsets: Vec<_> =
            sets.filter(|set| set & filter == 0).flat_map(oldest_of).map(|it| it.1).collect();
        offsets.sort_unstable();
        offsets.truncate(count);
        offsets
    }
}

#[derive(Default)]
pub(super) struct PopQueue {
    /// The first offset that no pop has looked at.
    pub next: QueueOffset,
    pub hidden: BTreeMap<QueueOffset, (InFlight, Duration)>,
    /// Unsettled and not hidden: timed out, held back, or acknowledged early.
    pub pending: BTreeMap<QueueOffset, InFlight>,
    /// How many of the pending messages have never been delivered.
    pub held_back: usize,
    /// Acknowledged ahead of an earlier message of their batch. They come again if that one does.
    pub acked_early: BTreeSet<QueueOffset>,
    pub available: Available,
    hashes: BTreeMap<QueueOffset, GroupHash>,
    message_groups: BTreeMap<GroupHash, MessageGroup>,
    /// Set if the last batch had the whole queue to itself.
    pub attempt: Option<Arc<str>>,
    /// The connection and the number of the pop that took that batch last.
    pub holder: Option<PopId>,
    /// The same two, for the messages of batches that have only their message groups.
    pub attempts: BTreeMap<QueueOffset, (Arc<str>, Option<PopId>)>,
    /// New and pending messages take turns, so that neither kind starves the other.
    pub is_turn_of_new: bool,
    /// The last read had messages that its pop could not take, so the next reads more than it can
    /// deliver.
    pub is_sparse: bool,
}

impl PopQueue {
    pub fn starting_at(next: QueueOffset) -> Self {
        Self { next, ..Self::default() }
    }

    /// Of any unsettled message, also one that is held back.
    pub fn unsettled(&self, offset: QueueOffset) -> Option<InFlight> {
        let hidden = self.hidden.get(&offset).map(|hidden| hidden.0);
        hidden.or_else(|| self.pending.get(&offset).copied())
    }

    /// Of a message that has been delivered and not acknowledged.
    pub fn flight(&self, offset: QueueOffset) -> Option<InFlight> {
        self.unsettled(offset)
            .filter(|it| !it.is_held_back() && !self.acked_early.contains(&offset))
    }

    pub fn in_flight(&self) -> usize {
        self.hidden.len() + self.pending.len() - self.held_back
    }

    /// How many of its messages keep an order with others, and how many have an attempt id.
    pub fn ordered(&self) -> usize {
        self.hashes.len() + self.attempts.len()
    }

    pub fn has_unsettled(&self) -> bool {
        !self.hidden.is_empty() || !self.pending.is_empty()
    }

    fn unsettled_from(&self, from: QueueOffset) -> Option<QueueOffset> {
        let hidden = self.hidden.range(from..).next().map(|first| *first.0);
        hidden.into_iter().chain(self.pending.range(from..).next().map(|first| *first.0)).min()
    }

    /// In order.
    pub fn offsets(&self) -> impl Iterator<Item = QueueOffset> {
        successors(self.unsettled_from(QueueOffset(0)), |last| self.unsettled_from(last.plus(1)))
    }

    /// The first offset that is not settled.
    pub fn progress(&self) -> QueueOffset {
        self.unsettled_from(QueueOffset(0)).unwrap_or(self.next)
    }

    pub fn hash_at(&self, offset: QueueOffset) -> Option<GroupHash> {
        self.hashes.get(&offset).copied()
    }

    pub fn message_group(&self, hash: Option<GroupHash>) -> Option<&MessageGroup> {
        self.message_groups.get(&hash?)
    }

    /// Whether the message must be handled in order with others.
    pub fn is_ordered(&self, offset: QueueOffset) -> bool {
        self.attempt.is_some() || self.hashes.contains_key(&offset)
    }

    /// The first unsettled message, from `from` on, that keeps an order with the one at `offset`.
    fn in_order_with(&self, offset: QueueOffset, from: QueueOffset) -> Option<QueueOffset> {
        if self.attempt.is_some() {
            return self.unsettled_from(from);
        }
        self.message_group(self.hash_at(offset))?.offsets.range(from..).next().copied()
    }

    /// Whether an unsettled message must take effect before this one.
    pub fn has_predecessor(&self, offset: QueueOffset) -> bool {
        self.in_order_with(offset, QueueOffset(0)).is_some_and(|first| first < offset)
    }

    pub fn is_acked_behind_hidden(&self, offset: QueueOffset) -> bool {
        let first = || self.in_order_with(offset, QueueOffset(0));
        self.acked_early.contains(&offset)
            && first().is_some_and(|it| self.hidden.contains_key(&it))
    }

    /// The unsettled messages that must take effect after this one, in order.
    pub fn successors(&self, offset: QueueOffset) -> impl Iterator<Item = QueueOffset> {
        successors(Some(offset), move |last| self.in_order_with(offset, last.plus(1))).skip(1)
    }

    /// The repeat of an ordered attempt has the same receipts, so only this tells the two apart.
    pub fn is_held_by(&self, offset: QueueOffset, holder: PopId) -> bool {
        match self.attempt {
            Some(_) => self.holder == Some(holder),
            None => self.attempts.get(&offset).is_none_or(|attempt| attempt.1 == Some(holder)),
        }
    }

    pub fn note_holder(&mut self, offset: QueueOffset, holder: PopId) {
        self.holder = Some(holder);
        if let Some(attempt) = self.attempts.get_mut(&offset) {
            attempt.1 = Some(holder);
        }
    }

    /// For a message that is about to get its first state. It keeps the group until it is settled.
    pub fn join_message_group(&mut self, offset: QueueOffset, hash: GroupHash) {
        self.hashes.insert(offset, hash);
    }

    /// The message of this group that is available, or this very one if it has no group.
    fn available_of(&self, offset: QueueOffset, hash: Option<GroupHash>) -> Option<QueueOffset> {
        match hash {
            None => self.pending.contains_key(&offset).then_some(offset),
            Some(_) => {
                self.message_group(hash).filter(|it| it.hidden == 0)?.offsets.first().copied()
            }
        }
    }

    /// Returns the uptime until which the message was hidden, if it was.
    pub fn set(&mut self, offset: QueueOffset, state: Visibility) -> Option<Duration> {
        let hash = self.hash_at(offset);
        let was_available = self.available_of(offset, hash);
        let was_hidden = self.hidden.remove(&offset).map(|hidden| hidden.1);
        self.held_back -=
            usize::from(self.pending.remove(&offset).is_some_and(InFlight::is_held_back));
        self.acked_early.remove(&offset);
        match state {
            Visibility::Hidden(flight, until) => drop(self.hidden.insert(offset, (flight, until))),
            Visibility::Pending(flight) => {
                self.held_back += usize::from(flight.is_held_back());
                self.pending.insert(offset, flight);
            }
            Visibility::Settled => drop(self.hashes.remove(&offset)),
        }
        if let Some(hash) = hash {
            let group = self.message_groups.entry(hash).or_default();
            group.hidden += usize::from(matches!(state, Visibility::Hidden(..)));
            group.hidden -= usize::from(was_hidden.is_some());
            match state {
                Visibility::Settled => group.offsets.remove(&offset),
                _ => group.offsets.insert(offset),
            };
            if group.offsets.is_empty() {
                self.message_groups.remove(&hash);
            }
        }
        let is_available = self.available_of(offset, hash);
        if is_available != was_available {
            was_available.and_then(|old| self.available.remove(old));
            is_available.into_iter().for_each(|new| self.available.insert(new, 0));
        }
        was_hidden
    }
}
