//! The metrics of who uses what.

use super::cap::{self, Capped, CounterCap};
use super::exposition::{Exposition, Family};
use super::series::REST;
use crate::wire::usage::{Flow, TenantUsage, UsageReport};

/// Remembers, from one scrape to the next, which keys have a series of their own.
#[derive(Default)]
pub(in crate::api::http) struct UsageCaps {
    refusals: CounterCap<[String; 3]>,
    sent: CounterCap<String>,
    read: CounterCap<String>,
}

fn add_series(family: &mut Family, label: &'static str, series: &Capped<String>, figure: usize) {
    let named = series.named.iter().map(|(name, figures)| (&**name, *figures));
    for (name, figures) in named.chain(series.rest.map(|sums| (REST, sums))) {
        family.sample(&[(label, name)], figures[figure]);
    }
}

fn largest(all: &[TenantUsage], figure: impl Fn(&TenantUsage) -> Option<u64>) -> Capped<String> {
    cap::largest(all.iter().filter_map(|it| Some((it.name.clone(), [figure(it)?, 0]))).collect())
}

pub(super) fn write(out: &mut Exposition, report: UsageReport, caps: &mut UsageCaps) {
    let UsageReport { limits, topics, users, refusals, .. } = report;
    let used = out.gauge("ringmq_limit_used", "How many there are of things that share the memory");
    limits.iter().for_each(|limit| used.sample(&[("limit", &limit.name)], limit.used));
    let size = out.gauge("ringmq_limit_size", "How many of those things there could be");
    limits.iter().for_each(|limit| size.sample(&[("limit", &limit.name)], limit.size));

    let rows = refusals.into_iter().map(|it| ([it.cause, it.topic, it.user], [it.count, 0]));
    let Capped { named, rest } = caps.refusals.cap(rows.collect());
    let family =
        out.counter("ringmq_refusals_total", "Requests refused for a quota, a limit or load");
    for ([cause, topic, user], sums) in
        named.into_iter().chain(rest.map(|it| ([REST; 3].map(String::from), it)))
    {
        family.sample(&[("cause", &cause), ("topic", &topic), ("user", &user)], sums[0]);
    }

    type Gauge = (&'static str, &'static str, fn(&TenantUsage) -> Option<u64>);
    let of_topics: [Gauge; 3] = [
        ("ringmq_unacknowledged_messages", "Popped messages that are not acknowledged", |it| {
            Some(it.unacknowledged)
        }),
        ("ringmq_dedup_keys", "Keys that de-duplication remembers", |it| Some(it.dedup_keys)),
        (
            "ringmq_dedup_window_that_fits_seconds",
            "For a topic whose window cannot be kept",
            |it| it.window_that_fits,
        ),
    ];
    for (name, help, figure) in of_topics {
        add_series(out.gauge(name, help), "topic", &largest(&topics, figure), 0);
    }
    let of_users: [Gauge; 3] = [
        ("ringmq_user_connections", "A user's connections", |it| Some(it.connections)),
        ("ringmq_user_timers", "A user's timed messages and retries", |it| Some(it.timers)),
        ("ringmq_user_transactions", "A user's open transactions", |it| Some(it.transactions)),
    ];
    for (name, help, figure) in of_users {
        add_series(out.gauge(name, help), "user", &largest(&users, figure), 0);
    }

    let flows = |flow: fn(&TenantUsage) -> Flow| {
        users.iter().map(|it| (it.name.clone(), [flow(it).messages, flow(it).bytes])).collect()
    };
    let (sent, read) = (caps.sent.cap(flows(|it| it.sent)), caps.read.cap(flows(|it| it.read)));
    for (name, help, series, figure) in [
        ("ringmq_user_sent_messages_total", "Messages that a user has sent", &sent, 0),
        ("ringmq_user_sent_bytes_total", "Bytes of those messages", &sent, 1),
        ("ringmq_user_read_messages_total", "Messages that a user has read", &read, 0),
        ("ringmq_user_read_bytes_total", "Bytes of those messages", &read, 1),
    ] {
        add_series(out.counter(name, help), "user", series, figure);
    }
}
