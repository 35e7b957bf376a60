//! Prints the final report as plain text.

use ringmq::cli::columns::{Column, align};

use super::figures::{self, Table};
use crate::outcome::Outcome;

pub fn summary(outcome: &Outcome) -> String {
    let mut text = format!("\n{}: {}\n", outcome.label, figures::workload(outcome));
    if let Some(sweep) = &outcome.sweep {
        text += &format!("\n{}\n", figures::sweep_verdict(sweep));
        text += &columns(&figures::sweep_steps(sweep));
    }
    for run in figures::runs(outcome) {
        text += &format!("\n{}\n", figures::heading(run));
        text += &columns(&figures::throughput(run));
        text += &columns(&figures::percentiles(run));
        text.extend(figures::notes(run).iter().map(|note| format!("  {note}\n")));
    }
    if let Some(failover) = &outcome.failover {
        text += &format!("\n{}\n", figures::failover_heading(failover));
        text += &columns(&figures::pauses(failover));
        text.extend(figures::failover_notes(failover).iter().map(|note| format!("  {note}\n")));
    }
    if let Some(floor) = &outcome.floor {
        text += &format!("\n{}\n", figures::FLOOR_HEADING);
        text += &columns(&figures::floor_latencies(floor));
        text.extend(figures::floor_notes(outcome, floor).iter().map(|note| format!("  {note}\n")));
    }
    text + &format!("\n{}\n", figures::verdict(outcome))
}

pub fn comparison(first: &Outcome, second: &Outcome) -> String {
    let describe = |it: &Outcome| {
        let (workload, heading) = (figures::workload(it), figures::heading(it));
        format!("{}: {workload}. {heading}.\n  {}\n", it.label, figures::verdict(it))
    };
    let table = columns(&figures::side_by_side(first, second));
    format!("{}{}\n{table}", describe(first), describe(second))
}

fn columns(table: &Table) -> String {
    let heading = Column { is_right_aligned: false, min_width: 12 };
    let figures = std::iter::repeat_with(|| Column { is_right_aligned: true, min_width: 8 });
    let lines = align(table, [heading].into_iter().chain(figures));
    lines.iter().map(|line| format!("  {line}\n")).collect()
}
