//! How many members the groups have.

use super::Role;
use crate::broker::{Broker, BrokerResult, Shard};
use std::sync::Arc;

impl Broker {
    /// Only of the groups that have members, in no particular order.
    pub async fn member_counts(&self, role: Role) -> BrokerResult<Vec<(Arc<str>, usize)>> {
        let of_shard = move |shard: &mut Shard| -> Vec<_> {
            let groups = shard.membership.roster.sizes().filter(|group| group.0.0 == role);
            groups.map(|(key, members)| (key.1.clone(), members)).collect()
        };
        Ok(self.query_all(of_shard).await?.into_iter().flatten().collect())
    }
}
