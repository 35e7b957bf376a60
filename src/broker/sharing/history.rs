//! What is known of the changes to one definition, in a form that brokers can merge in any order.
//!
//! Each field has the time of its own last change, and so have creation and deletion. A change that a
//! broker makes to an old copy therefore brings back neither the other fields nor a deleted user.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt;

/// Unix milliseconds, raised above every stamp that the broker had seen for the definition. So a wrong
/// clock can only decide between changes that did not know of each other. Zero is "never".
pub type Stamp = u64;
pub type Fields = BTreeMap<String, Value>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub(super) created: Stamp,
    /// When all its fields were last set at once, which cancels every earlier change.
    defined: Stamp,
    pub(super) deleted: Stamp,
    /// The last deletion was of a group, and left its offsets.
    pub(super) keeps_progress: bool,
    /// What this broker had before it shared its definitions. Brokers may differ in this.
    original: Option<Fields>,
    /// A field that was removed is null.
    changes: BTreeMap<String, (Stamp, Value)>,
}

/// The fields may hold a secret.
impl fmt::Debug for History {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "History(created {}, deleted {})", self.created, self.deleted)
    }
}

impl History {
    pub(super) fn of_original(fields: Fields) -> Self {
        Self { original: Some(fields), ..Self::default() }
    }

    pub fn exists(&self) -> bool {
        self.created > self.deleted || self.original.is_some()
    }

    /// `None` unless it exists.
    pub fn fields(&self) -> Option<Fields> {
        let changed = self.changes.iter().filter(|(_, (_, value))| !value.is_null());
        let changed = changed.map(|(name, (_, value))| (name.clone(), value.clone()));
        self.exists()
            .then(|| self.original.iter().flatten().map(clone_pair).chain(changed).collect())
    }

    /// When the field was last set or removed.
    pub(super) fn changed_at(&self, field: &str) -> Option<Stamp> {
        self.changes.get(field).map(|change| change.0)
    }

    /// Whether the brokers' originals no longer matter.
    pub fn is_settled(&self) -> bool {
        self.defined > 0 || self.deleted > 0
    }

    /// Whether this broker, having merged `theirs`, still has something else than its sender.
    pub(super) fn disagrees_with(&self, theirs: &Self) -> bool {
        let at_sender = theirs.merged(self, false).original;
        at_sender.is_some() && at_sender != self.original
    }

    pub(super) fn latest(&self) -> Stamp {
        let changes = self.changes.values().map(|change| change.0);
        changes.fold(self.created.max(self.defined).max(self.deleted), Stamp::max)
    }

    fn next(&self, now: Stamp) -> Stamp {
        now.max(self.latest() + 1)
    }

    /// Stamps only the fields that differ, and creates the definition if it does not exist.
    pub(super) fn changed_to(&self, fields: &Fields, now: Stamp) -> Self {
        let (stamp, mut new) = (self.next(now), self.clone());
        if !self.exists() {
            new.created = stamp;
        }
        let old = new.fields().unwrap_or_default();
        let set =
            fields.iter().filter(|(name, value)| old.get(*name) != Some(value)).map(clone_pair);
        let removed = old.keys().filter(|name| !fields.contains_key(*name));
        let changes = set.chain(removed.map(|name| (name.clone(), Value::Null)));
        new.changes.extend(changes.map(|(name, value)| (name, (stamp, value))));
        new.pruned()
    }

    /// Stamps these fields even if they do not differ, and leaves the others. Null removes one.
    pub(super) fn with_fields(&self, fields: Fields, now: Stamp) -> Self {
        let (stamp, mut new) = (self.next(now), self.clone());
        new.created = stamp;
        new.changes.extend(fields.into_iter().map(|(name, value)| (name, (stamp, value))));
        new.pruned()
    }

    /// Replaces all that any broker has had so far.
    pub(super) fn defined_as(&self, fields: Fields, now: Stamp) -> Self {
        Self { defined: self.next(now), ..self.with_fields(fields, now) }.pruned()
    }

    /// Forgets the removed fields, at the price of the changes that this broker has not heard of.
    pub(super) fn compacted(&self, now: Stamp) -> Self {
        match self.fields() {
            Some(fields) if self.created > 0 => {
                Self { created: self.created, ..self.defined_as(fields, now) }
            }
            Some(fields) => self.defined_as(fields, now),
            None => self.clone(),
        }
    }

    pub(super) fn deleted_at(&self, now: Stamp, keeps_progress: bool) -> Self {
        Self { deleted: self.next(now), keeps_progress, ..self.clone() }.pruned()
    }

    /// An own original is always kept. Without one, `takes_original` says whether theirs is taken.
    pub(super) fn merged(&self, theirs: &Self, takes_original: bool) -> Self {
        let mut changes = self.changes.clone();
        for (name, change) in &theirs.changes {
            // Any rule will do for a tie, as long as all brokers have the same.
            let rank =
                |(stamp, value): &(Stamp, Value)| (*stamp, value.is_null(), value.to_string());
            if changes.get(name).is_none_or(|own| own != change && rank(own) < rank(change)) {
                changes.insert(name.clone(), change.clone());
            }
        }
        let (deleted, keeps_progress) =
            (self.deleted, self.keeps_progress).max((theirs.deleted, theirs.keeps_progress));
        let taken = || theirs.original.clone().filter(|_| takes_original);
        Self {
            created: self.created.max(theirs.created),
            defined: self.defined.max(theirs.defined),
            deleted,
            keeps_progress,
            original: self.original.clone().or_else(taken),
            changes,
        }
        .pruned()
    }

    /// Drops what can never count again.
    fn pruned(mut self) -> Self {
        self.changes.retain(|_, (stamp, _)| *stamp >= self.defined && *stamp > self.deleted);
        if self.is_settled() {
            self.original = None;
        }
        if let Some(original) = &mut self.original {
            original.retain(|name, _| !self.changes.contains_key(name));
        }
        self
    }
}

fn clone_pair((name, value): (&String, &Value)) -> (String, Value) {
    (name.clone(), value.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(pairs: &[(&str, u32)]) -> Fields {
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn a_later_change_to_an_old_copy_brings_back_nothing_that_was_deleted() {
        let first = History::default().defined_as(fields(&[("secret", 1), ("rule", 1)]), 10);
        let stale = first.changed_to(&fields(&[("secret", 2), ("rule", 1)]), 30);

        let without_rule = first.changed_to(&fields(&[("secret", 1)]), 20);
        assert_eq!(without_rule.merged(&stale, true).fields(), Some(fields(&[("secret", 2)])));
        let deleted = first.deleted_at(20, false).merged(&stale, true);
        assert_eq!(deleted.fields(), None);
        let again = deleted.defined_as(fields(&[("other", 3)]), 25);
        assert_eq!(stale.merged(&again, true).fields(), Some(fields(&[("other", 3)])));
    }

    #[test]
    fn a_clock_that_is_behind_still_changes_what_it_has_seen() {
        let ahead = History::default().defined_as(fields(&[("secret", 1)]), 1_000_000);
        assert!(!ahead.merged(&ahead.deleted_at(5, false), true).exists());
    }

    #[test]
    fn a_first_use_does_not_undo_settings_that_the_broker_has_not_heard_of() {
        let configured = History::default().changed_to(&fields(&[("retries", 3)]), 10);
        let used = History::default().changed_to(&Fields::new(), 20);
        assert_eq!(used.merged(&configured, true).fields(), Some(fields(&[("retries", 3)])));
    }

    #[test]
    fn originals_that_differ_stay_until_a_change_covers_the_difference() {
        let one = History::of_original(fields(&[("secret", 1), ("super", 1)]));
        let other = History::of_original(fields(&[("secret", 2), ("super", 1)]));
        assert_eq!(one.merged(&other, true), one);
        assert!(one.disagrees_with(&other) && History::default().disagrees_with(&other));

        let changed = one.changed_to(&fields(&[("secret", 3), ("super", 1)]), 10);
        let merged = other.merged(&changed, false);
        assert_eq!((merged.fields(), merged.disagrees_with(&changed)), (changed.fields(), false));
    }

    #[test]
    fn brokers_agree_whatever_the_order_of_changes_and_merges() {
        for seed in 0..300 {
            let (mut random, mut copies) =
                (fastrand::Rng::with_seed(seed), vec![History::default(); 3]);
            for _ in 0..30 {
                let (now, at) = (random.u64(1..20), random.usize(..3));
                let some = fields(&[(["a", "b", "c"][random.usize(..3)], random.u32(..3))]);
                copies[at] = match random.u8(..7) {
                    0 => copies[at].deleted_at(now, random.bool()),
                    1 => copies[at].defined_as(some, now),
                    2 => copies[at].compacted(now),
                    3 | 4 => copies[at].changed_to(&some, now),
                    _ => copies[at].merged(&copies[random.usize(..3)], true),
                };
            }
            let all =
                |[a, b, c]: [usize; 3]| copies[a].merged(&copies[b], true).merged(&copies[c], true);
            assert!(all([0, 1, 2]) == all([2, 1, 0]) && all([0, 1, 2]) == all([1, 2, 0]), "{seed}");
        }
    }
}
