//! The sentences and tables that the terminal and the page both show.

use super::units::{self, byte_rate, count, micros, plural, rate, three_digits};
use crate::outcome::{Failover, Floor, Latency, Outcome, Sweep};
use crate::settings::{Mode, Protocol, Rate};

/// Rows of cells. The first row and the first column are headings.
pub type Table = Vec<Vec<String>>;

/// The runs of an outcome, in the order in which they were made.
pub fn runs(outcome: &Outcome) -> impl Iterator<Item = &Outcome> {
    [outcome.fill.as_deref(), Some(outcome), outcome.peak.as_deref()].into_iter().flatten()
}

pub fn workload(outcome: &Outcome) -> String {
    let settings = &outcome.settings;
    let mut parts = Vec::new();
    let has_sent = !is_replay(outcome) || outcome.fill.is_some();
    if has_sent {
        parts.push(format!("{} {} messages", units::size(settings.size as u64), settings.mode));
    }
    if settings.protocol == Protocol::Grpc {
        parts.push("over gRPC".to_owned());
    }
    if settings.batch > 1 {
        parts.push(format!("batches of {}", settings.batch));
    }
    let (topics, queues) = (plural(settings.topics, "topic"), plural(settings.queues, "queue"));
    parts.push(format!("{topics} of {queues}"));
    let brokers = outcome.acked_by_broker.len();
    parts.extend((brokers > 1).then(|| plural(brokers, "broker")));
    parts.extend(settings.replicas.map(|it| format!("a set of {it}")));
    parts.extend(has_sent.then(|| plural(settings.producers, "producer")));
    parts.push(plural(settings.consumers, "consumer"));
    parts.join(", ")
}

fn is_replay(run: &Outcome) -> bool {
    run.traffic.sent == 0 && run.traffic.received > 0
}

pub fn heading(run: &Outcome) -> String {
    let what = match run.settings.backlog_bytes {
        _ if is_replay(run) => "Reading the backlog".to_owned(),
        Some(bytes) => format!("Writing a backlog of {}", units::size(bytes)),
        None => match run.settings.senders {
            Some(senders) => format!("With {}", plural(senders, "synchronous sender")),
            None => format!("At {}", units::rate_setting(run.settings.rate)),
        },
    };
    format!("{what}, for {} s", three_digits(run.elapsed_seconds))
}

pub fn throughput(run: &Outcome) -> Table {
    let traffic = &run.traffic;
    let mut table = vec![cells(["", "messages", "rate", "bodies"])];
    let mut flow = |name: &str, messages, per_second, bytes| {
        table.push(vec![name.to_owned(), count(messages), rate(per_second), byte_rate(bytes)]);
    };
    if !is_replay(run) {
        flow("acked", traffic.acked, run.acked_per_second, run.acked_bytes_per_second);
    }
    if traffic.received > 0 {
        flow("received", traffic.received, run.received_per_second, run.received_bytes_per_second);
    }
    for (name, messages) in [("failed", traffic.failed), ("rolled back", traffic.rolled_back)] {
        if messages > 0 {
            table.push(cells([name, &count(messages), "", ""]));
        }
    }
    table
}

/// The kinds of latency that a run measured, with their names.
pub fn latencies(run: &Outcome) -> impl Iterator<Item = (&'static str, &Latency)> {
    let kinds = [("send", &run.send_latency_us), (delivery_name(run), &run.end_to_end_latency_us)];
    kinds.into_iter().filter(|kind| kind.1.count > 0)
}

pub fn delivery_name(run: &Outcome) -> &'static str {
    match run.settings.mode {
        Mode::Timer => "timer lateness",
        Mode::Transaction => "commit to delivery",
        _ => "end to end",
    }
}

/// Empty if nothing was timed.
pub fn percentiles(run: &Outcome) -> Table {
    let own = Some(("own lateness", &run.lateness_us)).filter(|own| own.1.count > 0);
    latency_table(latencies(run).chain(own))
}

fn latency_table<'a>(kinds: impl IntoIterator<Item = (&'static str, &'a Latency)>) -> Table {
    let row = |(name, it): (&str, &Latency)| {
        let values = [it.p50, it.p90, it.p99, it.p999, it.p9999, it.max];
        [name.to_owned()].into_iter().chain(values.map(|value| micros(value as f64))).collect()
    };
    let mut table: Table = kinds.into_iter().map(row).collect();
    if !table.is_empty() {
        table.insert(0, cells(["", "p50", "p90", "p99", "p99.9", "p99.99", "max"]));
    }
    table
}

pub const FLOOR_HEADING: &str = "This machine, with no broker";

pub fn floor_latencies(floor: &Floor) -> Table {
    let append = ("synced append", &floor.synced_append_us);
    latency_table([append, ("loopback echo", &floor.loopback_echo_us)])
}

/// The disk's bandwidth, and how close the runs came to the floor.
pub fn floor_notes(outcome: &Outcome, floor: &Floor) -> Vec<String> {
    let mut notes = vec![format!(
        "The disk takes {} of synced writes, and {} to a file that grows.",
        byte_rate(floor.synced_bytes_per_second),
        byte_rate(floor.new_blocks_bytes_per_second)
    )];
    let (append, echo) = (&floor.synced_append_us, &floor.loopback_echo_us);
    for run in runs(outcome).filter(|run| run.traffic.acked > 0) {
        let send = &run.send_latency_us;
        let times = |send: u64, least: u64| three_digits(send as f64 / least.max(1) as f64);
        notes.push(if is_queueing(run) {
            let share = 100.0 * run.acked_bytes_per_second / floor.synced_bytes_per_second;
            format!("At the highest rate, the bodies alone were {share:.0}% of the first figure.")
        } else {
            format!(
                "A send took {}× an append plus an echo at the median, and {}× at p99.",
                times(send.p50, append.p50 + echo.p50),
                times(send.p99, append.p99 + echo.p99)
            )
        });
    }
    notes
}

fn is_queueing(run: &Outcome) -> bool {
    run.settings.rate == Rate::Max && run.settings.senders.is_none() && !is_replay(run)
}

pub fn notes(run: &Outcome) -> Vec<String> {
    let mut notes: Vec<_> =
        run.errors.iter().map(|(cause, &times)| format!("{} × {cause}", count(times))).collect();
    if run.warmup.failed > 0 {
        notes.push(format!("{} of these sends were of the warm-up.", count(run.warmup.failed)));
    }
    if run.acked_by_broker.len() > 1 && !is_replay(run) {
        let shares = run.acked_by_broker.iter().map(|(name, &it)| format!("{name} {}", count(it)));
        notes.push(format!("Acknowledged by broker: {}.", Vec::from_iter(shares).join(", ")));
    }
    if is_queueing(run) {
        let window = plural(run.settings.in_flight, "request");
        notes.push(format!("Latency at this rate is mostly queueing: {window} were in flight."));
    }
    notes.push(format!(
        "The load generator used {} of CPU a message.",
        micros(run.cpu_us_per_message)
    ));
    if let Some(used) = run.broker_cpu_us_per_message {
        let who = if run.settings.replicas.is_some() { "leader" } else { "broker" };
        notes.push(format!("The {who} used {} of CPU a message.", micros(used)));
    }
    notes
}

pub fn failover_heading(failover: &Failover) -> String {
    format!("The leader was killed {}", plural(failover.pauses_us.len(), "time"))
}

/// Empty if no kill was followed by an ack.
pub fn pauses(failover: &Failover) -> Table {
    let times = [failover.pause_p50_us, failover.pause_p99_us, failover.pause_max_us];
    let [median, p99, max] = times.map(|time| micros(time as f64));
    match failover.pauses_us.is_empty() {
        true => Table::new(),
        false => {
            vec![cells(["", "p50", "p99", "max"]), cells(["to the next ack", &median, &p99, &max])]
        }
    }
}

pub fn failover_notes(failover: &Failover) -> Vec<String> {
    let list =
        |pauses: &[u64]| Vec::from_iter(pauses.iter().map(|&it| micros(it as f64))).join(", ");
    let mut notes = Vec::from_iter(failover.pauses_us.chunks(10).map(list));
    notes.iter_mut().take(1).for_each(|first| first.insert_str(0, "Each pause: "));
    if failover.read_back > 0 {
        let read = count(failover.read_back);
        notes.push(format!("Afterwards {read} messages were read back from the last leader."));
    }
    if failover.expired > 0 {
        let expired = count(failover.expired);
        notes.push(format!("Retention had deleted {expired} more; raise --retention-size."));
    }
    notes
}

pub fn verdict(outcome: &Outcome) -> String {
    let (audit, failover) = (&outcome.audit, outcome.failover.as_ref());
    let always = [
        (audit.lost, "lost"),
        (audit.duplicated, "duplicated"),
        (audit.reordered, "reordered"),
        (audit.corrupt, "corrupt"),
    ];
    let if_any = [
        (audit.early, "early"),
        (audit.resurrected, "delivered after a rollback"),
        (audit.double_locked, "queues locked twice"),
        (audit.stored_twice, "stored twice"),
        (audit.stored_though_refused, "stored although refused"),
        (audit.foreign, "skipped as not of this run"),
    ];
    let found = always.into_iter().chain(if_any.into_iter().filter(|finding| finding.0 > 0));
    let found: Vec<_> = found.map(|(times, name)| format!("{} {name}", count(times))).collect();
    let result = match () {
        () if !audit.passed() => "FAILED",
        () if outcome.interrupted => "incomplete, as the run was interrupted",
        () if failover.is_some_and(|it| it.error.is_some()) => {
            "incomplete, as the set did not recover"
        }
        () if outcome.traffic.received == 0 && failover.is_none() => {
            "of acknowledgements only, as nothing was read"
        }
        () => "passed",
    };
    format!("Audit {result}: {}.", found.join(", "))
}

pub fn sweep_verdict(sweep: &Sweep) -> String {
    let bound = micros(sweep.p99_bound_us as f64);
    match sweep.best_rate {
        Some(best) => format!("The highest rate with a p99 within {bound}: {}", rate(best as f64)),
        None => format!("No rate kept the p99 within {bound}"),
    }
}

pub fn sweep_steps(sweep: &Sweep) -> Table {
    let headings = ["rate", "acked", "failed", "send p50", "send p99", "delivery p99", "bound"];
    let rows = sweep.steps.iter().map(|step| {
        vec![
            rate(step.rate as f64),
            rate(step.acked_per_second),
            count(step.failed),
            micros(step.send_p50_us as f64),
            micros(step.send_p99_us as f64),
            micros(step.end_to_end_p99_us as f64),
            if step.kept_bound { "kept" } else { "missed" }.to_owned(),
        ]
    });
    [cells(headings)].into_iter().chain(rows).collect()
}

/// The figures that either run has, with the second as a multiple of the first.
pub fn side_by_side(first: &Outcome, second: &Outcome) -> Table {
    type Figure = (&'static str, fn(&Outcome) -> f64, fn(f64) -> String);
    let whole = |value: f64| count(value as u64);
    let best_rate =
        |it: &Outcome| it.sweep.as_ref().and_then(|it| it.best_rate).unwrap_or(0) as f64;
    let figures: [Figure; 13] = [
        ("acked", |it| it.acked_per_second, rate),
        ("received", |it| it.received_per_second, rate),
        ("highest rate", |it| it.peak.as_ref().map_or(0.0, |peak| peak.acked_per_second), rate),
        ("best rate of the sweep", best_rate, rate),
        ("failed", |it| it.traffic.failed as f64, whole),
        ("send p50", |it| it.send_latency_us.p50 as f64, micros),
        ("send p99", |it| it.send_latency_us.p99 as f64, micros),
        ("send p99.9", |it| it.send_latency_us.p999 as f64, micros),
        ("send max", |it| it.send_latency_us.max as f64, micros),
        ("end to end p50", |it| it.end_to_end_latency_us.p50 as f64, micros),
        ("end to end p99", |it| it.end_to_end_latency_us.p99 as f64, micros),
        ("end to end p99.9", |it| it.end_to_end_latency_us.p999 as f64, micros),
        ("end to end max", |it| it.end_to_end_latency_us.max as f64, micros),
    ];
    let mut table = vec![cells(["", &first.label, &second.label, "second ÷ first"])];
    for (name, value, show) in figures {
        let (a, b) = (value(first), value(second));
        let shown = |value| if value > 0.0 { show(value) } else { "–".to_owned() };
        let ratio = if a * b > 0.0 { format!("{}×", three_digits(b / a)) } else { String::new() };
        if a + b > 0.0 {
            table.push(vec![name.to_owned(), shown(a), shown(b), ratio]);
        }
    }
    table
}

fn cells<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(str::to_owned).into()
}
