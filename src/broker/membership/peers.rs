//! With whom a member shares out queues.
//!
//! A client divides each of its topics' queues among all the members that the broker lists. A
//! listed member that does not read a topic leaves its share unread, so such members are left out
//! wherever that gives no queue two readers.

use super::service::Membership;
use super::sharing::takes_newest_filter;
use super::view::GroupView;
use super::{Member, Role};
use crate::broker::consume::filter::Filter;
use crate::broker::{Broker, BrokerResult, ConnectionId, Context};
use std::net::IpAddr;
use std::sync::Arc;

/// Who asks. Some clients ask on another connection than the one that carries their heartbeats.
#[derive(Clone, Copy, Debug)]
pub struct Requester {
    pub connection: ConnectionId,
    pub ip: IpAddr,
}

impl Requester {
    /// The members that it may be.
    fn among(self, members: &[Member]) -> Vec<&Member> {
        let own = members.iter().find(|member| member.has_connection(self.connection));
        let near = members.iter().filter(|member| member.client.address.ip() == self.ip);
        own.map_or_else(|| near.collect(), |own| vec![own])
    }
}

fn has_newest_filters(member: &Member, view: &GroupView) -> bool {
    member.consuming.topics().all(|(topic, own)| {
        let newest = view.topics.get(topic).and_then(|view| view.filters.first());
        Filter::parse(&own.kind, &own.expression).ok().as_ref() == newest
    })
}

impl Membership {
    fn peers(&self, cx: &Context<'_>, group: &Arc<str>, requester: Requester) -> Vec<Member> {
        let mut members: Vec<_> = self.members(Role::Consumer, group).cloned().collect();
        let Some(view) = cx.views.group_view(group) else { return members };
        let subgroup_of = |member: &Member| view.subgroup_of(&member.consuming);
        let mut subgroups: Vec<_> =
            requester.among(&members).into_iter().map(subgroup_of).collect();
        subgroups.dedup();
        let [own] = subgroups[..] else { return members };
        members.retain(|member| subgroup_of(member) == own);
        // A client drops what its own filter refuses, so one with an old filter gets no queue.
        if takes_newest_filter(cx.catalog, group)
            && members.iter().any(|it| has_newest_filters(it, view))
        {
            members.retain(|member| has_newest_filters(member, view));
        }
        members
    }
}

impl Broker {
    /// The client ids among which the requester is to divide its queues, in order.
    pub async fn peer_ids(&self, group: &str, requester: Requester) -> BrokerResult<Vec<Arc<str>>> {
        let name = group.into();
        let peers = self.query(self.layout().shard_of_group(group), move |services, cx| {
            Ok(services.membership.peers(cx, &name, requester))
        });
        let mut ids: Vec<_> = peers.await?.into_iter().map(|member| member.client.id).collect();
        // Two users may have one id, and clients would leave the second one's share unread.
        ids.dedup();
        Ok(ids)
    }

    /// Where the requester's heartbeat says that it starts, in the protocol's words.
    pub async fn starting_point(
        &self,
        group: &str,
        requester: Requester,
    ) -> BrokerResult<Option<&'static str>> {
        let members = self.members(Role::Consumer, group).await?;
        let mut points: Vec<_> =
            requester.among(&members).iter().map(|it| it.consuming.from_where).collect();
        points.dedup();
        Ok(points.pop().filter(|_| points.is_empty()))
    }
}
