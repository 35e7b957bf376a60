//! The definitions that belong to a whole cluster: users with their rules, groups, quotas, the known
//! brokers, and the changes of topics that wait for a broker.
//!
//! Any broker may change one. It logs the definition's [`History`], and `cluster::sync` carries that to
//! the others, which merge it into their own.

mod brokers;
mod decide;
mod fields;
mod history;
mod ordered_topics;
mod table;
mod topic_changes;

pub(in crate::broker) use fields::user;
pub use history::History;
pub use table::{Histories, Key, Kind, Page, Shared};

use crate::broker::access::{Pattern, check_user_name};
use crate::broker::catalog::{Catalog, CatalogEntry};
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::names;
use crate::runtime::warn_rarely;
use history::Stamp;
use std::collections::BTreeMap;

/// One append holds this many histories, or about this many bytes of them.
const BATCH: usize = 64;
const BATCH_BYTES: usize = 32 << 10;

fn batches(all: impl IntoIterator<Item = Shared>) -> Vec<Vec<Shared>> {
    let (mut batches, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for shared in all {
        let size = decide::bytes_of(&shared.1);
        match batches.last_mut().filter(|it| it.len() < BATCH && bytes + size <= BATCH_BYTES) {
            Some(batch) => batch.push(shared),
            None => {
                batches.push(vec![shared]);
                bytes = 0;
            }
        }
        bytes += size;
    }
    batches
}

impl Catalog {
    /// Whether the cluster has had this rule, and has deleted it.
    pub(in crate::broker) fn has_deleted_rule(&self, user: &str, rule: (bool, &Pattern)) -> bool {
        let history = self.histories().get(&Key::new(Kind::User, user));
        history.is_some_and(|it| it.changed_at(&fields::rule_field(rule.0, rule.1)).is_some())
    }
}

impl Broker {
    /// Begins to record changes, and gives a history to each user and group that has none.
    pub async fn start_sharing(&self) -> BrokerResult<()> {
        self.change_catalog(|catalog| {
            let was_empty =
                catalog.topics().len() + catalog.groups().len() + catalog.users().len() == 0;
            Ok((!catalog.histories().is_shared()).then_some(CatalogEntry::Sharing { was_empty }))
        })
        .await?;
        let unstored: Vec<_> = {
            let catalog = self.catalog();
            let users = catalog.users().keys().map(|name| Key::new(Kind::User, name));
            let groups = catalog.groups().map(|group| Key::new(Kind::Group, &group.group_name));
            users.chain(groups).filter(|key| catalog.histories().get(key).is_none()).collect()
        };
        for keys in unstored.chunks(BATCH) {
            let with_history = |key: &Key| (key.clone(), self.catalog().history_of(key));
            for batch in batches(keys.iter().map(with_history)) {
                self.change_histories(|catalog, _| {
                    let unstored =
                        batch.into_iter().filter(|it| catalog.histories().get(&it.0).is_none());
                    Ok(unstored.map(|(key, history)| CatalogEntry::History(key, history)).collect())
                })
                .await?;
            }
        }
        Ok(())
    }

    pub fn check_is_sharing(&self) -> BrokerResult<()> {
        let is_shared = self.catalog().histories().is_shared();
        is_shared.then_some(()).ok_or(BrokerError::Busy("it is only joining its cluster"))
    }

    /// Takes in another broker's histories. Returns for each whether the two brokers still disagree.
    pub async fn merge_histories(&self, theirs: Vec<Shared>) -> BrokerResult<Vec<(Key, bool)>> {
        self.check_is_sharing()?;
        let theirs = BTreeMap::from_iter(theirs);
        let is_news =
            |(key, history): &Shared| self.catalog().histories().get(key) != Some(history);
        for batch in batches(theirs.clone().into_iter().filter(is_news)) {
            self.change_histories(|catalog, now| {
                let mut entries = Vec::new();
                for (key, history) in batch {
                    if let Err(cause) = catalog.decide_merge((key, &history), now, &mut entries) {
                        warn_rarely!("leaving out a definition of the cluster: {cause}");
                    }
                }
                Ok(entries)
            })
            .await?;
        }
        let catalog = self.catalog();
        let compare = |(key, history): Shared| {
            let own = catalog.history_of(&key);
            (key, own != history && own.disagrees_with(&history))
        };
        Ok(theirs.into_iter().map(compare).collect())
    }

    /// Makes this broker's version of a user or group the cluster's. A user that it lacks is deleted.
    pub async fn impose(&self, key: Key) -> BrokerResult<()> {
        match key.kind {
            Kind::User => check_user_name(&key.name)?,
            _ => names::check_group(&key.name)?,
        }
        let kind = key.kind;
        self.edit_history(key, move |old, now| match old.fields() {
            _ if old.is_settled() => old.clone(),
            Some(fields) => old.defined_as(fields, now),
            None if kind == Kind::User => old.deleted_at(now, false),
            None => old.clone(),
        })
        .await
    }

    /// For a definition that a lone broker keeps as a history too. One without fields is deleted.
    pub(in crate::broker) async fn edit_fields(
        &self,
        key: Key,
        edit: impl FnOnce(&mut history::Fields) + Send + 'static,
    ) -> BrokerResult<()> {
        self.change_histories(|catalog, now| {
            let change = |old: &History| {
                let mut fields = old.fields().unwrap_or_default();
                edit(&mut fields);
                match fields.is_empty() {
                    false => old.changed_to(&fields, now),
                    true if old.exists() => old.deleted_at(now, false),
                    true => old.clone(),
                }
            };
            Ok(Vec::from_iter(catalog.decide_history(key, now, change)?))
        })
        .await
    }

    async fn edit_history(
        &self,
        key: Key,
        change: impl FnOnce(&History, Stamp) -> History + Send + 'static,
    ) -> BrokerResult<()> {
        self.check_is_sharing()?;
        self.change_histories(|catalog, now| {
            Ok(Vec::from_iter(catalog.decide_history(key, now, |old| change(old, now))?))
        })
        .await
    }
}
