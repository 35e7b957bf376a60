//! A user's old secret, which stays valid for a time beside the new one, and who still uses it.

use super::users::Secret;
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::UnixMillis;
use crate::wire::users::{OldSecretInfo, OldSecretUse};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

const ADDRESSES_PER_USER: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OldSecret {
    pub(super) secret: Secret,
    pub(super) replaced_at: UnixMillis,
    pub(super) valid_until: UnixMillis,
}

#[derive(Debug, Default)]
struct Uses {
    /// Tells this old secret from an earlier one.
    replaced_at: UnixMillis,
    last_by_address: BTreeMap<IpAddr, UnixMillis>,
}

/// By user. All cores share it, and it is not stored.
#[derive(Debug, Default)]
pub struct OldSecretUses(Mutex<BTreeMap<Arc<str>, Uses>>);

impl OldSecretUses {
    pub(super) fn note(&self, user: &Arc<str>, old: &OldSecret, from: IpAddr, now: UnixMillis) {
        // No request waits for this. The client's next one is noted instead.
        let Ok(mut all) = self.0.try_lock() else { return };
        let uses = all.entry(user.clone()).or_default();
        if uses.replaced_at != old.replaced_at {
            *uses = Uses { replaced_at: old.replaced_at, ..Uses::default() };
        }
        let addresses = &mut uses.last_by_address;
        addresses.insert(from, now);
        if addresses.len() > ADDRESSES_PER_USER
            && let Some((&stalest, _)) = addresses.iter().min_by_key(|(_, last)| **last)
        {
            addresses.remove(&stalest);
        }
    }
}

impl Broker {
    /// `None` unless the user has an old secret that is still valid.
    pub fn old_secret(&self, name: &str) -> BrokerResult<Option<OldSecretInfo>> {
        let unknown = || BrokerError::NotFound(format!("user {name:.128?} does not exist"));
        let (user, settings) = (self.find_user(name).ok_or_else(unknown)?, self.settings());
        let Some(old) = user.old_secret_at(self.now().wall) else { return Ok(None) };
        let all = settings.access.old_secret_uses.0.lock().unwrap_or_else(PoisonError::into_inner);
        let uses = all.get(name).filter(|uses| uses.replaced_at == old.replaced_at);
        let uses = uses.into_iter().flat_map(|uses| &uses.last_by_address);
        let uses = uses.map(|(&address, &last_used_at)| OldSecretUse { address, last_used_at });
        Ok(Some(OldSecretInfo { valid_until: old.valid_until, uses: uses.collect() }))
    }
}
