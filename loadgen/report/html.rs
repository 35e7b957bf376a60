//! The report as one page, with no script and nothing to fetch.

use super::chart::{self, Axis, Series};
use super::figures::{self, Table};
use super::units;
use crate::outcome::{Interval, Latency, Outcome, SweepStep};

const LATENCY: Axis = Axis { is_logarithmic: true, label: units::micros };
const RATE: Axis = Axis { is_logarithmic: false, label: units::short_count };
const TIME: Axis =
    Axis { is_logarithmic: false, label: |seconds| format!("{} s", units::three_digits(seconds)) };
/// A value of 100 is the slowest message in a hundred, so each further nine gets equal room.
const PERCENTILE: Axis = Axis {
    is_logarithmic: true,
    label: |one_in| {
        let decimals = (one_in.log10().round() as usize).saturating_sub(2);
        format!("p{:.decimals$}", 100.0 - 100.0 / one_in)
    },
};

/// The report of one outcome, or of two drawn together.
pub fn html(outcomes: &[&Outcome]) -> String {
    let labels: Vec<_> = outcomes.iter().map(|outcome| escape(&outcome.label)).collect();
    let title = labels.join(" and ");
    let introductions: String =
        outcomes.iter().map(|it| introduction(it, outcomes.len())).collect();
    let sections = match outcomes {
        [first, second] => comparison(first, second),
        _ => outcomes.iter().map(|outcome| single(outcome)).collect(),
    };
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <title>{title} · ringmq-loadgen</title><style>\n{}</style></head>\n\
         <body><h1>Load test of {title}</h1>\n{introductions}{sections}</body></html>\n",
        include_str!("report.css")
    )
}

pub fn escape(text: &str) -> String {
    let pairs = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    pairs.iter().fold(text.to_owned(), |text, (from, to)| text.replace(*from, to))
}

fn introduction(outcome: &Outcome, outcomes: usize) -> String {
    let (label, workload) = (&outcome.label, figures::workload(outcome));
    let about = match outcomes {
        1 => format!("{workload}."),
        _ => format!("{label}: {workload}. {}.", figures::heading(outcome)),
    };
    let class = if outcome.audit.passed() { "passed" } else { "failed" };
    let (about, verdict) = (escape(&about), escape(&figures::verdict(outcome)));
    format!("<p>{about}</p><p class=\"{class}\">{verdict}</p>\n")
}

fn single(outcome: &Outcome) -> String {
    let sweep = outcome.sweep.iter().map(|sweep| {
        let heading = figures::sweep_verdict(sweep);
        section(&heading, &[figures::sweep_steps(sweep)], &[], &sweep_charts(&[outcome]))
    });
    let runs = figures::runs(outcome).map(|run| {
        let tables = [figures::throughput(run), figures::percentiles(run)];
        section(&figures::heading(run), &tables, &figures::notes(run), &run_charts(&[run]))
    });
    let floor = outcome.floor.iter().map(|floor| {
        let notes = figures::floor_notes(outcome, floor);
        section(figures::FLOOR_HEADING, &[figures::floor_latencies(floor)], &notes, "")
    });
    let failover = outcome.failover.iter().map(|it| {
        let (heading, notes) = (figures::failover_heading(it), figures::failover_notes(it));
        section(&heading, &[figures::pauses(it)], &notes, "")
    });
    sweep.chain(runs).chain(failover).chain(floor).collect()
}

fn comparison(first: &Outcome, second: &Outcome) -> String {
    let charts = sweep_charts(&[first, second]) + &run_charts(&[first, second]);
    section("Side by side", &[figures::side_by_side(first, second)], &[], &charts)
}

fn section(heading: &str, tables: &[Table], notes: &[String], charts: &str) -> String {
    let tables: String = tables.iter().filter(|it| !it.is_empty()).map(table).collect();
    let note = |note: &String| format!("<p class=\"note\">{}</p>", escape(note));
    format!(
        "<h2>{}</h2>\n<div class=\"tables\">{tables}</div>{}\n<div class=\"charts\">{charts}</div>\n",
        escape(heading),
        notes.iter().map(note).collect::<String>()
    )
}

fn table(table: &Table) -> String {
    let row = |(index, row): (usize, &Vec<String>)| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let tag = if index == 0 || column == 0 { "th" } else { "td" };
            format!("<{tag}>{}</{tag}>", escape(cell))
        });
        format!("<tr>{}</tr>", cells.collect::<String>())
    };
    format!("<table>{}</table>", table.iter().enumerate().map(row).collect::<String>())
}

type Points = Vec<(f64, f64)>;

/// Two lines for each run. Colour tells runs apart, or with one run, its lines.
fn pairs(runs: &[&Outcome], lines: impl Fn(&Outcome) -> [(&str, Points); 2]) -> Vec<Series> {
    let mut all = Vec::new();
    for (run_index, run) in runs.iter().enumerate() {
        for (index, (name, points)) in lines(run).into_iter().enumerate() {
            let (name, colour) = match runs.len() {
                1 => (name.to_owned(), index),
                _ => (format!("{}: {name}", run.label), run_index),
            };
            all.push(Series { name, colour, is_dashed: index == 1, points });
        }
    }
    all
}

fn run_charts(runs: &[&Outcome]) -> String {
    let curve = |latency: &Latency| -> Points {
        let point =
            |&(percentile, micros): &(f64, u64)| (100.0 / (100.0 - percentile), micros as f64);
        latency.curve.iter().map(point).collect()
    };
    let over_time = |run: &Outcome, value: fn(&Interval) -> f64| -> Points {
        run.seconds.iter().map(|it| (it.start_seconds + it.length_seconds, value(it))).collect()
    };
    let by_percentile = pairs(runs, |run| {
        let delivery = (figures::delivery_name(run), curve(&run.end_to_end_latency_us));
        [("send", curve(&run.send_latency_us)), delivery]
    });
    let throughput = pairs(runs, |run| {
        let received = ("received", over_time(run, |it| it.received_per_second));
        [("acked", over_time(run, |it| it.acked_per_second)), received]
    });
    let send = pairs(runs, |run| {
        let median = ("p50", over_time(run, |it| it.send_p50_us as f64));
        [("p99", over_time(run, |it| it.send_p99_us as f64)), median]
    });
    let delivery = pairs(runs, |run| {
        let median = ("p50", over_time(run, |it| it.end_to_end_p50_us as f64));
        [("p99", over_time(run, |it| it.end_to_end_p99_us as f64)), median]
    });
    let delivery_title = format!("Latency over time: {}", figures::delivery_name(runs[0]));
    [
        chart::figure("Latency by percentile", PERCENTILE, LATENCY, by_percentile),
        chart::figure("Messages a second", TIME, RATE, throughput),
        chart::figure("Latency over time: send", TIME, LATENCY, send),
        chart::figure(&delivery_title, TIME, LATENCY, delivery),
    ]
    .concat()
}

fn sweep_charts(outcomes: &[&Outcome]) -> String {
    let by_rate = |outcome: &Outcome, micros: fn(&SweepStep) -> u64| -> Points {
        let steps = outcome.sweep.iter().flat_map(|sweep| &sweep.steps);
        steps.map(|step| (step.rate as f64, micros(step) as f64)).collect()
    };
    let send = pairs(outcomes, |it| {
        [("p99", by_rate(it, |it| it.send_p99_us)), ("p50", by_rate(it, |it| it.send_p50_us))]
    });
    let delivery = pairs(outcomes, |it| {
        let median = ("p50", by_rate(it, |it| it.end_to_end_p50_us));
        [("p99", by_rate(it, |it| it.end_to_end_p99_us)), median]
    });
    let rate = Axis { is_logarithmic: true, label: |it| format!("{}/s", units::short_count(it)) };
    let delivery_title = format!("Latency by rate: {}", figures::delivery_name(outcomes[0]));
    chart::figure("Latency by rate: send", rate, LATENCY, send)
        + &chart::figure(&delivery_title, rate, LATENCY, delivery)
}
