//! With whom a member shares out queues.
//!
//! A client divides each of its topics' queues among all the members that the broker lists. A
//! listed member that does not read a topic leaves its share unread, so such members are left out
//! wherever that gives no queue two readers.

use super::service::Membership;
use super::sharing::takes_newest_filter;
use super::subgroups::MemberKind;
use super::table::Members;
use super::view::GroupView;
use super::{Member, Role};
use crate::broker::consume::filter::Filter;
use crate::broker::{Broker, BrokerResult, ConnectionId, Context};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

/// Who asks. Some clients ask on another connection than the one that carries their heartbeats.
#[derive(Clone, Copy, Debug)]
pub struct Requester {
    pub connection: ConnectionId,
    pub ip: IpAddr,
}

/// Client ids in order. Two users may have one id. It is listed once, since clients would leave the
/// second one's share unread.
pub type PeerIds = Arc<Vec<Arc<str>>>;

/// A group's lists of members, which all who ask share.
#[derive(Default)]
pub(super) struct PeerLists {
    all: PeerIds,
    /// Made when a member of a group whose members differ asks. Those of no subgroup have a list too.
    by_subgroup: BTreeMap<Option<usize>, PeerIds>,
}

impl PeerLists {
    pub fn add(&mut self, id: &Arc<str>) {
        if let Err(at) = self.all.binary_search(id) {
            Arc::make_mut(&mut self.all).insert(at, id.clone());
        }
    }

    pub fn remove(&mut self, id: &Arc<str>) {
        if let Ok(at) = self.all.binary_search(id) {
            let all = Arc::make_mut(&mut self.all);
            all.remove(at);
            all.shrink_to(4 * all.len());
        }
    }

    pub fn forget_subgroups(&mut self) {
        self.by_subgroup.clear();
    }
}

fn has_newest_filters(member: &Member, view: &GroupView) -> bool {
    member.consuming.topics().all(|(topic, own)| {
        let newest = view.topics.get(topic).and_then(|view| view.filters.first());
        Filter::parse(&own.kind, &own.expression).ok().as_ref() == newest
    })
}

fn lists_by_subgroup(
    members: &Members,
    view: &GroupView,
    needs_newest: bool,
) -> BTreeMap<Option<usize>, PeerIds> {
    let mut subgroups = BTreeMap::<_, Vec<_>>::new();
    for member in members.values() {
        let is_current = !needs_newest || has_newest_filters(member, view);
        let subgroup = subgroups.entry(view.subgroup_of(&member.consuming)).or_default();
        subgroup.push((&member.client.id, is_current));
    }
    let list = |members: Vec<(&Arc<str>, bool)>| {
        // A client drops what its own filter refuses, so one with an old filter gets no queue.
        let has_current = members.iter().any(|it| it.1);
        let listed = members.into_iter().filter(|it| it.1 || !has_current);
        let mut ids: Vec<_> = listed.map(|it| it.0.clone()).collect();
        ids.dedup();
        Arc::new(ids)
    };
    subgroups.into_iter().map(|(subgroup, members)| (subgroup, list(members))).collect()
}

impl Membership {
    /// What the requester has said, or else what all the members on its host agree on.
    fn agreed<T: PartialEq>(
        &self,
        group: &Arc<str>,
        requester: Requester,
        of_member: impl FnOnce(&Member) -> T,
        of_kind: impl Fn(&MemberKind) -> T,
    ) -> Option<T> {
        let key = (Role::Consumer, group.clone());
        self.members.on_connection(requester.connection, &key).map(of_member).or_else(|| {
            let mut near =
                self.summaries.get(group)?.topic_sets.kinds_on(requester.ip).map(of_kind);
            near.next().filter(|first| near.all(|other| other == *first))
        })
    }

    fn peers(&mut self, cx: &Context<'_>, group: &Arc<str>, requester: Requester) -> PeerIds {
        let all = self.summaries.get(group).map(|it| it.lists.all.clone());
        self.peers_in_subgroup(cx, group, requester).or(all).unwrap_or_default()
    }

    /// `None` if all members count.
    fn peers_in_subgroup(
        &mut self,
        cx: &Context<'_>,
        group: &Arc<str>,
        requester: Requester,
    ) -> Option<PeerIds> {
        let (view, summary) = (cx.views.group_view(group)?, self.summaries.get(group)?);
        let members = self.members.group(&(Role::Consumer, group.clone()))?;
        let needs_newest = takes_newest_filter(cx.catalog, group)
            && !(summary.filters.is_agreed() && self.expected(group).values().all(Vec::is_empty));
        let is_one_subgroup =
            view.subgroups.len() == 1 && summary.topic_sets.sharing_members() == members.len();
        if is_one_subgroup && !needs_newest {
            return None;
        }
        let of_kind =
            |kind: &MemberKind| view.subgroup_with(kind.topics.as_ref()?.first().map(|it| &**it));
        let own = self.agreed(group, requester, |it| view.subgroup_of(&it.consuming), of_kind)?;
        let lists = &mut self.summaries.get_mut(group)?.lists.by_subgroup;
        if lists.is_empty() {
            *lists = lists_by_subgroup(members, view, needs_newest);
        }
        lists.get(&own).cloned()
    }
}

impl Broker {
    /// The client ids among which the requester is to divide its queues.
    pub async fn peer_ids(&self, group: &str, requester: Requester) -> BrokerResult<PeerIds> {
        let name = group.into();
        self.query(self.layout().shard_of_group(group), move |services, cx| {
            Ok(services.membership.peers(cx, &name, requester))
        })
        .await
    }

    /// `peer_ids`, and whether the client is a member at all.
    pub(in crate::broker) async fn peers_of(
        &self,
        group: &str,
        requester: Requester,
        client_id: &str,
    ) -> BrokerResult<(PeerIds, bool)> {
        let (key, id) = ((Role::Consumer, group.into()), client_id.into());
        self.query(self.layout().shard_of_group(group), move |services, cx| {
            let is_member = services.membership.members.has_id(&key, &id);
            Ok((services.membership.peers(cx, &key.1, requester), is_member))
        })
        .await
    }

    /// Where the requester's heartbeat says that it starts, in the protocol's words.
    pub async fn starting_point(
        &self,
        group: &str,
        requester: Requester,
    ) -> BrokerResult<Option<&'static str>> {
        let name = group.into();
        self.query(self.layout().shard_of_group(group), move |services, _| {
            let of_member = |member: &Member| member.consuming.from_where;
            Ok(services.membership.agreed(&name, requester, of_member, |kind| kind.from_where))
        })
        .await
    }
}
