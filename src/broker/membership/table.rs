//! A shard's members, indexed so that no disconnect, reply or expiry has to look at them all.

use super::{ClientKey, GroupKey, Member, Role};
use crate::broker::ConnectionId;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// A group, and a client in it.
pub(super) type MemberKey = (GroupKey, ClientKey);

/// Boxed, since a map has room for several even if its group has one member.
pub(super) type Members = BTreeMap<ClientKey, Box<Member>>;

#[derive(Default)]
struct Group {
    members: Members,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct MemberTable {
    groups: BTreeMap<GroupKey, Group>,
    by_connection: BTreeSet<(ConnectionId, MemberKey)>,
    by_client: BTreeSet<(ClientKey, GroupKey)>,
    by_last_heard: BTreeSet<(Duration, MemberKey)>,
    bytes: usize,
}

fn lowest_group() -> GroupKey {
    (Role::Producer, Arc::default())
}

impl MemberTable {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn count(&self) -> usize {
        self.by_last_heard.len()
    }

    pub fn bytes_of(&self, group: &GroupKey) -> usize {
        self.groups.get(group).map_or(0, |group| group.bytes)
    }

    /// Its members, by client id.
    pub fn group(&self, group: &GroupKey) -> Option<&Members> {
        self.groups.get(group).map(|group| &group.members)
    }

    pub fn get(&self, group: &GroupKey, id: &ClientKey) -> Option<&Member> {
        self.group(group)?.get(id).map(Box::as_ref)
    }

    /// Whether a client of any user with this id is in the group.
    pub fn has_id(&self, group: &GroupKey, id: &Arc<str>) -> bool {
        let first = ClientKey { id: id.clone(), user: None };
        self.group(group).and_then(|all| all.range(first..).next()).is_some_and(|it| it.0.id == *id)
    }

    pub fn sizes(&self) -> impl Iterator<Item = (&GroupKey, usize)> {
        self.groups.iter().map(|(key, group)| (key, group.members.len()))
    }

    /// Returns the member that this one replaces.
    pub fn insert(&mut self, group: GroupKey, member: Member) -> Option<Member> {
        let id = member.client.key();
        let key = (group.clone(), id.clone());
        let old = self.remove(&key);
        self.bytes += member.bytes();
        self.by_connection.extend(member.connections().map(|it| (it, key.clone())));
        self.by_client.insert((id.clone(), group.clone()));
        self.by_last_heard.insert((member.last_heard, key));
        let group = self.groups.entry(group).or_default();
        group.bytes += member.bytes();
        group.members.insert(id, member.into());
        old
    }

    pub fn remove(&mut self, key: &MemberKey) -> Option<Member> {
        let (group, id) = key;
        let Group { members, bytes } = self.groups.get_mut(group)?;
        let member = *members.remove(id)?;
        *bytes -= member.bytes();
        if members.is_empty() {
            self.groups.remove(group);
        }
        self.bytes -= member.bytes();
        for connection in member.connections() {
            self.by_connection.remove(&(connection, key.clone()));
        }
        self.by_client.remove(&(id.clone(), group.clone()));
        self.by_last_heard.remove(&(member.last_heard, key.clone()));
        Some(member)
    }

    /// Returns whether the member has another connection, and so stays.
    pub fn remove_connection(&mut self, key: &MemberKey, connection: ConnectionId) -> bool {
        let member = self.groups.get_mut(&key.0).and_then(|group| group.members.get_mut(&key.1));
        let Some(member) = member.filter(|it| !it.other_connections.is_empty()) else {
            return false;
        };
        member.other_connections.retain(|&other| other != connection);
        if member.client.connection == connection {
            member.client.connection = member.other_connections.remove(0);
        }
        self.by_connection.remove(&(connection, key.clone()));
        true
    }

    pub fn on_connection(&self, connection: ConnectionId, group: &GroupKey) -> Option<&Member> {
        let first = (connection, (group.clone(), ClientKey::default()));
        let (_, (_, id)) = self
            .by_connection
            .range(first..)
            .next()
            .filter(|it| it.0 == connection && it.1.0 == *group)?;
        self.get(group, id)
    }

    pub fn keys_of(&self, connection: ConnectionId) -> impl Iterator<Item = &MemberKey> {
        let from = self.by_connection.range((connection, (lowest_group(), ClientKey::default()))..);
        from.take_while(move |row| row.0 == connection).map(|row| &row.1)
    }

    /// Of every user.
    pub fn producers_named(&self, id: &Arc<str>) -> impl Iterator<Item = &Member> {
        let first = ClientKey { id: id.clone(), user: None };
        let rows = self.by_client.range((first, lowest_group())..);
        let rows =
            rows.take_while(move |row| row.0.id == *id).filter(|row| row.1.0 == Role::Producer);
        rows.filter_map(|(id, group)| self.get(group, id))
    }

    /// When each was last heard, the longest silent first.
    pub fn by_silence(&self) -> impl Iterator<Item = &(Duration, MemberKey)> {
        self.by_last_heard.iter()
    }
}
