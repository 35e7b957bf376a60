//! Who uses what, and the limits that all topics and users share.
//!
//! Timers, transactions, unacknowledged messages, de-duplication keys, and the members, locks and offsets
//! of groups take their memory from one budget, which `model::fairness` divides. A limit holds for the
//! whole broker, so each core adds what it holds to atomic counters that all cores read. None of this
//! is logged.

mod admission;
mod holdings;
mod refusals;
mod report;
mod shared;

pub(in crate::broker) use admission::Admissions;
pub(in crate::broker) use holdings::{Holder, Holdings};
pub use refusals::Cause;
pub use shared::SharedUsage;
pub(in crate::broker) use shared::{Account, AccountKey, Held};

use crate::metrics::Meter;
use crate::model::UserId;
use refusals::Refusals;
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::mem::replace;
use std::sync::Arc;

/// One user on one core.
pub(in crate::broker) struct UserUsage {
    pub account: Arc<Account>,
    pub sent: Meter,
    pub read: Meter,
    /// This core's part of the account's counts.
    held: [usize; Held::ALL.len()],
}

/// One core's part. It outlives the services, so that a new leader keeps the figures.
pub(in crate::broker) struct Usage {
    shared: Arc<SharedUsage>,
    /// This core's part of the shared counts, and of their bytes.
    held: [Cell<(usize, usize)>; Held::ALL.len()],
    users: FxHashMap<UserId, Box<UserUsage>>,
    /// Only of topics that have had a quota.
    topics: FxHashMap<Arc<str>, Arc<Account>>,
    refusals: Refusals,
}

impl Usage {
    pub fn new(shared: Arc<SharedUsage>) -> Self {
        let (held, users, topics, refusals) = Default::default();
        Self { shared, held, users, topics, refusals }
    }

    pub fn shared(&self) -> &SharedUsage {
        &self.shared
    }

    /// Tells the other cores how many of these things this core holds now, and in how much memory.
    #[inline]
    pub fn set(&self, kind: Held, count: usize, bytes: usize) {
        let old = self.held[kind as usize].replace((count, bytes));
        if old != (count, bytes) {
            self.shared.replace(kind, old, (count, bytes));
        }
    }

    /// `set`, for one user's part.
    pub fn set_for(&mut self, user: UserId, kind: Held, count: usize) {
        if let Some(user) = self.user(user) {
            user.account.replace(kind, replace(&mut user.held[kind as usize], count), count);
        }
    }

    /// `None` for a request without a user.
    #[inline]
    pub fn user(&mut self, id: UserId) -> Option<&mut UserUsage> {
        let new = || {
            let (sent, read, held) = Default::default();
            Box::new(UserUsage {
                account: self.shared.account(AccountKey::User(id)),
                sent,
                read,
                held,
            })
        };
        (id != UserId::NONE).then(|| &mut **self.users.entry(id).or_insert_with(new))
    }

    pub fn topic(&mut self, name: &Arc<str>) -> &Arc<Account> {
        let new = || self.shared.account(AccountKey::Topic(name.clone()));
        self.topics.entry(name.clone()).or_insert_with(new)
    }

    /// For when the services are dropped. The next ones count afresh.
    pub fn forget_held(&mut self) {
        for kind in Held::ALL {
            self.set(kind, 0, 0);
            for user in self.users.values_mut() {
                user.account.replace(kind, std::mem::take(&mut user.held[kind as usize]), 0);
            }
        }
    }
}

#[cfg(test)]
impl Usage {
    /// Takes all but this much of the broker's budget, until it is dropped.
    pub fn leaving(broker: &crate::broker::Broker, bytes: usize) -> Self {
        let usage = Self::new(broker.settings().usage.clone());
        usage.set(Held::Timers, 0, usage.shared.memory_bytes() - bytes);
        usage
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        self.forget_held();
    }
}
