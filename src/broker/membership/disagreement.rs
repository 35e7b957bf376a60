//! Notices members of one clustering group that filter a topic differently.

use super::Member;
use super::service::Membership;
use super::view::meaning;
use crate::broker::catalog::{Subscription, Subscriptions};
use crate::broker::{Broker, BrokerResult};
use std::sync::Arc;

fn agree(one: &Subscription, other: &Subscription) -> bool {
    (one.kind == other.kind && one.expression == other.expression) || meaning(one) == meaning(other)
}

impl Membership {
    /// For a member that is in the table already. Looks only at the filters that it did not have
    /// `before`, so its later heartbeats add nothing.
    pub(super) fn note_disagreements(
        &mut self,
        group: &Arc<str>,
        member: &Member,
        before: Option<&Subscriptions>,
    ) {
        let Some(filters) = self.summaries.get(group).map(|it| &it.filters) else { return };
        for (topic, filter) in member.consuming.subscriptions.iter() {
            if before.and_then(|all| all.get(topic)).is_some_and(|old| agree(old, filter)) {
                continue;
            }
            let Some((name, _)) = filters.readers(topic) else { continue };
            let differing = filters.distinct(name, false).find(|it| !agree(filter, it.1));
            if let Some((other, theirs)) = differing {
                self.disagreements += 1;
                tracing::warn!(
                    ?group,
                    ?topic,
                    member = ?member.client.id,
                    filter = ?format!("{:.200}", filter.expression),
                    other_member = ?other.id,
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
