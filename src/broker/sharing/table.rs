//! The catalog's table of histories, which also knows the order in which they last changed.

use super::history::{History, Stamp};
use crate::model::limits;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    User,
    Group,
    Broker,
    /// What a broker that was down has yet to do to a topic.
    TopicChange,
    /// The name server's key for an ordered topic.
    OrderedTopic,
    Quota,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub kind: Kind,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::User => "user",
            Kind::Group => "group",
            Kind::Broker => "broker",
            Kind::TopicChange => "the change of",
            Kind::OrderedTopic => "the key of topic",
            Kind::Quota => "the quota of",
        };
        write!(out, "{kind} {:?}", self.name)
    }
}

pub type Shared = (Key, Arc<History>);

struct Row {
    history: Arc<History>,
    version: u64,
    hash: u64,
    bytes: usize,
}

/// The histories that have changed since a version, or the first of them.
#[derive(Default)]
pub struct Page {
    pub histories: Vec<Shared>,
    /// The version after which the next page begins.
    pub end: u64,
    pub has_more: bool,
}

const PAGE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Histories {
    /// `None` until the broker has first been in a cluster. Then, whether it was empty at that time.
    pub(in crate::broker) was_empty: Option<bool>,
    rows: BTreeMap<Key, Row>,
    by_version: BTreeMap<u64, Key>,
    /// It is not stored, and is the same on all shards of one process.
    version: u64,
    /// The deletions that may be forgotten. A user's never is.
    deletions: BTreeSet<(Stamp, Key)>,
    counts: BTreeMap<Kind, usize>,
    users_digest: u64,
    others_digest: u64,
}

fn may_be_forgotten(key: &Key, history: &History) -> bool {
    key.kind != Kind::User && !history.exists()
}

impl Histories {
    /// Whether changes to users and groups are recorded.
    pub fn is_shared(&self) -> bool {
        self.was_empty.is_some()
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<History>> {
        self.rows.get(key).map(|row| &row.history)
    }

    /// Those that exist and whose names begin with `prefix`.
    pub(super) fn existing(
        &self,
        kind: Kind,
        prefix: String,
    ) -> impl Iterator<Item = (&Key, &Arc<History>)> {
        let rows = self.rows.range(Key::new(kind, &prefix)..);
        let rows =
            rows.take_while(move |(key, _)| key.kind == kind && key.name.starts_with(&prefix));
        rows.map(|(key, row)| (key, &row.history)).filter(|row| row.1.exists())
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// Two brokers with the same digest have nothing to tell each other.
    pub fn digest(&self, with_users: bool) -> u64 {
        self.others_digest ^ if with_users { self.users_digest } else { 0 }
    }

    /// The name and the value of the limit, if there is no room for this key.
    pub(super) fn limit_against(&self, key: &Key) -> Option<(&'static str, usize)> {
        let (what, limit) = match key.kind {
            Kind::User => ("users that the cluster has or has had", limits::USER_HISTORIES),
            // Brokers that do not hear of each other may each fill their own limit.
            Kind::Group => ("groups of the cluster", 2 * limits::GROUPS),
            Kind::Broker => ("known brokers", limits::KNOWN_BROKERS),
            Kind::TopicChange => ("changes of topics that wait", limits::WAITING_TOPIC_CHANGES),
            Kind::OrderedTopic => ("keys of ordered topics", limits::ORDERED_TOPIC_KEYS),
            Kind::Quota => ("quotas", limits::QUOTAS),
        };
        let is_counted = self.get(key).is_some_and(|history| !may_be_forgotten(key, history));
        let count = self.counts.get(&key.kind).copied().unwrap_or(0);
        (!is_counted && count >= limit).then_some((what, limit))
    }

    pub fn page_after(&self, version: u64, with_users: bool) -> Page {
        let (mut page, mut bytes) = (Page { end: version, ..Page::default() }, 0);
        for (&version, key) in self.by_version.range(version.saturating_add(1)..) {
            if bytes >= PAGE_BYTES {
                return Page { has_more: true, ..page };
            }
            page.end = version;
            if with_users || key.kind != Kind::User {
                let row = &self.rows[key];
                bytes += row.bytes;
                page.histories.push((key.clone(), row.history.clone()));
            }
        }
        page
    }

    pub(in crate::broker) fn all(&self) -> impl Iterator<Item = Shared> {
        self.rows.iter().map(|(key, row)| (key.clone(), row.history.clone()))
    }

    pub(in crate::broker) fn put(&mut self, key: Key, history: Arc<History>) {
        self.remove(&key);
        let json = serde_json::to_vec(&(&key, &history)).expect("all keys are strings");
        self.version += 1;
        let row = Row { history, version: self.version, hash: xxh3_64(&json), bytes: json.len() };
        *self.digest_of(key.kind) ^= row.hash;
        if may_be_forgotten(&key, &row.history) {
            self.deletions.insert((row.history.deleted, key.clone()));
        } else {
            *self.counts.entry(key.kind).or_default() += 1;
        }
        self.by_version.insert(row.version, key.clone());
        self.rows.insert(key, row);
        if self.deletions.len() > limits::REMEMBERED_DELETIONS
            && let Some((_, oldest)) = self.deletions.first().cloned()
        {
            self.remove(&oldest);
        }
    }

    fn remove(&mut self, key: &Key) {
        let Some(row) = self.rows.remove(key) else { return };
        self.by_version.remove(&row.version);
        *self.digest_of(key.kind) ^= row.hash;
        if !self.deletions.remove(&(row.history.deleted, key.clone())) {
            *self.counts.entry(key.kind).or_default() -= 1;
        }
    }

    fn digest_of(&mut self, kind: Kind) -> &mut u64 {
        if kind == Kind::User { &mut self.users_digest } else { &mut self.others_digest }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_deletion_of_a_group_is_forgotten_but_never_that_of_a_user() {
        let (mut table, deleted) =
            (Histories::default(), |at| History::default().deleted_at(at, false));
        table.put(Key::new(Kind::User, "first"), deleted(1).into());
        for number in 0..=limits::REMEMBERED_DELETIONS as u64 {
            table.put(Key::new(Kind::Group, &number.to_string()), deleted(number + 2).into());
        }
        let has = |kind, name| table.get(&Key::new(kind, name)).is_some();
        assert!(has(Kind::User, "first") && !has(Kind::Group, "0") && has(Kind::Group, "1"));

        let (mut page, mut seen) = (Page { has_more: true, ..Page::default() }, 0);
        while page.has_more {
            page = table.page_after(page.end, false);
            seen += page.histories.len();
        }
        assert_eq!((seen, page.end), (limits::REMEMBERED_DELETIONS, table.version()));
    }
}
