//! What the member that runs on this machine knows of its replica set.

use super::Finding;
use crate::cli::replica_set::{self, IN_STEP, state_of};
use crate::client::{Connection, Credentials, Tls};
use crate::config::pem::PemFile;
use crate::config::{self, ServeConfig, TlsMode};
use crate::replica::{MemberStatus, SetStatus};
use crate::server;
use bytesize::ByteSize;
use std::error::Error;
use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

const ANSWER_TIME: Duration = Duration::from_secs(5);
const NOTABLE_SKEW_MILLIS: u64 = 1000;
const SEE_MEMBERS: &str = "see `ringmq cluster members`, and the members' logs";

/// Signs in, and uses TLS, as the broker's own settings demand.
pub(super) fn ask(config: &ServeConfig, ip: IpAddr) -> Result<SetStatus, Box<dyn Error>> {
    let trusted = config.tls_cert.clone().unwrap_or_else(|| server::own_certificate_path(config));
    let own = config.tls_cert.as_deref().zip(config.tls_key.as_deref());
    let own = own.map(|(own, key)| [PemFile("--tls-cert", own), PemFile("--tls-key", key)]);
    let load = || Tls::load(PemFile("--tls-cert", &trusted), own);
    let tls = (config.tls == TlsMode::Enforced).then(load).transpose()?;
    let secret = config.admin_secret_file.as_ref().map(|it| config::read_secret(File::open(it)?));
    let admin = secret.transpose()?.map(|secret| Credentials { user: "admin".into(), secret });
    let address = SocketAddr::new(ip, config.broker_port);
    let connection = Connection::connect_with(address, ANSWER_TIME, tls.as_ref())?;
    let answer = replica_set::ask(&mut connection.with_credentials(admin))?;
    Ok(answer.ok_or_else(|| format!("the broker at {address} is no member"))?.1)
}

pub(super) fn check(status: Result<SetStatus, Box<dyn Error>>) -> Vec<(&'static str, Finding)> {
    match status {
        Ok(status) => vec![
            ("replica set", check_leader(&status)),
            ("members", check_members(&status)),
            ("clocks", check_clocks(&status)),
        ],
        Err(error) => {
            let finding = format!("cannot ask the member that runs here: {error}");
            vec![("replica set", Finding::warn(finding, SEE_MEMBERS))]
        }
    }
}

/// The state of a set is never a failure, since it does not stop this member from starting.
fn check_leader(status: &SetStatus) -> Finding {
    let mut parts = vec![match &status.leader {
        Some(leader) => format!("{leader} leads in term {}", status.term),
        None => "there is no leader".into(),
    }];
    parts.push(format!("elections since the start: {}", status.elections));
    parts.extend(status.problems.iter().cloned());
    match status.leader.is_some() && status.problems.is_empty() {
        true => Finding::ok(parts.join("; ")),
        false => Finding::warn(parts.join("; "), SEE_MEMBERS),
    }
}

fn check_members(status: &SetStatus) -> Finding {
    let describe = |member: &MemberStatus| {
        let lag = member.lag_bytes.filter(|&lag| lag > 0);
        let lag = lag.map(|lag| format!(", and lacks {}", ByteSize(lag))).unwrap_or_default();
        format!("{} is {}{lag}", member.address, state_of(member))
    };
    let amiss = status.members.iter().filter(|member| state_of(member) != IN_STEP);
    let amiss = Vec::from_iter(amiss.map(describe));
    let voters = status.members.iter().filter(|member| member.role.votes()).count();
    match amiss.is_empty() {
        true if voters < 3 => Finding::warn(
            format!("only {voters} can vote, so the set stops if one fails"),
            "add members with `ringmq cluster add`",
        ),
        true => Finding::ok(format!("{voters} vote, and all are in step")),
        false => Finding::warn(amiss.join("; "), SEE_MEMBERS),
    }
}

fn check_clocks(status: &SetStatus) -> Finding {
    let others = status.members.iter().filter(|member| member.address != status.address);
    let skews = others.filter_map(|member| Some((&member.address, member.clock_skew_millis?)));
    let Some((address, skew)) = skews.max_by_key(|(_, skew)| skew.unsigned_abs()) else {
        return Finding::warn("no other member's clock is known", SEE_MEMBERS);
    };
    let (millis, side) = (skew.unsigned_abs(), if skew < 0 { "behind" } else { "ahead of" });
    match millis < NOTABLE_SKEW_MILLIS {
        true => Finding::ok(format!("the others are within {millis} ms of this one")),
        false => Finding::warn(
            format!("the clock of {address} is {millis} ms {side} this one"),
            "keep all members' clocks right with NTP",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Status;
    use super::*;
    use crate::replica::Role;

    #[test]
    fn the_clock_that_is_furthest_off_is_named() {
        let member = |(address, skew): (&str, i64)| MemberStatus {
            address: address.into(),
            role: Role::Follower,
            is_reachable: true,
            is_in_step: true,
            is_stopping: false,
            lag_bytes: None,
            phase: None,
            profile: None,
            disk: None,
            clock_skew_millis: Some(skew),
        };
        let check = |skews: [(&str, i64); 2]| {
            check_clocks(&SetStatus { members: skews.map(member).into(), ..SetStatus::default() })
        };
        assert_eq!(check([("a:1", 40), ("b:1", -999)]).status, Status::Ok);
        let found = check([("a:1", 1500), ("b:1", -7000)]);
        assert_eq!(found.status, Status::Warn);
        assert_eq!(found.finding, "the clock of b:1 is 7000 ms behind this one");
    }
}
