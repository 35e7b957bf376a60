//! Keeps a sample for each second of the last ten minutes, so that the console can show a spike
//! that is already over.

use super::{CoreMetrics, Distribution, Stage};
use serde::Serialize;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const SAMPLES: usize = 600;

/// The sums over all cores since the start.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub stages: [Distribution; Stage::ALL.len()],
    pub sends: Distribution,
    pub stalls: Distribution,
    pub commits: Distribution,
    pub messages_in: u64,
    pub messages_out: u64,
}

impl Totals {
    pub(super) fn add(&mut self, core: &CoreMetrics) {
        self.stages.iter_mut().zip(&core.stages).for_each(|(sum, stage)| sum.add(stage));
        self.sends.add(&core.sends);
        self.stalls.add(&core.stalls);
        self.commits.add(&core.commits);
        self.messages_in += core.messages_in.get();
        self.messages_out += core.messages_out.get();
    }
}

#[derive(Debug, Serialize)]
pub struct Sample {
    /// The end of the sampled second, in milliseconds since 1970.
    pub time: i64,
    pub in_per_second: f64,
    pub out_per_second: f64,
    /// The median, the 99th percentile and the maximum, of all that was timed in this second.
    pub micros: BTreeMap<&'static str, [u64; 3]>,
}

impl Sample {
    pub fn between(earlier: &Totals, later: &Totals, length: Duration, time: i64) -> Self {
        let stages = Stage::ALL.map(|stage| {
            (stage.name(), later.stages[stage as usize].since(&earlier.stages[stage as usize]))
        });
        let others = [
            ("send", later.sends.since(&earlier.sends)),
            ("stall", later.stalls.since(&earlier.stalls)),
        ];
        let summarize = |(name, times): (_, Distribution)| {
            let micros = |share| Some(times.quantile(share)?.as_micros() as u64);
            Some((name, [micros(0.5)?, micros(0.99)?, micros(1.0)?]))
        };
        let rate = |count: u64| (count as f64 / length.as_secs_f64() * 10.0).round() / 10.0;
        Self {
            time,
            // The counts start again when a member of a replica set reopens its store.
            in_per_second: rate(later.messages_in.saturating_sub(earlier.messages_in)),
            out_per_second: rate(later.messages_out.saturating_sub(earlier.messages_out)),
            micros: stages.into_iter().chain(others).filter_map(summarize).collect(),
        }
    }
}

/// The recent samples. Only helper threads take this lock.
#[derive(Default)]
pub struct History(Mutex<VecDeque<Arc<Sample>>>);

impl History {
    fn samples(&self) -> MutexGuard<'_, VecDeque<Arc<Sample>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, sample: Sample) {
        let mut samples = self.samples();
        if samples.len() == SAMPLES {
            samples.pop_front();
        }
        samples.push_back(Arc::new(sample));
    }

    pub fn after(&self, time: i64) -> Vec<Arc<Sample>> {
        self.samples().iter().filter(|sample| sample.time > time).cloned().collect()
    }
}
