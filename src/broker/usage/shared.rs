//! The counters that all cores add to.

use super::Cause;
use crate::broker::BrokerError;
use crate::broker::quotas::RateLimit;
use crate::model::{UserId, fairness};
use bytesize::ByteSize;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

/// The things that share one budget of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::broker) enum Held {
    Timers,
    Transactions,
    SetAside,
    Unacknowledged,
    DedupKeys,
    Members,
    Locks,
    Offsets,
}

impl Held {
    pub const ALL: [Self; 8] = [
        Self::Timers,
        Self::Transactions,
        Self::SetAside,
        Self::Unacknowledged,
        Self::DedupKeys,
        Self::Members,
        Self::Locks,
        Self::Offsets,
    ];

    /// The memory of one, in the state and in its service together. `benches/compare/tenants.py` checks these.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Timers => 20,
            Self::Transactions => 448,
            Self::SetAside => 256,
            Self::Unacknowledged => 224,
            Self::DedupKeys => 48,
            // One with ten topics. Each counts with its own size.
            Self::Members => 2560,
            Self::Locks => 384,
            Self::Offsets => 48,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Timers => "timers",
            Self::Transactions => "transactions",
            Self::SetAside => "set_aside",
            Self::Unacknowledged => "unacknowledged",
            Self::DedupKeys => "dedup_keys",
            Self::Members => "members",
            Self::Locks => "locks",
            Self::Offsets => "offsets",
        }
    }
}

type Counts = [AtomicUsize; Held::ALL.len()];

fn replace_part(sum: &AtomicUsize, old: usize, new: usize) {
    if old != new {
        sum.fetch_add(new.wrapping_sub(old), Relaxed);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::broker) enum AccountKey {
    Topic(Arc<str>),
    User(UserId),
}

/// What one user or topic takes on all cores.
#[derive(Debug, Default)]
pub(in crate::broker) struct Account {
    /// Of messages, and of bytes.
    pub sends: [RateLimit; 2],
    pub reads: [RateLimit; 2],
    pub connections: AtomicUsize,
    held: Counts,
}

impl Account {
    pub fn count(&self, kind: Held) -> usize {
        self.held[kind as usize].load(Relaxed)
    }

    pub(super) fn replace(&self, kind: Held, old: usize, new: usize) {
        replace_part(&self.held[kind as usize], old, new);
    }
}

#[derive(Debug)]
pub struct SharedUsage {
    memory_bytes: usize,
    counts: Counts,
    bytes: Counts,
    /// A core looks an account up once, and keeps it. Only an operator can make more of them.
    accounts: Mutex<BTreeMap<AccountKey, Arc<Account>>>,
}

impl SharedUsage {
    pub fn new(memory_bytes: usize) -> Arc<Self> {
        let (counts, bytes, accounts) = Default::default();
        Arc::new(Self { memory_bytes, counts, bytes, accounts })
    }

    pub(super) fn account(&self, key: AccountKey) -> Arc<Account> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone()
    }

    pub(super) fn replace(&self, kind: Held, old: (usize, usize), new: (usize, usize)) {
        replace_part(&self.counts[kind as usize], old.0, new.0);
        replace_part(&self.bytes[kind as usize], old.1, new.1);
    }

    pub(in crate::broker) fn count(&self, kind: Held) -> usize {
        self.counts[kind as usize].load(Relaxed)
    }

    pub(in crate::broker) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub(in crate::broker) fn memory_used(&self) -> usize {
        self.bytes.iter().map(|bytes| bytes.load(Relaxed)).sum()
    }

    /// Whether someone who holds this many bytes may take more.
    pub(in crate::broker) fn has_memory_for(&self, held_bytes: usize) -> bool {
        fairness::has_room(held_bytes, self.memory_used(), self.memory_bytes)
    }

    /// The refusal of someone for whom there is no memory. `holds` says who has how much of what.
    pub(in crate::broker) fn refusal(&self, cause: Cause, holds: impl Display) -> BrokerError {
        let memory = ByteSize(self.memory_bytes as u64);
        let reason = format!(
            "{holds}, which is too large a part of the {memory} that all share (--memory-limit)"
        );
        BrokerError::OverLimit { cause, reason }
    }
}
