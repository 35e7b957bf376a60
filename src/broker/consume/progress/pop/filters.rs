//! The filters of a group's members on one topic. They may differ, and a pop must not pass over a
//! message that another member wants.
//!
//! Heartbeats tell of most members. One that sends none is known by its recent pops.

use super::change::Change;
use super::{PopRequest, TopicGroup};
use crate::broker::consume::filter::Filter;
use crate::broker::consume::progress::Progress;
use crate::broker::{BrokerError, BrokerResult, ConnectionId, Context};
use crate::model::{QueueId, TopicId, fairness};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// One bit for each slot of a group's recent filters.
pub(super) type FilterSet = u64;
/// A connection, and the slot of a filter that it has used for a group.
pub(super) type FilterUse = (ConnectionId, TopicGroup, usize);

const FILTERS_PER_GROUP: usize = FilterSet::BITS as usize;
const USES_PER_SHARD: usize = 1_000_000;
/// How long after the end of a pop's hold its filter still counts. Members have as long to come
/// back after a restart.
const RECENT: Duration = Duration::from_secs(60);

struct Recent {
    /// Unlike its slot, this is never used again for another filter.
    id: u64,
    filter: Filter,
    until: Duration,
    connections: BTreeSet<ConnectionId>,
}

#[derive(Default)]
pub(super) struct RecentFilters {
    slots: Vec<Option<Recent>>,
    /// Whether the members had different filters when a pop last looked. The log has this.
    pub differ: bool,
    has_had_pop: bool,
    last_id: u64,
    /// After a restart, members with other filters may not be back before this uptime.
    unknown_until: Option<Duration>,
}

impl RecentFilters {
    fn slot_of(&self, filter: &Filter) -> Option<usize> {
        self.slots.iter().position(|slot| slot.as_ref().is_some_and(|it| it.filter == *filter))
    }

    /// Empty if all who used the filter have gone.
    pub fn set_of(&self, filter: &Filter) -> FilterSet {
        self.slot_of(filter).map_or(0, |slot| 1 << slot)
    }

    /// Each slot with each connection that has used it.
    pub fn uses(&self) -> impl Iterator<Item = (usize, ConnectionId)> {
        let slots = self.slots.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        slots.flat_map(|(at, recent)| recent.connections.iter().map(move |&it| (at, it)))
    }

    pub fn next_expiry(&self) -> Option<Duration> {
        self.slots.iter().flatten().map(|recent| recent.until).chain(self.unknown_until).min()
    }

    fn open_slot(&mut self, filter: &Filter) -> Option<(usize, &mut Recent)> {
        let free = || self.slots.iter().position(Option::is_none);
        let slot = self.slot_of(filter).or_else(free).unwrap_or(self.slots.len());
        if slot == self.slots.len() && slot < FILTERS_PER_GROUP {
            self.slots.push(None);
        }
        let (until, connections) = Default::default();
        self.last_id += 1;
        let new = || Recent { id: self.last_id, filter: filter.clone(), until, connections };
        Some((slot, self.slots.get_mut(slot)?.get_or_insert_with(new)))
    }
}

impl Progress {
    /// `deadline` ends the pop's hold. Returns an id of its filter.
    pub(super) fn note_pop_filter(
        &mut self,
        cx: &Context<'_>,
        key: &TopicGroup,
        request: &PopRequest,
        deadline: Duration,
    ) -> BrokerResult<u64> {
        self.expire_pop_filters(cx, key);
        // A member has one filter for a topic. Any other connection may stand for several members.
        if cx.views.consumer(request.connection, &key.1).is_some() {
            self.forget_replaced_filters(cx, key, request);
        }
        let all_uses = self.pops.filter_uses.len();
        let filters = &mut self.pops.open_group(key).filters;
        let uses = filters.slots.iter().flatten().map(|it| it.connections.len()).sum();
        let is_full = !fairness::has_room(uses, all_uses, USES_PER_SHARD);
        if !std::mem::replace(&mut filters.has_had_pop, true) && filters.differ {
            filters.unknown_until = Some(cx.now.uptime + RECENT);
        }
        let Some((slot, recent)) = filters.open_slot(&request.filter) else {
            let what = "different filters in the recent pops of one group on one topic";
            return Err(BrokerError::Limit { what, limit: FILTERS_PER_GROUP });
        };
        if is_full && !recent.connections.contains(&request.connection) {
            let what = "popping connections on one core, counted for each topic, group and filter";
            return Err(BrokerError::Limit { what, limit: USES_PER_SHARD });
        }
        recent.until = recent.until.max(deadline + RECENT);
        let id = recent.id;
        if recent.connections.insert(request.connection) {
            self.pops.filter_uses.insert((request.connection, key.clone(), slot));
        }
        Ok(id)
    }

    pub(super) fn expire_pop_filters(&mut self, cx: &Context<'_>, key: &TopicGroup) {
        let now = cx.now.uptime;
        let Some(state) = self.pops.group_mut(key) else { return };
        if state.filters.next_expiry().is_none_or(|expiry| expiry > now) {
            return;
        }
        state.forget_refusals();
        state.filters.unknown_until.take_if(|until| *until <= now);
        let slots = state.filters.slots.iter_mut().enumerate();
        let expired: Vec<_> = slots
            .filter_map(|(at, slot)| Some((at, slot.take_if(|it| it.until <= now)?)))
            .collect();
        for (slot, recent) in expired {
            for connection in recent.connections {
                self.pops.filter_uses.remove(&(connection, key.clone(), slot));
            }
        }
    }

    fn forget_replaced_filters(
        &mut self,
        cx: &Context<'_>,
        key: &TopicGroup,
        request: &PopRequest,
    ) {
        let slots = self.pops.open_group(key).filters.slots.iter().enumerate();
        let is_replaced = |recent: &Recent| {
            recent.filter != request.filter && recent.connections.contains(&request.connection)
        };
        let replaced = slots.filter(|(_, slot)| slot.as_ref().is_some_and(is_replaced));
        for slot in replaced.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.end_filter_use(cx, (request.connection, key.clone(), slot));
        }
    }

    pub(super) fn forget_pop_filters_of(&mut self, cx: &Context<'_>, connection: ConnectionId) {
        let later = self.pops.filter_uses.range((connection, (TopicId(0), Arc::default()), 0)..);
        for used in later.take_while(|it| it.0 == connection).cloned().collect::<Vec<_>>() {
            self.end_filter_use(cx, used);
        }
    }

    fn end_filter_use(&mut self, cx: &Context<'_>, used: FilterUse) {
        self.pops.filter_uses.remove(&used);
        let (connection, key, slot) = used;
        let is_unused = |recent: &mut Recent| {
            recent.connections.remove(&connection);
            recent.connections.is_empty()
        };
        let slot = self.pops.group_mut(&key).and_then(|state| state.filters.slots.get_mut(slot));
        if slot.and_then(|slot| slot.take_if(is_unused)).is_some() {
            self.wake_pops_of_group(cx, key.0, &key.1);
        }
    }

    /// The filters of the group's members have changed, so a message that was left for one of them
    /// may be wanted by none.
    pub(in crate::broker) fn wake_pops_of_group(
        &mut self,
        cx: &Context<'_>,
        topic: TopicId,
        group: &Arc<str>,
    ) {
        let key = (topic, group.clone());
        let Some(state) = self.pops.group_mut(&key) else { return };
        state.forget_refusals();
        self.wake_group(cx, &key);
    }

    /// The different filters that count for the group.
    fn filters_of_members<'a>(
        &'a self,
        cx: &'a Context<'_>,
        key: &TopicGroup,
    ) -> impl Iterator<Item = &'a Filter> {
        let live = cx.views.live_filters(cx.catalog, key.0, &key.1);
        let group = cx.catalog.find_group(&key.1);
        let counts_pops = live.is_empty() || !group.is_some_and(|it| it.takes_newest_filter());
        let state = self.pops.group(key).filter(|_| counts_pops);
        let recent = state.into_iter().flat_map(|state| state.filters.slots.iter().flatten());
        live.iter().chain(recent.map(|it| &it.filter).filter(|filter| !live.contains(filter)))
    }

    /// The filters whose messages a pop with this one must leave for others.
    pub(super) fn other_filters(
        &self,
        cx: &Context<'_>,
        key: &TopicGroup,
        own: &Filter,
    ) -> Vec<Filter> {
        match self.pops.group(key).and_then(|state| state.filters.unknown_until) {
            Some(_) => vec![Filter::All],
            None => self.filters_of_members(cx, key).filter(|it| *it != own).cloned().collect(),
        }
    }

    pub(super) fn log_whether_filters_differ(&mut self, cx: &mut Context<'_>, key: &TopicGroup) {
        let differ = self.filters_of_members(cx, key).nth(1).is_some();
        let filters = &self.pops.open_group(key).filters;
        if differ != filters.differ && filters.unknown_until.is_none() {
            self.decide_pop(cx, key, QueueId(0), Change::FiltersDiffer(differ));
        }
    }
}
