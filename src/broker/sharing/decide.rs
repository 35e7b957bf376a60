//! Decides the log entries for a change that is made here, and for one that another broker tells of.
//!
//! A user follows from its history alone. A group has entries of its own beside it, since its
//! creation and deletion set off work on every shard.

use super::fields;
use super::history::{History, Stamp};
use super::table::{Key, Kind};
use crate::broker::catalog::{Catalog, CatalogEntry, Group};
use crate::broker::{BrokerError, BrokerResult};
use crate::model::{limits, names};
use std::sync::Arc;

/// Leaves room to count upwards for ever.
const LATEST_STAMP: Stamp = 1 << 52;

/// The size above which a user gets no more rules, and another history forgets its removed fields. It
/// fits the smallest segment.
fn usual_bytes(kind: Kind) -> usize {
    if kind == Kind::User { 200 << 10 } else { 16 << 10 }
}

pub(super) fn bytes_of(history: &History) -> usize {
    serde_json::to_vec(history).map_or(usize::MAX, |json| json.len())
}

/// Another broker's history is input like any other.
fn is_usable(key: &Key, history: &History) -> bool {
    let is_whole = history.fields().is_none_or(|fields| match key.kind {
        Kind::User => fields::user(&key.name, fields).is_some(),
        Kind::Group => fields::group(&key.name, fields).is_some_and(|it| it.check().is_ok()),
        _ => true,
    });
    is_whole
        && (key.kind != Kind::Group || names::check_group(&key.name).is_ok())
        && key.name.len() <= 2 * limits::GROUP_NAME_BYTES
        && history.latest() < LATEST_STAMP
        && bytes_of(history) <= 4 * usual_bytes(key.kind)
}

impl Catalog {
    /// A user or group from before the broker shared its definitions may have none stored yet.
    pub(super) fn history_of(&self, key: &Key) -> Arc<History> {
        let original = || match key.kind {
            Kind::User => self.users().get(&key.name).map(|user| fields::of_user(user)),
            Kind::Group => self.find_group(&key.name).map(|group| fields::of_group(group)),
            _ => None,
        };
        let unstored = || Arc::new(original().map(History::of_original).unwrap_or_default());
        self.histories().get(key).cloned().unwrap_or_else(unstored)
    }

    /// `None` if `change` changes nothing.
    pub(super) fn decide_history(
        &self,
        key: Key,
        now: Stamp,
        change: impl FnOnce(&History) -> History,
    ) -> BrokerResult<Option<CatalogEntry>> {
        let old = self.history_of(&key);
        let mut new = change(&old);
        if new == *old {
            return Ok(None);
        }
        if let Some((what, limit)) = self.histories().limit_against(&key).filter(|_| new.exists()) {
            return Err(BrokerError::Limit { what, limit });
        }
        let (limit, count) = (usual_bytes(key.kind), |it: &History| it.fields().map(|it| it.len()));
        if bytes_of(&new) > limit {
            // Forgetting a deleted rule would let a broker that was away bring it back.
            if key.kind != Kind::User {
                new = new.compacted(now);
            } else if count(&new) > count(&old) {
                let what = "bytes of present and deleted rules a user; delete and create this one";
                return Err(BrokerError::Limit { what, limit });
            }
        }
        Ok(Some(CatalogEntry::History(key, new.into())))
    }

    /// What to log for an entry that a request has decided on.
    pub(in crate::broker) fn with_history(
        &self,
        entry: CatalogEntry,
        now: Stamp,
    ) -> BrokerResult<Vec<CatalogEntry>> {
        if !self.histories().is_shared() {
            return Ok(vec![entry]);
        }
        // Tools repeat a deletion on every broker. What this one has never had may be on another.
        let delete = |old: &History, keeps_progress: bool| {
            let is_news =
                old.exists() || old.deleted == 0 || (old.keeps_progress && !keeps_progress);
            if is_news { old.deleted_at(now, keeps_progress) } else { old.clone() }
        };
        let (user, group) = (|name| Key::new(Kind::User, name), |name| Key::new(Kind::Group, name));
        let history = match &entry {
            CatalogEntry::User(new) => {
                self.decide_history(user(&new.name), now, |old| match old.exists() {
                    true => old.changed_to(&fields::of_user(new), now),
                    false => old.defined_as(fields::of_user(new), now),
                })?
            }
            CatalogEntry::UserDeleted(name) => {
                self.decide_history(user(name), now, |old| delete(old, false))?
            }
            CatalogEntry::Group(new) => {
                self.decide_history(group(&new.group_name), now, |old| {
                    old.changed_to(&fields::of_group(new), now)
                })?
            }
            CatalogEntry::GroupDeleted { name, with_progress } => {
                self.decide_history(group(name), now, |old| delete(old, !with_progress))?
            }
            _ => None,
        };
        let is_of_user = matches!(entry, CatalogEntry::User(_) | CatalogEntry::UserDeleted(_));
        Ok(Some(entry).filter(|_| !is_of_user).into_iter().chain(history).collect())
    }

    /// Adds the entries that take in another broker's history. The error says why it is left out.
    pub(super) fn decide_merge(
        &self,
        (key, theirs): (Key, &History),
        now: Stamp,
        entries: &mut Vec<CatalogEntry>,
    ) -> Result<(), String> {
        // A user that this broker lacks may have been deleted here, before deletions were recorded.
        let takes_original = key.kind != Kind::User || self.histories().was_empty == Some(true);
        let own = self.history_of(&key);
        let merged = own.merged(theirs, takes_original);
        if merged == *own {
            return Ok(());
        }
        if !is_usable(&key, &merged) {
            return Err(format!("{key} is malformed or too large"));
        }
        if let Some((what, limit)) =
            self.histories().limit_against(&key).filter(|_| merged.exists())
        {
            return Err(format!("{key} is beyond the limit of {limit} {what}"));
        }
        if key.kind == Kind::Group {
            self.follow_group(&key.name, &own, &merged, now, entries);
        }
        entries.push(CatalogEntry::History(key, merged.into()));
        Ok(())
    }

    fn follow_group(
        &self,
        name: &Arc<str>,
        own: &History,
        merged: &History,
        now: Stamp,
        entries: &mut Vec<CatalogEntry>,
    ) {
        let mut present = self.find_group(name);
        // It may have been deleted and made again, and must then lose its offsets here too.
        let has_traces = present.is_some() || own.keeps_progress;
        if has_traces && merged.deleted > own.deleted && merged.deleted >= own.created {
            let with_progress = !merged.keeps_progress;
            entries.push(CatalogEntry::GroupDeleted { name: name.clone(), with_progress });
            present = None;
        }
        let wanted =
            merged.fields().filter(|it| present.is_none_or(|old| fields::of_group(old) != *it));
        if let Some(group) = wanted.and_then(|wanted| fields::group(name, wanted)) {
            let created_at = present.map_or(Some(now.cast_signed()), |old| old.created_at);
            entries.push(CatalogEntry::Group(Arc::new(Group { created_at, ..group })));
        }
    }
}
