//! What all the members of a set say. Each knows only its own problems, and the leader knows best
//! how far the others are.

use super::{ask, broker_address};
use crate::cli::remote::Dialer;
use crate::replica::{MOST_VOTERS, MemberStatus, Phase, Role, SetStatus};
use serde_json::{Value, json};
use std::time::Duration;

/// A member that is slower than this is shown as the others see it.
const ANSWER_TIME: Duration = Duration::from_secs(2);

pub struct Survey {
    /// The leader's view, if it has answered.
    pub status: SetStatus,
    /// The view of each member that has answered.
    views: Vec<SetStatus>,
}

impl Survey {
    pub fn take(dialer: &Dialer, first: &SetStatus) -> Self {
        let mut dialer = dialer.clone();
        dialer.timeout = dialer.timeout.min(ANSWER_TIME);
        let others = first.members.iter().filter(|member| member.address != first.address);
        let mut views = vec![first.clone()];
        views.extend(views_of(&dialer, others));
        let is_same_set = |view: &SetStatus| first.set_id == 0 || view.set_id == first.set_id;
        let leading = views.iter().filter(|view| view.is_leader() && is_same_set(view));
        let newest = leading.filter(|view| view.term >= first.term).max_by_key(|view| view.term);
        let status = newest.unwrap_or(first).clone();
        // A newcomer has heard only from the members in its `--peers`.
        let was_known =
            |it: &MemberStatus| first.member(&it.address).and_then(broker_address).is_some();
        views.extend(views_of(&dialer, status.members.iter().filter(|it| !was_known(it))));
        Self { status, views }
    }

    /// Whether there is a leader, and every member has its final role and is in step.
    pub fn is_settled(&self) -> bool {
        let mut members = self.status.members.iter();
        self.status.leader.is_some() && members.all(|member| has_joined(&self.status, member))
    }

    pub fn summary(&self) -> String {
        let voters = || self.status.members.iter().filter(|member| member.role.votes());
        let in_step = voters().filter(|member| member.is_in_step).count();
        match &self.status.leader {
            Some(leader) => format!(
                "{leader} leads in term {}, with {in_step} of {} voters in step",
                self.status.term,
                voters().count()
            ),
            None if self.status.phase == Phase::Founding => "it is not founded yet".into(),
            None => format!("it has no leader in term {}", self.status.term),
        }
    }

    /// Each problem, after the address of the member that has it.
    pub fn problems(&self) -> impl Iterator<Item = (&str, &str)> {
        self.views.iter().flat_map(|view| view.problems.iter().map(|it| (&*view.address, &**it)))
    }

    pub fn rows(&self, broker: &str) -> Vec<Value> {
        let row = |member: &MemberStatus| {
            let own = self.views.iter().find(|view| view.address == member.address);
            let disk = member.disk.filter(|disk| disk.used > 0 || disk.available > 0);
            let share = disk.map(|it| it.used as f64 / (it.used as f64 + it.available as f64));
            json!({
                "broker": broker,
                "member": member.address,
                "role": member.role,
                "state": state_of(member),
                "lag_bytes": member.lag_bytes,
                "version": member.profile.as_ref().map(|profile| &profile.version),
                "disk_percent": share.map(|share| (share * 1000.0).round() / 10.0),
                "disk_free_bytes": disk.map(|disk| disk.available),
                "is_disk_full": member.disk.map(|disk| disk.is_full),
                "clock_skew_millis": member.clock_skew_millis,
                "broker_address": broker_address(member),
                "term": own.map(|view| view.term),
                "elections": own.map(|view| view.elections),
                "problems": own.map(|view| &view.problems),
            })
        };
        self.status.members.iter().map(row).collect()
    }
}

/// Asks the members all at once, and leaves out those that do not answer.
fn views_of<'a>(
    dialer: &Dialer,
    members: impl Iterator<Item = &'a MemberStatus>,
) -> Vec<SetStatus> {
    let view_of = |member: &MemberStatus| {
        let mut connection = dialer.connect(&broker_address(member)?).ok()?;
        let (_, view) = ask(&mut connection).ok()??;
        // A load balancer may have led to another member.
        (view.address == member.address).then_some(view)
    };
    std::thread::scope(|scope| {
        let calls = Vec::from_iter(members.map(|member| scope.spawn(|| view_of(member))));
        calls.into_iter().filter_map(|call| call.join().ok()?).collect()
    })
}

/// Whether the member is in step, and votes if there is room for another voter.
pub fn has_joined(status: &SetStatus, member: &MemberStatus) -> bool {
    let is_full = status.members.iter().filter(|it| it.role.votes()).count() >= MOST_VOTERS;
    (member.role.votes() || member.role == Role::Learner && is_full) && state_of(member) == IN_STEP
}

pub const IN_STEP: &str = "in-step";

/// One word for what the member is doing.
pub fn state_of(member: &MemberStatus) -> &'static str {
    match member.phase {
        _ if !member.is_reachable => "unreachable",
        _ if member.is_stopping => "stopping",
        Some(Phase::Founding) => "founding",
        Some(Phase::Joining) => "joining",
        Some(Phase::Copying) => "copying",
        Some(Phase::Mending) => "mending",
        Some(Phase::CatchingUp) => "catching-up",
        _ if member.is_in_step => IN_STEP,
        // Without a leader there is nothing to be behind.
        _ if member.lag_bytes.is_none() => "waiting",
        _ => "behind",
    }
}
