//! The filters of one group's members, indexed so that finding the distinct ones visits no member.

use super::view::{meaning, takes_all};
use super::{ClientKey, Member};
use crate::broker::catalog::{Subscription, Subscriptions};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A topic, and whether the members broadcast.
type Scope = (Arc<str>, bool);
/// The newest subscription sorts first, and of two with one version that of the first client.
type Rank = (Reverse<i64>, ClientKey);
/// A digest of what a filter means.
type Meaning = u64;

fn first_rank() -> Rank {
    (Reverse(i64::MAX), ClientKey::default())
}

fn digest(subscription: &Subscription) -> Meaning {
    let (is_sql, text) = meaning(subscription);
    xxh3_64_with_seed(text.as_bytes(), is_sql.into())
}

/// How many members subscribe to a topic.
#[derive(Clone, Copy, Default)]
pub(super) struct Readers {
    all: usize,
    pub clustering: usize,
    /// The clustering push consumers that want every message.
    pub pushed_everything: usize,
}

/// All topics share the two large maps, since an almost empty map for each would waste memory.
#[derive(Default)]
pub(super) struct FilterTable {
    topics: BTreeMap<Arc<str>, Readers>,
    /// A row for each member and topic.
    by_meaning: BTreeMap<(Scope, Meaning, Rank), Arc<Subscriptions>>,
    /// The first row of each meaning.
    distinct: BTreeMap<(Scope, Rank), Arc<Subscriptions>>,
}

impl FilterTable {
    pub fn add(&mut self, member: &Member) {
        self.count(member, true);
    }

    pub fn remove(&mut self, member: &Member) {
        self.count(member, false);
    }

    fn count(&mut self, Member { client, consuming, .. }: &Member, is_added: bool) {
        let is_clustering = !consuming.is_broadcast();
        let is_pushed = is_clustering && !consuming.pulls_by_itself();
        let step = |count: &mut usize, applies: bool| match is_added {
            true => *count += usize::from(applies),
            false => *count -= usize::from(applies),
        };
        for (topic, subscription) in consuming.subscriptions.iter() {
            let name = self.readers(topic).map_or_else(|| topic[..].into(), |it| it.0.clone());
            let readers = self.topics.entry(name.clone()).or_default();
            step(&mut readers.all, true);
            step(&mut readers.clustering, is_clustering);
            step(&mut readers.pushed_everything, is_pushed && takes_all(subscription));
            if readers.all == 0 {
                self.topics.remove(&name);
            }

            let (scope, meaning) = ((name, !is_clustering), digest(subscription));
            if let Some((rank, _)) = self.first_row(&scope, meaning) {
                self.distinct.remove(&(scope.clone(), rank));
            }
            let row = (scope.clone(), meaning, (Reverse(subscription.version), client.key()));
            match is_added {
                true => self.by_meaning.insert(row, consuming.subscriptions.clone()),
                false => self.by_meaning.remove(&row),
            };
            if let Some((rank, subscriptions)) = self.first_row(&scope, meaning) {
                self.distinct.insert((scope, rank), subscriptions);
            }
        }
    }

    fn first_row(&self, scope: &Scope, meaning: Meaning) -> Option<(Rank, Arc<Subscriptions>)> {
        let (row, all) = self.by_meaning.range((scope.clone(), meaning, first_rank())..).next()?;
        (row.0 == *scope && row.1 == meaning).then(|| (row.2.clone(), all.clone()))
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.keys()
    }

    /// Also returns the table's copy of the topic's name.
    pub fn readers(&self, topic: &str) -> Option<(&Arc<str>, Readers)> {
        self.topics.get_key_value(topic).map(|(name, readers)| (name, *readers))
    }

    /// The newest subscription of each meaning, newest first, and the member that has it.
    pub fn distinct<'a>(
        &'a self,
        topic: &'a Arc<str>,
        is_broadcast: bool,
    ) -> impl Iterator<Item = (&'a ClientKey, &'a Subscription)> {
        let scope = (topic.clone(), is_broadcast);
        let rows = self.distinct.range((scope.clone(), first_rank())..);
        rows.take_while(move |it| it.0.0 == scope).map(|(row, all)| (&row.1.1, &all[&**topic]))
    }

    /// Whether the clustering members have one filter for each topic.
    pub fn is_agreed(&self) -> bool {
        self.topics().all(|topic| self.distinct(topic, false).nth(1).is_none())
    }

    /// Every topic that a member subscribes to, each with the newest version of its filter.
    pub fn newest(&self) -> Subscriptions {
        let newest = |topic| {
            let firsts = [false, true].into_iter().filter_map(|it| self.distinct(topic, it).next());
            let (_, newest) = firsts.min_by_key(|(id, it)| (Reverse(it.version), *id))?;
            Some((topic.to_string(), newest.clone()))
        };
        self.topics().filter_map(newest).collect()
    }
}
