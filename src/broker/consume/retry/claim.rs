//! Lets one request at a time replay a group's dead letters, so that two cannot both find a letter
//! unmarked. Requests on any core take part, and nothing is stored, so a crash leaves no claim behind.

use crate::broker::{BrokerError, BrokerResult};
use crate::model::TopicId;
use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

static CLAIMED: Mutex<BTreeSet<TopicId>> = Mutex::new(BTreeSet::new());

fn claimed() -> MutexGuard<'static, BTreeSet<TopicId>> {
    CLAIMED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// On a dead-letter topic. It ends when it is dropped.
pub(super) struct Claim(TopicId);

impl Claim {
    pub fn take(topic: TopicId) -> BrokerResult<Self> {
        let is_free = claimed().insert(topic);
        let busy = BrokerError::Busy("another replay of this group's dead letters is under way");
        is_free.then(|| Self(topic)).ok_or(busy)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        claimed().remove(&self.0);
    }
}
