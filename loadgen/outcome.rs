//! The result of a run, as `--json` writes it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings::Settings;

/// Counts of traffic and all latencies cover the messages that were due after the warm-up.
/// The audit covers the warm-up too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub label: String,
    pub settings: Settings,
    /// Whether a signal cut the run short.
    pub interrupted: bool,
    #[serde(flatten)]
    pub traffic: Traffic,
    #[serde(flatten)]
    pub audit: Findings,
    /// When the warm-up ended, for matching the run with other records.
    #[serde(default)]
    pub measured_from_unix_seconds: f64,
    /// From the end of the warm-up to the last acknowledgement; in a replay, the last message.
    pub elapsed_seconds: f64,
    pub acked_per_second: f64,
    pub received_per_second: f64,
    /// Bytes of bodies.
    pub acked_bytes_per_second: f64,
    pub received_bytes_per_second: f64,
    /// From when a send was due to its acknowledgement, or to its timeout.
    pub send_latency_us: Latency,
    /// To a consumer: from when the send was due, a timer was due, or a transaction was committed.
    pub end_to_end_latency_us: Latency,
    /// How long after its time the load generator got to a send. The latencies include it.
    pub lateness_us: Latency,
    /// The load generator's own CPU time after the warm-up.
    pub cpu_seconds: f64,
    pub cpu_us_per_message: f64,
    /// The same for its own broker, or for the leader of its own set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broker_cpu_us_per_message: Option<f64>,
    pub warmup: Traffic,
    /// Each broker's part of `acked`.
    #[serde(default)]
    pub acked_by_broker: BTreeMap<String, u64>,
    /// How often each thing went wrong, by cause.
    pub errors: BTreeMap<String, u64>,
    /// Each second, by when the acknowledgement or the message arrived.
    pub seconds: Vec<Interval>,
    /// The same for each ten seconds.
    pub windows: Vec<Interval>,
    /// The run at the highest rate that follows when no rate is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak: Option<Box<Outcome>>,
    /// The writing of a backlog. The figures above are then those of reading it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fill: Option<Box<Outcome>>,
    /// A sweep's steps. The figures above are then those of its best step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Sweep>,
    /// Known only if the broker is our own, or a folder on its disk is named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor: Option<Floor>,
    /// The kills of `--kill-leader`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Failover {
    /// From each kill to the next ack, in the order of the kills.
    pub pauses_us: Vec<u64>,
    pub pause_p50_us: u64,
    pub pause_p99_us: u64,
    pub pause_max_us: u64,
    /// The messages that the last leader held afterwards, each of which was checked.
    pub read_back: u64,
    /// The acknowledged messages that retention had deleted by then.
    pub expired: u64,
    /// Why the kills or the reading back ended early.
    pub error: Option<String>,
}

/// What the machine does with no broker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Floor {
    /// A direct write of 4 KiB, and its sync.
    pub synced_append_us: Latency,
    /// 1 KiB over TCP, there and back.
    pub loopback_echo_us: Latency,
    /// Synced writes of 4 MiB, to blocks that were written before.
    pub synced_bytes_per_second: f64,
    /// The same, to a file that grows.
    pub new_blocks_bytes_per_second: f64,
}

/// Counts of messages. Unless a run is interrupted, `sent` is `acked` plus `failed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// Every message that fell due, even if the broker never took it off the connection.
    pub sent: u64,
    pub acked: u64,
    /// Refused, timed out, or cut off with its connection.
    pub failed: u64,
    /// Distinct, intact messages.
    pub received: u64,
    pub rolled_back: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// Acknowledged, and never delivered.
    pub lost: u64,
    /// Delivered again. The protocol allows it, so it does not fail the audit.
    pub duplicated: u64,
    /// Out of the order that the acknowledgements promised.
    pub reordered: u64,
    /// Delivered with other bytes, or from another queue.
    pub corrupt: u64,
    /// Timers delivered before their time.
    pub early: u64,
    /// Delivered although rolled back.
    pub resurrected: u64,
    /// Queue locks that a second client was given too.
    pub double_locked: u64,
    /// In the log twice after `--kill-leader`, although sent once.
    #[serde(default)]
    pub stored_twice: u64,
    /// In the log after `--kill-leader`, although its send was refused.
    #[serde(default)]
    pub stored_though_refused: u64,
    /// Messages of other runs or programs, which are skipped.
    pub foreign: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    pub count: u64,
    pub mean: f64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub p9999: u64,
    pub max: u64,
    /// Pairs of a percentile and its latency, for charts.
    pub curve: Vec<(f64, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interval {
    /// Counted from the end of the warm-up.
    pub start_seconds: f64,
    pub length_seconds: f64,
    pub acked_per_second: f64,
    pub received_per_second: f64,
    pub failed: u64,
    pub send_p50_us: u64,
    pub send_p99_us: u64,
    pub send_max_us: u64,
    pub end_to_end_p50_us: u64,
    pub end_to_end_p99_us: u64,
    pub end_to_end_max_us: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    pub p99_bound_us: u64,
    /// The highest rate that kept the bound, if any did.
    pub best_rate: Option<u64>,
    /// In order of rate.
    pub steps: Vec<SweepStep>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SweepStep {
    pub rate: u64,
    pub acked_per_second: f64,
    pub failed: u64,
    pub send_p50_us: u64,
    pub send_p99_us: u64,
    pub end_to_end_p50_us: u64,
    pub end_to_end_p99_us: u64,
    pub kept_bound: bool,
}

impl Failover {
    pub fn of(pauses: Vec<Duration>) -> Self {
        let pauses_us = Vec::from_iter(pauses.iter().map(|pause| pause.as_micros() as u64));
        let mut sorted = pauses_us.clone();
        sorted.sort_unstable();
        // The shortest time that this many pauses in a hundred kept.
        let [pause_p50_us, pause_p99_us, pause_max_us] = [50, 99, 100].map(|percent| {
            let rank = (sorted.len() * percent).div_ceil(100);
            sorted.get(rank.saturating_sub(1)).copied().unwrap_or(0)
        });
        Self { pauses_us, pause_p50_us, pause_p99_us, pause_max_us, ..Self::default() }
    }
}

impl Traffic {
    pub fn add(&mut self, other: &Self) {
        self.sent += other.sent;
        self.acked += other.acked;
        self.failed += other.failed;
        self.received += other.received;
        self.rolled_back += other.rolled_back;
    }
}

impl Findings {
    pub fn add(&mut self, other: &Self) {
        self.lost += other.lost;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.corrupt += other.corrupt;
        self.early += other.early;
        self.resurrected += other.resurrected;
        self.double_locked += other.double_locked;
        self.stored_twice += other.stored_twice;
        self.stored_though_refused += other.stored_though_refused;
        self.foreign += other.foreign;
    }

    /// Whether the broker kept every promise.
    pub fn passed(&self) -> bool {
        let Self { lost, reordered, corrupt, early, resurrected, double_locked, .. } = *self;
        let unwanted = self.stored_twice + self.stored_though_refused;
        lost + reordered + corrupt + early + resurrected + double_locked + unwanted == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_p99_of_a_hundred_pauses_leaves_out_only_the_longest() {
        let it = Failover::of((1..=100).rev().map(Duration::from_micros).collect());
        assert_eq!((it.pause_p50_us, it.pause_p99_us, it.pause_max_us), (50, 99, 100));
        assert_eq!(Failover::of(Vec::new()).pause_max_us, 0);
    }
}
