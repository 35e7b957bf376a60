//! Notices members of one clustering group that filter a topic differently.

use super::service::Membership;
use super::view::meaning;
use super::{Member, Role};
use crate::broker::catalog::Subscription;
use crate::broker::{Broker, BrokerResult};
use std::sync::Arc;

fn agree(one: &Subscription, other: &Subscription) -> bool {
    (one.kind == other.kind && one.expression == other.expression) || meaning(one) == meaning(other)
}

impl Membership {
    /// Looks only at filters that are new for this member, so its later heartbeats add nothing.
    pub(super) fn note_disagreements(&mut self, group: &Arc<str>, member: &Member) {
        let Some(members) = self.members.group(&(Role::Consumer, group.clone())) else { return };
        let before = members.get(&member.client.key()).map(|old| &old.consuming.subscriptions);
        for (topic, filter) in member.consuming.subscriptions.iter() {
            if before.and_then(|all| all.get(topic)).is_some_and(|old| agree(old, filter)) {
                continue;
            }
            let differing = members
                .values()
                .filter(|other| other.client.key() != member.client.key())
                .filter(|other| !other.consuming.is_broadcast())
                .filter_map(|other| Some((other, other.consuming.subscriptions.get(topic)?)))
                .find(|(_, theirs)| !agree(filter, theirs));
            if let Some((other, theirs)) = differing {
                self.disagreements += 1;
                tracing::warn!(
                    ?group,
                    ?topic,
                    member = ?member.client.id,
                    filter = ?format!("{:.200}", filter.expression),
                    other_member = ?other.client.id,
                    other_filter = ?format!("{:.200}", theirs.expression),
                    "two members of a group disagree on a filter, so a queue may wait for them to \
                     agree; give them the same filter, or a group each"
                );
            }
        }
    }
}

impl Broker {
    /// How often, since the broker started, a member has come with a filter that another lacks.
    pub async fn filter_disagreements(&self) -> BrokerResult<u64> {
        Ok(self.query_all(|services, _| services.membership.disagreements).await?.into_iter().sum())
    }
}
