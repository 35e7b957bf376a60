//! Looks up members' host names for executors, which must not block. Each name has at most one
//! look-up under way, on a thread of its own, so a slow name holds up no other.

use super::LinkError;
use crate::runtime::{spawn_helper, within};
use futures_channel::oneshot;
use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Short, since a member that restarts in a container may come back at another address.
const FRESH_FOR: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Entry {
    /// The last addresses that were found. They serve while the resolver is slow or down.
    found: Vec<SocketAddr>,
    failure: Option<String>,
    looked_up_at: Option<Instant>,
    /// `Some` while a look-up is under way. Dropping a sender wakes its task.
    waiting: Option<Vec<oneshot::Sender<()>>>,
}

#[derive(Clone, Default)]
pub(super) struct Names(Arc<Mutex<HashMap<String, Entry>>>);

/// This blocks. IPv4 comes first, as it does when a member picks its own address.
pub(super) fn look_up(address: &str) -> Result<Vec<SocketAddr>, String> {
    let mut found: Vec<_> = address.to_socket_addrs().map_err(|error| error.to_string())?.collect();
    found.sort_by_key(SocketAddr::is_ipv6);
    Ok(found)
}

impl Names {
    fn entries(&self) -> MutexGuard<'_, HashMap<String, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn find(&self, address: &str) -> Result<Vec<SocketAddr>, LinkError> {
        if let Ok(literal) = address.parse() {
            return Ok(vec![literal]);
        }
        if let Some(refreshed) = self.refresh(address)? {
            within(PATIENCE, refreshed).await;
        }
        let entries = self.entries();
        let Entry { found, failure, .. } = &entries[address];
        if found.is_empty() {
            let cause = failure.as_deref().unwrap_or("the resolver has not answered");
            return Err(LinkError::Name(cause.into()));
        }
        Ok(found.clone())
    }

    /// Returns what to wait for, unless the entry is fresh.
    fn refresh(&self, address: &str) -> Result<Option<oneshot::Receiver<()>>, LinkError> {
        let mut entries = self.entries();
        let entry = entries.entry(address.into()).or_default();
        if entry.looked_up_at.is_some_and(|at| at.elapsed() < FRESH_FOR) {
            return Ok(None);
        }
        if entry.waiting.is_none() {
            let (names, address) = (self.clone(), address.to_owned());
            spawn_helper("look-up", move || names.update(&address))?;
        }
        let (sender, refreshed) = oneshot::channel();
        let waiting = entry.waiting.get_or_insert_default();
        waiting.retain(|sender| !sender.is_canceled());
        waiting.push(sender);
        Ok(Some(refreshed))
    }

    fn update(&self, address: &str) {
        let result = look_up(address);
        let mut entries = self.entries();
        let entry = entries.entry(address.into()).or_default();
        entry.failure = result.map(|found| entry.found = found).err();
        (entry.looked_up_at, entry.waiting) = (Some(Instant::now()), None);
    }
}
