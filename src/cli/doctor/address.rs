//! Whether clients could dial the address that routes give out. No packet is sent to it.

use super::Finding;
use crate::config::ServeConfig;
use crate::server;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::path::Path;

pub(super) fn check(config: &ServeConfig) -> Finding {
    if let Err(error) = server::check_exposure(config) {
        return Finding::refusal(error);
    }
    let is_in_container =
        ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists());
    let resolve = |host: &str| (host, 0).to_socket_addrs().ok()?.map(|found| found.ip()).min();
    let advertised = config.advertise.as_ref().map(|it| (it.host.as_str(), resolve(&it.host)));
    evaluate(config.listen, advertised, is_in_container, |ip| UdpSocket::bind((ip, 0)).is_ok())
}

fn evaluate(
    listen: IpAddr,
    advertised: Option<(&str, Option<IpAddr>)>,
    is_in_container: bool,
    is_local: impl Fn(IpAddr) -> bool,
) -> Finding {
    if !is_local(listen) {
        let finding = format!("--listen {listen} is no address of this machine");
        return Finding::fail(finding, "name one that is, or 0.0.0.0 for all of them");
    }
    let (host, ip) = match advertised {
        Some((host, Some(ip))) => (host, ip),
        Some((host, None)) => {
            let finding = format!("the advertised {host} does not resolve here");
            return Finding::warn(finding, "check its spelling, or --advertise an IP address");
        }
        None if listen.is_loopback() => {
            return Finding::ok(format!(
                "only this machine can reach {listen}; for others, see --listen"
            ));
        }
        None if is_in_container => {
            return Finding::warn(
                "routes give out the container's own address, which a published port does not reach",
                "set --advertise to the host and port that clients dial",
            );
        }
        None => return Finding::ok("routes give each client the address that it dialled"),
    };
    if !is_local(ip) && !listen.is_loopback() {
        Finding::warn(
            format!("the advertised {host} is not this machine"),
            "see that it forwards the broker's port here, or correct --advertise",
        )
    } else if !listen.is_unspecified() && ip != listen {
        Finding::fail(
            format!("routes send clients to {host}, but the broker listens only on {listen}"),
            "set --listen 0.0.0.0, or correct --advertise",
        )
    } else if ip.is_loopback() && !listen.is_loopback() {
        Finding::warn(
            format!("routes send clients on other machines to {host}, which is themselves"),
            "--advertise an address that they can reach, unless all clients are on this machine",
        )
    } else {
        Finding::ok(format!("routes give out {host}, on which the broker listens"))
    }
}

#[cfg(test)]
mod tests {
    use super::super::Status;
    use super::*;

    #[test]
    fn the_advertised_address_must_lead_to_the_listener() {
        let (own, other) = ("192.0.2.1", "192.0.2.2");
        let cases = [
            ("127.0.0.1", None, true, Status::Ok),
            ("0.0.0.0", None, false, Status::Ok),
            ("0.0.0.0", None, true, Status::Warn),
            (other, None, false, Status::Fail),
            ("0.0.0.0", Some(own), true, Status::Ok),
            ("0.0.0.0", Some(other), false, Status::Warn),
            ("0.0.0.0", Some("127.0.0.1"), false, Status::Warn),
            ("0.0.0.0", Some("unknown"), false, Status::Warn),
            ("127.0.0.1", Some(own), false, Status::Fail),
            ("127.0.0.1", Some(other), false, Status::Fail),
        ];
        for (listen, host, is_in_container, status) in cases {
            let advertised = host.map(|host| (host, host.parse().ok()));
            let is_local = |ip: IpAddr| ip.to_string() != other;
            let found = evaluate(listen.parse().unwrap(), advertised, is_in_container, is_local);
            assert_eq!(found.status, status, "{listen} {host:?}: {found:?}");
        }
    }
}
