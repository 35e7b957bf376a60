//! The thread that probes the executors for stalls, and takes the samples that the console charts.

use crate::metrics::{CoreMetrics, Metrics, Sample};
use crate::runtime::{Clock, Inbox};
use flume::{Receiver, Sender};
use std::sync::Arc;
use std::time::Duration;

const PROBE_WHEN_BUSY: Duration = Duration::from_millis(20);
/// An idle broker is probed less often, since each probe wakes every executor.
const PROBE_WHEN_IDLE: Duration = Duration::from_millis(250);
const PROBES_WAITING: usize = 256;
const SAMPLE_EVERY: Duration = Duration::from_secs(1);

/// A probe carries the uptime at which it was due, so a pause of the whole process counts as a
/// stall.
pub(super) fn probe_channel() -> (Sender<Duration>, Receiver<Duration>) {
    flume::bounded(PROBES_WAITING)
}

pub(super) async fn answer_probes(
    probes: Receiver<Duration>,
    core: Arc<CoreMetrics>,
    clock: Clock,
) {
    let probes = Inbox::new(probes);
    while let Some(due) = probes.next().await {
        core.record_probe(due, clock.uptime());
    }
}

/// Must run at the executors' priority, or its own delays would be taken for theirs.
pub(super) fn run(metrics: &Metrics, executors: &[Sender<Duration>], clock: Clock) {
    let (mut sampled, mut sampled_at) = (metrics.totals(), clock.uptime());
    let mut pause = PROBE_WHEN_IDLE;
    loop {
        let due = clock.uptime() + pause;
        std::thread::sleep(pause);
        for executor in executors {
            // A full channel already holds the proof of the stall.
            let _ = executor.try_send(due);
        }
        let now = clock.now();
        if now.uptime >= sampled_at + SAMPLE_EVERY {
            let totals = metrics.totals();
            let sample = Sample::between(&sampled, &totals, now.uptime - sampled_at, now.wall);
            let is_busy = sample.in_per_second + sample.out_per_second > 0.0;
            pause = if is_busy { PROBE_WHEN_BUSY } else { PROBE_WHEN_IDLE };
            metrics.end_second(&totals);
            metrics.history.push(sample);
            (sampled, sampled_at) = (totals, now.uptime);
        }
    }
}
