//! Slows the sends and reads that are over a quota's rate.
//!
//! A send is stored at once and its answer is delayed, so neither its order nor the other requests on
//! its connection suffer. A read waits before it starts, and pays afterwards for what it has got.

use super::RateLimit;
use crate::broker::catalog::Catalog;
use crate::broker::produce::send::{SendRequest, Ticket};
use crate::broker::usage::{Account, Cause, Usage};
use crate::broker::{Broker, BrokerError, BrokerResult, Context};
use crate::model::{UserId, limits};
use crate::wire::batch;
use crate::wire::quotas::Quota;
use std::num::NonZeroU64;
use std::time::Duration;

/// Well within the 3 s for which clients wait. A send that would be delayed longer is refused.
const LONGEST_SEND_DELAY: Duration = Duration::from_secs(1);
/// One read takes at most this part of a second's worth, so that many queues take turns.
const READS_PER_SECOND: u64 = 10;

#[derive(Clone, Copy)]
enum Direction {
    Send,
    Read,
}

/// One of the up to four rates that apply to a request.
struct Rate<'a> {
    subject: (&'static str, &'a str),
    /// Otherwise it counts messages.
    is_of_bytes: bool,
    per_second: NonZeroU64,
    limit: &'a RateLimit,
}

impl Rate<'_> {
    fn refusal(&self, direction: Direction) -> BrokerError {
        let (cause, verb) = match direction {
            Direction::Send => (Cause::SendRate, "sent"),
            Direction::Read => (Cause::ReadRate, "read"),
        };
        let Self { subject: (kind, name), per_second, .. } = self;
        let unit = if self.is_of_bytes { "bytes" } else { "messages" };
        let reason =
            format!("{kind}:{name} is over its quota of {per_second} {unit} {verb} a second");
        BrokerError::OverLimit { cause, reason }
    }
}

fn for_each_rate(
    (catalog, usage): (&Catalog, &mut Usage),
    (topic, user): (&str, UserId),
    direction: Direction,
    mut visit: impl FnMut(Rate<'_>),
) {
    let mut visit_both = |subject: (&'static str, &str), quota: &Quota, account: &Account| {
        let (rates, limits) = match direction {
            Direction::Send => ([quota.send_rate, quota.send_bytes], &account.sends),
            Direction::Read => ([quota.read_rate, quota.read_bytes], &account.reads),
        };
        for (index, (rate, limit)) in rates.into_iter().zip(limits).enumerate() {
            if let Some(per_second) = rate {
                visit(Rate { subject, is_of_bytes: index == 1, per_second, limit });
            }
        }
    };
    if let Some((name, quota)) = catalog.quotas().topics.get_key_value(topic) {
        visit_both(("Topic", name), quota, usage.topic(name));
    }
    if let Some((name, quota)) = catalog.quotas().of_user(user)
        && let Some(user) = usage.user(user)
    {
        visit_both(("User", name), quota, &user.account);
    }
}

/// The longest wait of all rates, and the refusal if that is over `most`.
fn wait_for(
    cx: &mut Context<'_>,
    who: (&str, UserId),
    direction: Direction,
    most: Duration,
) -> BrokerResult<Duration> {
    let (now, mut outcome) = (cx.now.uptime, Ok(Duration::ZERO));
    for_each_rate((cx.catalog, cx.usage), who, direction, |rate| {
        match (rate.limit.wait(rate.per_second, now), &mut outcome) {
            (wait, Ok(_)) if wait > most => outcome = Err(rate.refusal(direction)),
            (wait, Ok(longest)) => *longest = wait.max(*longest),
            (_, Err(_)) => {}
        }
    });
    outcome
}

fn pay(cx: &mut Context<'_>, who: (&str, UserId), direction: Direction, amount: [u64; 2]) {
    let now = cx.now.uptime;
    for_each_rate((cx.catalog, cx.usage), who, direction, |rate| {
        rate.limit.take(amount[usize::from(rate.is_of_bytes)], rate.per_second, now)
    });
    if let Some(user) = cx.usage.user(who.1) {
        let meter = match direction {
            Direction::Send => &mut user.sent,
            Direction::Read => &mut user.read,
        };
        meter.add(amount[0], amount[1], now);
    }
}

fn messages_in(request: &SendRequest<'_>) -> u64 {
    match request.is_batch {
        true => batch::items(request.body).take(limits::BATCH_MESSAGES).count() as u64,
        false => 1,
    }
}

/// Counts the send, and gives its ticket the time for which its answer must wait.
#[inline]
pub(in crate::broker) fn admit_send(
    cx: &mut Context<'_>,
    request: &SendRequest<'_>,
    ticket: Ticket,
) -> BrokerResult<Ticket> {
    if cx.catalog.quotas().is_empty() && ticket.user == UserId::NONE {
        return Ok(ticket);
    }
    let who = (request.topic, ticket.user);
    // A one-way send has waited before it was taken.
    let delay = match ticket.is_one_way {
        true => Duration::ZERO,
        false if ticket.follows_admitted => {
            wait_for(cx, who, Direction::Send, Duration::MAX)?.min(LONGEST_SEND_DELAY)
        }
        false => wait_for(cx, who, Direction::Send, LONGEST_SEND_DELAY)?,
    };
    let bytes = request.body.len() + request.properties.len();
    pay(cx, who, Direction::Send, [messages_in(request), bytes as u64]);
    Ok(Ticket { delay_millis: delay.as_millis() as u16, ..ticket })
}

/// The most that one read may ask for.
#[derive(Clone, Copy, Debug)]
pub struct ReadAllowance {
    pub messages: usize,
    pub bytes: usize,
}

impl Broker {
    #[inline]
    pub fn has_quotas(&self) -> bool {
        !self.catalog().quotas().is_empty()
    }

    /// How long a send that cannot be refused must wait before it is taken. Ask again after that.
    pub fn wait_before_send(&self, topic: &str, user: UserId) -> Duration {
        let wait =
            self.with_context(|cx| wait_for(cx, (topic, user), Direction::Send, Duration::MAX));
        wait.unwrap_or_default()
    }

    /// How long a read must wait. It is refused if that is longer than `patience`.
    pub fn wait_before_read(
        &self,
        topic: &str,
        user: UserId,
        patience: Duration,
    ) -> BrokerResult<Duration> {
        self.with_context(|cx| wait_for(cx, (topic, user), Direction::Read, patience))
    }

    pub fn read_allowance(&self, topic: &str, user: UserId) -> ReadAllowance {
        let mut most = [usize::MAX; 2];
        self.with_context(|cx| {
            for_each_rate((cx.catalog, cx.usage), (topic, user), Direction::Read, |rate| {
                let part = rate.per_second.get().div_ceil(READS_PER_SECOND);
                let most = &mut most[usize::from(rate.is_of_bytes)];
                *most = part.try_into().unwrap_or(usize::MAX).min(*most);
            })
        });
        ReadAllowance { messages: most[0], bytes: most[1] }
    }

    /// Counts the records, of these sizes, that a read has got.
    #[inline]
    pub fn count_read(
        &self,
        topic: &str,
        user: UserId,
        sizes: impl ExactSizeIterator<Item = usize>,
    ) {
        if sizes.len() > 0 && (user != UserId::NONE || self.has_quotas()) {
            let amount = [sizes.len() as u64, sizes.sum::<usize>() as u64];
            self.with_context(|cx| pay(cx, (topic, user), Direction::Read, amount));
        }
    }
}
