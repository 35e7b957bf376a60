//! Tells a group's members to share out the queues again.
//!
//! Telling every member of every change would cost the square of the group's size. So a large
//! group is told in rounds, and all the changes during the pause after one round share the next.

use super::service::Membership;
use super::{ClientKey, Member, Role};
use crate::broker::{Context, Notice};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// A group of up to this many members is told of each change at once.
pub(super) const SMALL_GROUP: usize = 32;
/// So a large group gets about 1,000 notices a second at most.
pub(super) const PAUSE_PER_MEMBER: Duration = Duration::from_millis(1);
/// Other requests are served between the steps of a round.
const NOTICES_PER_STEP: usize = 256;

/// A large group that is being told, or has just been.
struct Round {
    due: Duration,
    /// The next member to tell. `None` during the pause.
    next: Option<ClientKey>,
    /// There has been a change since the round began.
    is_outdated: bool,
}

#[derive(Default)]
pub(super) struct Rebalances {
    rounds: BTreeMap<Arc<str>, Round>,
    by_due: BTreeSet<(Duration, Arc<str>)>,
}

impl Rebalances {
    pub fn next_deadline(&self) -> Option<Duration> {
        self.by_due.first().map(|first| first.0)
    }

    pub fn forget(&mut self, group: &Arc<str>) {
        self.take(group);
    }

    fn take(&mut self, group: &Arc<str>) -> Option<Round> {
        let round = self.rounds.remove(group)?;
        self.by_due.remove(&(round.due, group.clone()));
        Some(round)
    }

    fn put(&mut self, group: &Arc<str>, round: Round) {
        self.by_due.insert((round.due, group.clone()));
        self.rounds.insert(group.clone(), round);
    }
}

fn notifies(cx: &Context<'_>, group: &str) -> bool {
    cx.catalog.find_group(group).is_none_or(|it| it.notify_consumer_ids_changed_enable)
}

fn notify(cx: &mut Context<'_>, group: &Arc<str>, member: &Member) {
    cx.notify(member.client.connection, Notice::Rebalance { group: group.clone() });
}

impl Membership {
    pub fn tell_to_rebalance(&mut self, cx: &mut Context<'_>, group: &Arc<str>) {
        let size = self.members.group(&(Role::Consumer, group.clone())).map_or(0, BTreeMap::len);
        match self.rebalances.rounds.get_mut(group) {
            Some(round) if size > SMALL_GROUP => round.is_outdated = true,
            _ => {
                self.rebalances.forget(group);
                self.tell_from(cx, group, ClientKey::default(), false);
            }
        }
    }

    pub(super) fn tell_member_to_rebalance(
        &self,
        cx: &mut Context<'_>,
        group: &Arc<str>,
        id: &ClientKey,
    ) {
        let member = self.members.get(&(Role::Consumer, group.clone()), id);
        if let Some(member) = member.filter(|_| notifies(cx, group)) {
            notify(cx, group, member);
        }
    }

    /// Takes one round one step further, if one is due.
    pub(super) fn send_due_notices(&mut self, cx: &mut Context<'_>) {
        let due = self.rebalances.by_due.first().filter(|first| first.0 <= cx.now.uptime);
        let Some((_, group)) = due.cloned() else { return };
        match self.rebalances.take(&group) {
            Some(Round { next: Some(next), is_outdated, .. }) => {
                self.tell_from(cx, &group, next, is_outdated)
            }
            Some(Round { is_outdated: true, .. }) => self.tell_to_rebalance(cx, &group),
            _ => {}
        }
    }

    fn tell_from(
        &mut self,
        cx: &mut Context<'_>,
        group: &Arc<str>,
        first: ClientKey,
        is_outdated: bool,
    ) {
        let members = self.members.group(&(Role::Consumer, group.clone()));
        let Some(members) = members.filter(|_| notifies(cx, group)) else { return };
        let mut rest = members.range(first..);
        rest.by_ref().take(NOTICES_PER_STEP).for_each(|(_, member)| notify(cx, group, member));
        if members.len() > SMALL_GROUP || is_outdated {
            let next = rest.next().map(|(id, _)| id.clone());
            let pause = PAUSE_PER_MEMBER * if next.is_some() { 0 } else { members.len() as u32 };
            self.rebalances.put(group, Round { due: cx.now.uptime + pause, next, is_outdated });
        }
    }
}
