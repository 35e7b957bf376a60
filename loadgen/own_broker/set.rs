//! Places the members of a replica set on loopback, and asks them who leads.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ringmq::replica::SetStatus;

use super::{OwnBroker, Process};
use crate::{interrupt, signing};

/// Below the ports that the system hands out, so that none is taken while its member restarts.
const PEER_PORTS: std::ops::Range<u16> = 20_000..30_000;
/// A reported pause is too long by up to this much.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);

/// Each member has a loopback address of its own. So a connection that is dialled again after a
/// kill cannot reach another program that has been given the dead member's port.
pub fn peer_addresses(count: usize) -> Result<Vec<SocketAddr>> {
    let (second, third) = (fastrand::u8(1..255), fastrand::u8(..));
    let free_address = |member: usize| {
        let host = Ipv4Addr::new(127, second, third, member as u8 + 1);
        let mut candidates = (0..100).map(|_| SocketAddr::from((host, fastrand::u16(PEER_PORTS))));
        let found = candidates.find(|address| TcpListener::bind(address).is_ok());
        found.with_context(|| format!("cannot listen on the loopback address {host}"))
    };
    (0..count).map(free_address).collect()
}

impl OwnBroker {
    /// Waits until one member leads, and all vote and are in step with it.
    pub fn await_whole_set(&mut self, patience: Duration) -> Result<()> {
        let awaited = "all members to vote and be in step";
        self.leader = self.poll(awaited, patience, None, |set| {
            let (leader, status) = set.find_leader(None)?;
            let voters = status.members.iter().filter(|it| it.role.votes() && it.is_in_step);
            let voters = voters.count();
            ensure!(voters == set.members.len(), "the leader counts only {voters}");
            // The leader may not yet have noticed that a member is a new process.
            for member in &set.members {
                let (own, name) = (fetch_status(member.addresses.http)?, &member.launch.name);
                ensure!(own.is_ready() && own.term == status.term, "{name} is {:?}", own.phase);
            }
            Ok(leader)
        })?;
        Ok(())
    }

    /// Waits until another member than the one that was killed leads.
    pub fn await_new_leader(&mut self, killed: usize, patience: Duration) -> Result<()> {
        let killed = Some(killed);
        self.leader =
            self.poll("a new leader", patience, killed, |it| Ok(it.find_leader(killed)?.0))?;
        Ok(())
    }

    /// Whether the member that led at the last wait no longer does.
    pub fn has_leader_changed(&self) -> bool {
        let leads = || fetch_status(self.leader().addresses.http).is_ok_and(|it| it.is_leader());
        self.members.len() > 1 && !leads()
    }

    /// Only a member's word about itself counts, since a follower may still name a dead leader.
    fn find_leader(&self, killed: Option<usize>) -> Result<(usize, SetStatus)> {
        let mut cause = None;
        for (index, member) in self.members.iter().enumerate().filter(|it| Some(it.0) != killed) {
            match fetch_status(member.addresses.http) {
                Ok(status) if status.is_leader() => return Ok((index, status)),
                Ok(_) => {}
                Err(error) => cause = Some(error),
            }
        }
        Err(cause.unwrap_or_else(|| anyhow::anyhow!("none leads")))
    }

    fn poll<T>(
        &mut self,
        awaited: &str,
        patience: Duration,
        killed: Option<usize>,
        attempt: impl Fn(&Self) -> Result<T>,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            let mut others = self.members.iter_mut().enumerate().filter(|it| Some(it.0) != killed);
            others.try_for_each(|(_, member)| member.check_alive())?;
            ensure!(!interrupt::is_requested(), "interrupted");
            match attempt(self) {
                Ok(result) => return Ok(result),
                Err(_) if began.elapsed() < patience => thread::sleep(POLL_INTERVAL),
                Err(error) => {
                    // The scratch folder will be gone when the user reads this.
                    let members: String = self.members.iter().map(describe).collect();
                    bail!("waited {patience:?} for {awaited}: {error:#}{members}");
                }
            }
        }
    }
}

fn describe(member: &Process) -> String {
    let state = match fetch_status(member.addresses.http) {
        Ok(SetStatus { phase, term, leader, problems, .. }) => {
            format!(
                "is {phase:?} in term {term}, with the leader {leader:?} and problems {problems:?}"
            )
        }
        Err(_) => "does not answer".to_owned(),
    };
    format!("\n\n{} {state}. Its log ends:\n{}", member.launch.name, member.end_of_log())
}

fn fetch_status(address: SocketAddr) -> Result<SetStatus> {
    let fetch = || -> Result<SetStatus> {
        let mut stream = TcpStream::connect_timeout(&address, STATUS_TIMEOUT)?;
        stream.set_read_timeout(Some(STATUS_TIMEOUT))?;
        // In HTTP/1.0 the body simply ends with the connection.
        let mut request = format!("GET /api/set HTTP/1.0\r\nhost: {address}\r\n");
        if let Some(it) = signing::credentials() {
            let pair = STANDARD.encode(format!("{}:{}", it.user, it.secret));
            request += &format!("authorization: Basic {pair}\r\n");
        }
        stream.write_all((request + "\r\n").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").context("the answer was cut short")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "it answered {:?}", body.trim());
        Ok(serde_json::from_str(body)?)
    };
    fetch().with_context(|| format!("cannot get http://{address}/api/set"))
}
