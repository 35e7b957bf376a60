//! `ringmq cluster add`, `remove` and `transfer`. Each gives the leader a command, and then watches
//! the set until that has taken effect.

use super::survey::{has_joined, state_of};
use super::{POLL_INTERVAL, ReplicaSet};
use crate::cli::cluster::Cluster;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output;
use crate::cli::table::Format;
use crate::client::Request;
use crate::config::{self, Advertise, DEFAULT_PEER_PORT, join_host_port};
use crate::replica::{MOST_VOTERS, MemberStatus, SetStatus};
use crate::wire::codes::{request, response};
use bytesize::ByteSize;
use serde_json::json;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const USUAL_WAIT: Duration = Duration::from_secs(60);
/// A hand-over that has not ended by then has failed, and is asked for again.
const HAND_OVER_TIME: Duration = Duration::from_secs(5);
/// A new leader refuses some changes until it has heard how far its followers are.
const REFUSAL_TIME: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Change {
    /// The member's peer address. Without a port it has that of the members, or else 10912
    #[arg(value_name = "HOST[:PORT]", value_parser = member_address)]
    member: Advertise,

    /// The set's broker name [default: the set of --server, or the only broker that it lists]
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,

    /// Fail if it takes longer than this [default: 1m, and no limit for a newcomer to catch up]
    #[arg(long, value_name = "TIME", value_parser = config::duration)]
    wait: Option<Duration>,
}

fn member_address(text: &str) -> Result<Advertise, &'static str> {
    let address = text.parse::<Advertise>().ok().filter(|address| address.port != Some(0));
    address.ok_or("write a host or host:port, as in --peers")
}

/// The address by which the set knows, or will know, the member that the user has typed.
fn full_address(typed: &Advertise, known: &[&str]) -> Outcome<String> {
    let parsed = || known.iter().filter_map(|it| Some((*it, it.parse::<Advertise>().ok()?)));
    let is_meant = |member: &Advertise| {
        member.host.eq_ignore_ascii_case(&typed.host)
            && (typed.port.is_none() || typed.port == member.port)
    };
    let meant = Vec::from_iter(parsed().filter(|it| is_meant(&it.1)).map(|it| it.0));
    let ports = BTreeSet::from_iter(parsed().filter_map(|it| it.1.port));
    let shared_port = ports.first().copied().filter(|_| ports.len() == 1);
    let port = typed.port.or(shared_port).unwrap_or(DEFAULT_PEER_PORT);
    match meant[..] {
        [] => Ok(join_host_port(&typed.host.to_ascii_lowercase(), port)),
        [only] => Ok(only.into()),
        _ => Err(Failure::usage(format!("say which of {} is meant", meant.join(", ")))),
    }
}

impl Change {
    fn start(self, cluster: &mut Cluster) -> Outcome<Changing<'_>> {
        let set = ReplicaSet::find(cluster, self.broker.as_deref())?;
        let member = full_address(&self.member, &addresses(&set.status))?;
        let deadline = Instant::now() + self.wait.unwrap_or(USUAL_WAIT);
        Ok(Changing { cluster, set, member, deadline })
    }

    pub fn add(self, cluster: &mut Cluster, format: Format) -> Outcome {
        let has_limit = self.wait.is_some();
        let mut change = self.start(cluster)?;
        change.command("add")?;
        let (member, mut was_listed) = (change.member.clone(), false);
        loop {
            let soon = Instant::now() + PROGRESS_INTERVAL;
            let until = if has_limit { soon.min(change.deadline) } else { soon };
            if change.watch(until, |set| set.member(&member).is_some_and(|it| has_joined(set, it)))
            {
                break;
            }
            let status = &change.set.status;
            let newcomer = status.member(&member);
            if was_listed && newcomer.is_none() && status.leader.is_some() {
                return Err(Failure::new(format!("{member} has been removed meanwhile")));
            }
            was_listed |= newcomer.is_some();
            let progress = progress_of(status, newcomer);
            if has_limit && Instant::now() >= change.deadline {
                let cause = format!("{member} has not joined in time: {progress}");
                return Err(Failure::new(format!("{cause}; it may still do so")));
            }
            output::note(format_args!("waiting for {member}: {progress}"));
        }
        let name = &change.set.name;
        let sentence = match change.set.status.member(&member).is_some_and(|it| it.role.votes()) {
            true => format!("{member} votes in {name}"),
            false => format!("{member} is a learner in {name}, where {MOST_VOTERS} vote already"),
        };
        change.report(format, sentence)
    }

    pub fn remove(self, cluster: &mut Cluster, format: Format) -> Outcome {
        let mut change = self.start(cluster)?;
        let member = change.member.clone();
        let was_member = change.set.status.member(&member).is_some();
        change.command("remove")?;
        // The removal is committed. This only lets the member that is asked hear of it.
        if !change.watch(change.deadline, |status| status.member(&member).is_none()) {
            return Err(Failure::new(format!("{member} is removed, but the set still lists it")));
        }
        let verb = if was_member { "is removed from" } else { "is not in" };
        let (name, left) = (&change.set.name, addresses(&change.set.status).join(", "));
        change.report(format, format!("{member} {verb} {name}, whose members are {left}"))
    }

    pub fn transfer(self, cluster: &mut Cluster, format: Format) -> Outcome {
        let mut change = self.start(cluster)?;
        let member = change.member.clone();
        loop {
            change.command("transfer")?;
            let until = change.deadline.min(Instant::now() + HAND_OVER_TIME);
            if change.watch(until, |status| status.leader.as_deref() == Some(&member)) {
                return change.report(format, format!("{member} leads {}", change.set.name));
            }
            if Instant::now() >= change.deadline {
                let cause = format!("{member} has not taken the lead in time");
                return Err(Failure::new(format!("{cause}; see `ringmq cluster members`")));
            }
        }
    }
}

fn addresses(status: &SetStatus) -> Vec<&str> {
    status.members.iter().map(|member| &*member.address).collect()
}

fn progress_of(status: &SetStatus, newcomer: Option<&MemberStatus>) -> String {
    let Some(member) = newcomer.filter(|_| status.leader.is_some()) else {
        return "the set has no leader".into();
    };
    match member.lag_bytes {
        _ if !member.is_reachable => "it does not answer; start it with --peers".into(),
        Some(lag) => format!("{}, {} behind", state_of(member), ByteSize(lag)),
        None => state_of(member).into(),
    }
}

/// A change that is under way.
struct Changing<'a> {
    cluster: &'a mut Cluster,
    set: ReplicaSet,
    member: String,
    deadline: Instant,
}

impl Changing<'_> {
    /// Repeats the command until the leader takes or refuses it. A repeated command does no harm.
    fn command(&mut self, action: &str) -> Outcome {
        let request = Request::new(request::CHANGE_SET).field("action", action);
        let request = request.field("member", &self.member);
        let mut first_refusal = None;
        loop {
            let (node, mut code) = (self.set.node(), None);
            let outcome = self.cluster.with(&node, |connection| {
                connection.call_ok(&request).inspect_err(|error| code = error.code())
            });
            let Err(failure) = outcome else { return Ok(()) };
            let is_elsewhere = failure.is_unreachable() || code == Some(response::UNAVAILABLE);
            let may_pass = match code {
                Some(response::BUSY) => true,
                Some(response::ILLEGAL_OPERATION) => {
                    first_refusal.get_or_insert_with(Instant::now).elapsed() < REFUSAL_TIME
                }
                _ => is_elsewhere,
            };
            if !may_pass || Instant::now() >= self.deadline {
                return Err(failure);
            }
            if is_elsewhere {
                self.set.use_next_member();
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Whether the condition comes to hold before `until`, at a member that knows of a leader.
    fn watch(&mut self, until: Instant, holds: impl Fn(&SetStatus) -> bool) -> bool {
        loop {
            let has_answered = self.set.refresh(self.cluster).is_ok();
            if has_answered && self.set.status.leader.is_some() && holds(&self.set.status) {
                return true;
            }
            if Instant::now() >= until {
                return false;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn report(&self, format: Format, sentence: String) -> Outcome {
        let status = &self.set.status;
        let result = json!({
            "broker": self.set.name,
            "member": self.member,
            "role": status.member(&self.member).map(|member| member.role),
            "leader": status.leader,
            "members": addresses(status),
        });
        format.done(&result, sentence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_without_a_port_gets_its_own_or_that_of_the_members() {
        let full = |typed: &str, known| full_address(&typed.parse().unwrap(), known).ok();
        let (alike, mixed) = (&["a:7000", "[::1]:7000"][..], &["a:1", "a:2", "b:3"][..]);
        for (typed, known, expected) in [
            ("c", alike, Some("c:7000")),
            ("::2", alike, Some("[::2]:7000")),
            ("a:9", alike, Some("a:9")),
            ("B", mixed, Some("b:3")),
            ("C", mixed, Some("c:10912")),
            ("a:2", mixed, Some("a:2")),
            ("a", mixed, None),
        ] {
            assert_eq!(full(typed, known).as_deref(), expected, "{typed}");
        }
    }
}
