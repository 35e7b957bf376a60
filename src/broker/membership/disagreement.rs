//! Notices members of one group that filter a topic differently. A group has one position in each
//! queue, so what one member's filter passes over, no other member is given.

use super::{Member, Membership, Role};
use crate::broker::catalog::Subscription;
use crate::broker::filter::SQL_KIND;
use crate::broker::{Broker, BrokerResult};
use crate::model::TagFilter;
use std::sync::Arc;

/// `a || b` agrees with `b||a`.
fn agree(one: &Subscription, other: &Subscription) -> bool {
    let (left, right) = (one.expression.trim(), other.expression.trim());
    match (one.kind == SQL_KIND, other.kind == SQL_KIND) {
        (true, true) => left == right,
        (false, false) => left == right || TagFilter::parse(left) == TagFilter::parse(right),
        _ => false,
    }
}

impl Membership {
    /// Looks only at filters that are new for this member, so its later heartbeats add nothing.
    pub(super) fn note_disagreements(&mut self, group: &Arc<str>, member: &Member) {
        let Some(members) = self.roster.group(&(Role::Consumer, group.clone())) else { return };
        let before = members.get(&member.client.id).map(|old| &old.consuming.subscriptions);
        for (topic, filter) in member.consuming.subscriptions.iter() {
            if before.and_then(|all| all.get(topic)).is_some_and(|old| agree(old, filter)) {
                continue;
            }
            let differing = members
                .values()
                .filter(|other| other.client.id != member.client.id)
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
                    "two members of a group disagree on a filter, so the group may skip messages \
                     that one of them wants; give them the same filter, or a group each"
                );
            }
        }
    }
}

impl Broker {
    /// How often, since the broker started, a member has come with a filter that another lacks.
    pub async fn filter_disagreements(&self) -> BrokerResult<u64> {
        Ok(self.query_all(|shard| shard.membership.disagreements).await?.into_iter().sum())
    }
}
