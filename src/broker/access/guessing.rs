//! Slows down the guessing of secrets.
//!
//! Once an address has failed often, each of its tries waits before it is checked. Delaying only
//! the refusals would not do: a guesser would take a quick answer for a yes. A connection that has
//! proved its user never waits, and nobody is locked out.

use super::users::User;
use crate::broker::Broker;
use crate::runtime::warn_rarely;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

const FREE_FAILURES: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Well within the 3 s that clients wait for an answer.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
const ADDRESSES_PER_SHARD: usize = 65_536;
/// Some libraries put all the clients of a process on one connection.
const USERS_PER_CONNECTION: usize = 16;

/// One core's failed sign-ins. This is no service, since a follower checks secrets too.
#[derive(Default)]
pub(in crate::broker) struct FailedSignIns {
    /// How many, and when the last was.
    by_address: BTreeMap<IpAddr, (u32, Duration)>,
    by_time: BTreeSet<(Duration, IpAddr)>,
}

/// One host can use all of an IPv6 /64.
fn host_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl FailedSignIns {
    fn count(&self, host: IpAddr, now: Duration) -> u32 {
        self.by_address.get(&host).filter(|it| now < it.1 + FORGOTTEN_AFTER).map_or(0, |it| it.0)
    }

    fn pause(&self, from: IpAddr, now: Duration) -> Duration {
        let beyond = self.count(host_of(from), now).checked_sub(FREE_FAILURES);
        beyond.map_or(Duration::ZERO, |beyond| {
            (FIRST_PAUSE * (1 << beyond.min(8))).min(LONGEST_PAUSE)
        })
    }

    fn add(&mut self, from: IpAddr, now: Duration) {
        let host = host_of(from);
        let count = self.count(host, now).saturating_add(1);
        if count == FREE_FAILURES {
            warn_rarely!(address = %from, "slowing down sign-ins: many have failed");
        }
        if let Some((_, last)) = self.by_address.insert(host, (count, now)) {
            self.by_time.remove(&(last, host));
        }
        self.by_time.insert((now, host));
        if self.by_time.len() > ADDRESSES_PER_SHARD
            && let Some((_, oldest)) = self.by_time.pop_first()
        {
            self.by_address.remove(&oldest);
        }
    }
}

/// What one connection has proved.
#[derive(Default)]
pub struct SignIns {
    /// A user that is changed is another `Arc`, and has to be proved again.
    proved: RefCell<Vec<Arc<User>>>,
    waiting_since: Cell<Option<Duration>>,
}

impl SignIns {
    /// Comes before each request that needs a signature. Returns how long the request must wait;
    /// ask again after that. It does not replace `Broker::authenticate`, whose arguments it takes.
    pub fn delay(
        &self,
        broker: &Broker,
        user: Option<&str>,
        from: IpAddr,
        is_proved: impl Fn(&str) -> bool,
    ) -> Option<Duration> {
        let name = user.filter(|name| !name.is_empty())?;
        let (known, mut proved) = (broker.find_user(name), self.proved.borrow_mut());
        if known.is_some_and(|known| proved.iter().any(|it| Arc::ptr_eq(it, &known))) {
            return None;
        }
        let now = broker.now().uptime;
        let since = self.waiting_since.take().unwrap_or(now);
        let until = since + broker.failed_sign_ins.borrow().pause(from, now);
        if now < until {
            self.waiting_since.set(Some(since));
            return Some(until - now);
        }
        match broker.sign_in(user, from, is_proved).ok().and_then(|caller| caller.user) {
            Some((user, _)) => {
                proved.insert(0, user);
                proved.truncate(USERS_PER_CONNECTION);
            }
            None => {
                broker.failed_sign_ins.borrow_mut().add(from, now);
                broker.audit_failed_sign_in(name, from);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_with_a_hosts_failures_and_ends_after_a_quiet_minute() {
        let (mut failures, now) = (FailedSignIns::default(), Duration::ZERO);
        let [guesser, neighbour, other] =
            ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"].map(|it| it.parse().unwrap());
        let pause_after = |count| {
            (0..count).for_each(|_| failures.add(guesser, now));
            failures.pause(neighbour, now).as_millis()
        };
        assert_eq!([9, 1, 1, 1000].map(pause_after), [0, 10, 20, 500]);
        assert_eq!(failures.pause(other, now), Duration::ZERO);
        assert_eq!(failures.pause(guesser, FORGOTTEN_AFTER), Duration::ZERO);
    }
}
