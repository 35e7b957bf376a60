//! Counts the connections of each user, and of each topic whose quota limits them.
//!
//! A connection counts from its first send, read or heartbeat. So a client's connection to the name
//! server does not, and neither does that of a tool which only looks at a quota or changes it.

use crate::broker::usage::{Account, Cause};
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::UserId;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// One connection in an account's count.
struct Seat(Arc<Account>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

impl Seat {
    fn take(
        account: &Arc<Account>,
        limit: Option<NonZeroU64>,
        subject: impl FnOnce() -> String,
    ) -> BrokerResult<Self> {
        let most = limit.map_or(u64::MAX, NonZeroU64::get);
        let one_more = |count: usize| ((count as u64) < most).then_some(count + 1);
        match account.connections.fetch_update(Relaxed, Relaxed, one_more) {
            Ok(_) => Ok(Self(account.clone())),
            Err(_) => Err(BrokerError::OverLimit {
                cause: Cause::Connections,
                reason: format!("{} is at its quota of {most} connections", subject()),
            }),
        }
    }
}

/// The counts that one connection is in. It leaves them when this is dropped.
#[derive(Default)]
pub struct Seats {
    users: RefCell<BTreeMap<UserId, Seat>>,
    topics: RefCell<BTreeMap<Arc<str>, Seat>>,
    was_refused: Cell<bool>,
}

impl Seats {
    pub fn has_user(&self) -> bool {
        !self.users.borrow().is_empty()
    }

    /// Returns true only the first time.
    pub fn note_first_refusal(&self) -> bool {
        !self.was_refused.replace(true)
    }

    /// Moves them all to another value, for a connection that goes to another core.
    pub fn move_to(&self, other: &Self) {
        self.users.swap(&other.users);
        self.topics.swap(&other.topics);
    }
}

impl Broker {
    /// Counts a connection for the user and the topic of its request, unless it counts already.
    #[inline]
    pub fn seat(&self, seats: &Seats, topic: Option<&str>, user: UserId) -> BrokerResult<()> {
        let needs_user = user != UserId::NONE && !seats.users.borrow().contains_key(&user);
        if !needs_user && !self.has_quotas() {
            return Ok(());
        }
        self.with_context(|cx| {
            let quotas = cx.catalog.quotas();
            if let Some(usage) = cx.usage.user(user).filter(|_| needs_user) {
                let (name, quota) = quotas.of_user(user).cloned().unwrap_or_default();
                let seat =
                    Seat::take(&usage.account, quota.connections, || format!("User:{name}"))?;
                seats.users.borrow_mut().insert(user, seat);
            }
            if let Some((name, quota)) = topic.and_then(|it| quotas.topics.get_key_value(it))
                && quota.connections.is_some()
                && !seats.topics.borrow().contains_key(name)
            {
                let account = cx.usage.topic(name);
                let seat = Seat::take(account, quota.connections, || format!("Topic:{name}"))?;
                seats.topics.borrow_mut().insert(name.clone(), seat);
            }
            Ok(())
        })
    }
}
