//! Whether a member of a replica set could start here, and link to the others.

use super::{Finding, running_set};
use crate::config::ServeConfig;
use crate::peer::{Dialer, LinkError, Purpose};
use crate::replica::{Address, SetHandle, SetStatus};
use crate::server;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

/// Finds nothing for a lone broker whose settings are right.
pub(super) fn check(config: &ServeConfig) -> Vec<(&'static str, Finding)> {
    let plan = match server::check_peers(config) {
        Ok(Some(plan)) => plan,
        Ok(None) => return Vec::new(),
        Err(error) => return vec![("peers", Finding::refusal(error))],
    };
    // It belongs to no set, so a member of any set lets it in if it has the secret.
    let outsider = SetHandle::new(SetStatus::default(), |_, _| {});
    let dialer = match Dialer::new(plan.secret.as_deref(), outsider) {
        Ok(dialer) => dialer,
        Err(error) => return vec![("peers", Finding::refusal(error))],
    };
    let (port, is_running) = check_port(config, plan.port, &dialer);
    let status = is_running.then(|| running_set::ask(config, own_ip(config)));
    // Once a member has joined, the log's list counts in place of `--peers`.
    let mut others = match &status {
        Some(Ok(status)) => status.members.iter().map(|it| it.address.clone()).collect(),
        _ => plan.peers.clone(),
    };
    others.retain(|address| *address != plan.address);
    let mut findings = vec![
        ("peers", check_count(&plan.address, plan.peers.len())),
        ("peer port", port),
        ("peer links", check_links(&dialer, &others)),
    ];
    findings.extend(status.into_iter().flat_map(running_set::check));
    findings
}

fn own_ip(config: &ServeConfig) -> IpAddr {
    match config.listen {
        IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    }
}

fn check_count(own: &str, count: usize) -> Finding {
    let finding = format!("this is {own}, one of {count}");
    match count {
        ..3 => Finding::warn(finding, "a set of fewer than three stops if one fails; list three"),
        _ => Finding::ok(finding),
    }
}

/// Makes the handshake, and asks for nothing.
fn try_link(dialer: &Dialer, address: &str) -> Result<(), LinkError> {
    match dialer.dial_blocking(address, Purpose::Files) {
        Ok(_) | Err(LinkError::Busy) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Also says whether a member runs at the port.
fn check_port(config: &ServeConfig, port: u16, dialer: &Dialer) -> (Finding, bool) {
    let address = SocketAddr::new(config.listen, port);
    let remedy = "stop what uses the port, or choose another --listen or --peer-port";
    let own = SocketAddr::new(own_ip(config), port).to_string();
    let finding = match TcpListener::bind(address) {
        Ok(_) => Finding::ok(format!("{address} is free")),
        Err(error) if error.kind() == ErrorKind::AddrInUse => match try_link(dialer, &own) {
            Ok(()) => return (Finding::ok(format!("a member runs at {address}")), true),
            Err(_) => {
                Finding::fail(format!("{address} is in use, by no member with this secret"), remedy)
            }
        },
        Err(error) => Finding::fail(format!("cannot listen on {address}: {error}"), remedy),
    };
    (finding, false)
}

fn check_links(dialer: &Dialer, others: &[Address]) -> Finding {
    let mut silent = Vec::new();
    for address in others {
        match try_link(dialer, address) {
            Ok(()) => {}
            Err(LinkError::Mismatch(cause)) => {
                return Finding::refusal(format!("{address}: {cause}"));
            }
            Err(error) => silent.push(format!("{address}: {error}")),
        }
    }
    match silent.is_empty() {
        true => Finding::ok(format!("{} other members answer", others.len())),
        false => {
            Finding::warn(silent.join(", "), "start them, and open their peer ports to this one")
        }
    }
}
