//! Finds the highest rate that keeps a bound on the p99: doubling, and then bisecting.

use std::time::Duration;

use anyhow::Result;

use crate::outcome::{Findings, Outcome, Sweep, SweepStep};

const BISECTIONS: usize = 3;
const MAX_STEPS: usize = 24;
/// A step must also achieve this share of its rate.
const MIN_ACHIEVED: f64 = 0.95;

/// Returns the best step's outcome, or else the first's, with the audit of all of them.
pub fn run(
    first_rate: u64,
    bound: Duration,
    mut run_step: impl FnMut(u64) -> Result<Outcome>,
) -> Result<Outcome> {
    let p99_bound_us = bound.as_micros() as u64;
    let (mut steps, mut audit) = (Vec::new(), Findings::default());
    let (mut best, mut rate) = (None, first_rate);
    let interrupted = loop {
        let outcome = run_step(rate)?;
        let (step, interrupted) = (evaluate(rate, &outcome, p99_bound_us), outcome.interrupted);
        audit.add(&outcome.audit);
        if best.is_none() || (step.kept_bound && !interrupted) {
            best = Some(outcome);
        }
        steps.extend((!interrupted).then_some(step));
        match next_rate(&steps) {
            Some(next) if !interrupted && audit.passed() => rate = next,
            _ => break interrupted,
        }
    };
    steps.sort_by_key(|step| step.rate);
    let sweep = Some(Sweep { p99_bound_us, best_rate: best_rate(&steps), steps });
    Ok(Outcome { audit, interrupted, sweep, ..best.expect("one step has run") })
}

fn evaluate(rate: u64, outcome: &Outcome, p99_bound_us: u64) -> SweepStep {
    let (send, end_to_end) = (&outcome.send_latency_us, &outcome.end_to_end_latency_us);
    SweepStep {
        rate,
        acked_per_second: outcome.acked_per_second,
        failed: outcome.traffic.failed,
        send_p50_us: send.p50,
        send_p99_us: send.p99,
        end_to_end_p50_us: end_to_end.p50,
        end_to_end_p99_us: end_to_end.p99,
        kept_bound: send.p99.max(end_to_end.p99) <= p99_bound_us
            && outcome.traffic.failed == 0
            && outcome.acked_per_second >= rate as f64 * MIN_ACHIEVED,
    }
}

fn best_rate(steps: &[SweepStep]) -> Option<u64> {
    steps.iter().filter(|step| step.kept_bound).map(|step| step.rate).max()
}

/// One miss may be a hiccup, so the doubling goes on until a second, or until a rate is not met.
fn next_rate(steps: &[SweepStep]) -> Option<u64> {
    let best = best_rate(steps);
    let misses: Vec<_> = steps.iter().filter(|step| Some(step.rate) > best).collect();
    let highest = steps.iter().map(|step| step.rate).max()?;
    let is_saturated = |step: &&SweepStep| step.acked_per_second < step.rate as f64 * MIN_ACHIEVED;
    if steps.len() >= MAX_STEPS {
        return None;
    }
    if misses.len() < 2 && !misses.iter().any(is_saturated) {
        return Some(highest * 2);
    }
    let (low, high) = (best?, misses.iter().map(|step| step.rate).min()?);
    (high - low > (low >> BISECTIONS).max(1)).then_some(low.midpoint(high))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates_tried(keeps_bound: impl Fn(u64) -> bool) -> Vec<u64> {
        let (mut steps, mut next) = (Vec::new(), Some(1000));
        while let Some(rate) = next {
            let (acked_per_second, kept_bound) = (rate as f64, keeps_bound(rate));
            steps.push(SweepStep { rate, acked_per_second, kept_bound, ..SweepStep::default() });
            next = next_rate(&steps);
        }
        steps.iter().map(|step| step.rate).collect()
    }

    #[test]
    fn a_sweep_closes_in_on_the_limit_past_a_hiccup() {
        let tried = rates_tried(|rate| rate != 2000 && rate <= 5600);
        assert_eq!(tried, [1000, 2000, 4000, 8000, 16_000, 6000, 5000, 5500]);
    }

    #[test]
    fn a_sweep_gives_up_when_no_rate_keeps_the_bound() {
        assert_eq!(rates_tried(|_| false), [1000, 2000]);
    }
}
