//! A replica set of real processes, on loopback addresses of its own. It ends with its test.
//!
//! `set[index]` is a [`Member`], which can be killed, stopped, paused, wiped and started again.

use super::{Member, PATIENCE};
use ringmq::client::Request;
use ringmq::replica::{MemberStatus, SetStatus};
use ringmq::wire::codes::request;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

const DEFAULT_FLAGS: [&str; 2] = ["--memory-limit=256MiB", "--stop-grace=1s"];
/// Below the ports that the kernel hands out, so none is taken while its member is down.
const FIRST_PORT: u16 = 21000;
/// Each look costs the members a connection.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// The addresses `127.x.y.*`, which no other test uses while this lives.
pub struct Network(TcpListener);

impl Network {
    pub fn reserve() -> Self {
        let claim = |_| {
            let host = Ipv4Addr::new(127, fastrand::u8(128..255), fastrand::u8(..), 254);
            TcpListener::bind((host, FIRST_PORT - 1)).ok()
        };
        Self((0..100).find_map(claim).expect("free addresses on loopback"))
    }

    pub fn host(&self, index: usize) -> IpAddr {
        let IpAddr::V4(claimed) = self.0.local_addr().unwrap().ip() else { unreachable!() };
        let [a, b, c, _] = claimed.octets();
        IpAddr::from([a, b, c, index as u8 + 1])
    }
}

pub struct Set {
    pub members: Vec<Member>,
    flags: Vec<String>,
    network: Network,
}

impl Set {
    /// Starts `count` members, and waits until all are ready and vote. Each of `flags` has the form
    /// `--name=value`, and replaces a default of that name.
    pub fn start(count: usize, flags: &[&str]) -> Self {
        let mut set = Self::new(count, flags);
        set.start_all();
        set.wait_until_all_vote();
        set
    }

    /// Starts nothing, so that a test can fill a member's folder or change its flags first.
    pub fn new(count: usize, flags: &[&str]) -> Self {
        let flags = DEFAULT_FLAGS.iter().chain(flags).map(|flag| flag.to_string()).collect();
        let mut set = Self { members: Vec::new(), flags, network: Network::reserve() };
        (0..count).for_each(|_| set.push());
        let peers = set.peers_flag();
        set.members.iter_mut().for_each(|member| member.flags.push(peers.clone()));
        set
    }

    fn push(&mut self) {
        let index = self.members.len();
        // No two members have the same port, so a route that mixes them up leads nowhere.
        let ports = [0, 1, 2, 3, 4].map(|port| FIRST_PORT + 100 * index as u16 + 10 * port);
        self.members.push(Member::new(self.network.host(index), ports, self.flags.clone()));
    }

    fn peers_flag(&self) -> String {
        let peers = Vec::from_iter(self.members.iter().map(|member| member.peer.to_string()));
        format!("--peers={}", peers.join(","))
    }

    /// An address of this set's own that no member has, for a balancer or a proxy.
    pub fn spare_host(&self) -> IpAddr {
        self.network.host(200)
    }

    /// Starts every member, none of which may be running, and waits until their ports accept.
    pub fn start_all(&mut self) {
        self.members.iter_mut().for_each(|member| member.spawn(member.command()));
        self.members.iter_mut().for_each(Member::wait_for_ports);
    }

    /// Starts a broker that lists itself and the members, and returns its index. It joins only after
    /// `ringmq cluster add`.
    pub fn add_newcomer(&mut self) -> usize {
        self.push();
        let (index, peers) = (self.members.len() - 1, self.peers_flag());
        self[index].flags.push(peers);
        self[index].start();
        index
    }

    /// The indexes of the members that have been neither ended nor paused.
    pub fn running(&self) -> Vec<usize> {
        (0..self.members.len()).filter(|&index| self[index].is_running()).collect()
    }

    /// Waits until a running member leads in the newest term that any of them knows.
    pub fn leader(&self) -> usize {
        self.wait_for("a member leads", |statuses| {
            let term = statuses.iter().map(|(_, status)| status.term).max()?;
            statuses.iter().find(|(_, it)| it.is_leader() && it.term == term).map(|it| it.0)
        })
    }

    /// The running members that do not lead.
    pub fn followers(&self) -> Vec<usize> {
        let leader = self.leader();
        self.running().into_iter().filter(|&index| index != leader).collect()
    }

    pub fn follower(&self) -> usize {
        self.followers()[0]
    }

    /// Kills the leader, and returns its index.
    pub fn kill_leader(&mut self) -> usize {
        let leader = self.leader();
        self[leader].kill();
        leader
    }

    /// Waits until every running member is ready, and all name one running leader.
    pub fn transfer(&self, to: usize) {
        let change = Request::new(request::CHANGE_SET).field("action", "transfer");
        let change = change.field("member", self[to].peer);
        crate::wait_until("the other member leads", || {
            self[to].connect().call(&change).unwrap();
            self.leader() == to
        });
        self.wait_until_ready();
    }

    pub fn wait_until_ready(&self) {
        self.wait_for("every member is ready", |statuses| self.agreed_leader(statuses).map(drop));
    }

    /// Also waits until every running member votes and is in step, as the leader and itself see it.
    pub fn wait_until_all_vote(&self) {
        self.wait_for("every member votes and is in step", |statuses| {
            let leader = self.agreed_leader(statuses)?;
            let is_sound = |it: &MemberStatus| it.role.votes() && it.is_in_step;
            let votes = |(_, own): &(usize, SetStatus)| {
                leader.member(&own.address).is_some_and(is_sound)
                    && own.member(&own.address).is_some_and(|it| it.role.votes())
            };
            statuses.iter().all(votes).then_some(())
        });
    }

    fn agreed_leader<'a>(&self, statuses: &'a [(usize, SetStatus)]) -> Option<&'a SetStatus> {
        let (_, leader) = statuses.iter().find(|(_, status)| status.is_leader())?;
        let agrees = |(_, it): &(usize, SetStatus)| it.is_ready() && it.leader == leader.leader;
        (statuses.len() == self.running().len() && statuses.iter().all(agrees)).then_some(leader)
    }

    /// Polls until `look` finds something in the statuses of the running members that answer.
    pub fn wait_for<T>(
        &self,
        what: &str,
        mut look: impl FnMut(&[(usize, SetStatus)]) -> Option<T>,
    ) -> T {
        let deadline = Instant::now() + 2 * PATIENCE;
        loop {
            let ask = |index: usize| Some((index, self[index].status()?));
            if let Some(found) = look(&Vec::from_iter(self.running().into_iter().filter_map(ask))) {
                return found;
            }
            assert!(Instant::now() < deadline, "still waiting until {what}");
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Index<usize> for Set {
    type Output = Member;

    fn index(&self, index: usize) -> &Member {
        &self.members[index]
    }
}

impl IndexMut<usize> for Set {
    fn index_mut(&mut self, index: usize) -> &mut Member {
        &mut self.members[index]
    }
}
