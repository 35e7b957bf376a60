//! A shard's members, indexed so that no disconnect, reply or expiry has to look at them all.

use super::{GroupKey, Member, Role};
use crate::broker::ConnectionId;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// A group, and a client id in it.
pub(super) type Seat = (GroupKey, Arc<str>);

#[derive(Default)]
pub(super) struct Roster {
    groups: BTreeMap<GroupKey, BTreeMap<Arc<str>, Member>>,
    by_connection: BTreeSet<(ConnectionId, Seat)>,
    by_client: BTreeSet<(Arc<str>, GroupKey)>,
    by_last_heard: BTreeSet<(Duration, Seat)>,
    bytes: usize,
}

fn lowest_group() -> GroupKey {
    (Role::Producer, Arc::default())
}

impl Roster {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Its members, by client id.
    pub fn group(&self, group: &GroupKey) -> Option<&BTreeMap<Arc<str>, Member>> {
        self.groups.get(group)
    }

    pub fn sizes(&self) -> impl Iterator<Item = (&GroupKey, usize)> {
        self.groups.iter().map(|(group, members)| (group, members.len()))
    }

    pub fn insert(&mut self, group: GroupKey, member: Member) {
        let id = member.client.id.clone();
        let seat = (group.clone(), id.clone());
        self.remove(&seat);
        self.bytes += member.bytes();
        self.by_connection.insert((member.client.connection, seat.clone()));
        self.by_client.insert((id.clone(), group.clone()));
        self.by_last_heard.insert((member.last_heard, seat));
        self.groups.entry(group).or_default().insert(id, member);
    }

    /// Returns whether the seat was taken.
    pub fn remove(&mut self, seat: &Seat) -> bool {
        let (group, id) = seat;
        let Some(members) = self.groups.get_mut(group) else { return false };
        let Some(member) = members.remove(id) else { return false };
        if members.is_empty() {
            self.groups.remove(group);
        }
        self.bytes -= member.bytes();
        self.by_connection.remove(&(member.client.connection, seat.clone()));
        self.by_client.remove(&(id.clone(), group.clone()));
        self.by_last_heard.remove(&(member.last_heard, seat.clone()));
        true
    }

    pub fn seats_of(&self, connection: ConnectionId) -> impl Iterator<Item = &Seat> {
        let from = self.by_connection.range((connection, (lowest_group(), Arc::default()))..);
        from.take_while(move |row| row.0 == connection).map(|row| &row.1)
    }

    pub fn producers_named(&self, id: &Arc<str>) -> impl Iterator<Item = &Member> {
        let from = self.by_client.range((id.clone(), lowest_group())..);
        let groups = from.take_while(move |row| row.0 == *id && row.1.0 == Role::Producer);
        groups.filter_map(|(id, group)| self.groups.get(group)?.get(id))
    }

    /// When each was last heard, the longest silent first.
    pub fn by_silence(&self) -> impl Iterator<Item = &(Duration, Seat)> {
        self.by_last_heard.iter()
    }
}
