//! Times each stage of a send. The clock is read once for a whole batch or frame, and every send in
//! it is recorded with that time.

use super::Histogram;
use super::histogram::SingleWriterCounter;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// From reading the request until the commit core starts on its frame.
    Wait,
    /// Stamping and copying the frame; with `--ack written`, the direct write too.
    Write,
    /// The disk makes the frame durable. With `--ack written` this follows the reply.
    Sync,
    /// From the end of the leader's own write until a majority of its replica set has the frame.
    Replicate,
    /// From when the frame is stored until the reply is queued for the socket.
    Reply,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Wait, Self::Write, Self::Sync, Self::Replicate, Self::Reply];

    pub fn name(self) -> &'static str {
        match self {
            Self::Wait => "wait",
            Self::Write => "write",
            Self::Sync => "sync",
            Self::Replicate => "replicate",
            Self::Reply => "reply",
        }
    }
}

/// The uptimes at which one batch passed each point.
#[derive(Clone, Copy, Debug)]
pub struct SendTimes {
    pub read: Duration,
    pub frame_started: Duration,
    /// `None` if the write did not sync.
    pub sync_started: Option<Duration>,
    /// When the leader's own write ended. `None` on a lone broker, where that is `stored`.
    pub written: Option<Duration>,
    /// When the frame was committed.
    pub stored: Duration,
}

/// The timings and counts of one executor, which is their only writer.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct CoreMetrics {
    pub(super) stages: [Histogram; Stage::ALL.len()],
    pub(super) sends: Histogram,
    /// How late the executor answered its probes.
    pub stalls: Histogram,
    /// How long the frames of a replica set's leader took to commit.
    pub(super) commits: Histogram,
    /// The uptime at which the executor answered its last probe.
    probed_at_micros: SingleWriterCounter,
    pub(super) messages_in: SingleWriterCounter,
    pub(super) messages_out: SingleWriterCounter,
    pub(super) longest_send_micros: SingleWriterCounter,
    pub(super) synced_until: SingleWriterCounter,
}

impl CoreMetrics {
    pub fn record_sends(&self, sends: u64, times: &SendTimes, replied: Duration) {
        let record = |stage: Stage, from, to: Duration| {
            self.stages[stage as usize].record(to.saturating_sub(from), sends);
        };
        record(Stage::Wait, times.read, times.frame_started);
        // The followers alone may make a majority, before the leader's write has ended.
        let written = times.written.map_or(times.stored, |written| written.min(times.stored));
        record(Stage::Write, times.frame_started, times.sync_started.unwrap_or(written));
        times.sync_started.into_iter().for_each(|from| record(Stage::Sync, from, written));
        if times.written.is_some() {
            record(Stage::Replicate, written, times.stored);
        }
        record(Stage::Reply, times.stored, replied);
        let took = replied.saturating_sub(times.read);
        self.sends.record(took, sends);
        self.longest_send_micros.set(self.longest_send_micros.get().max(took.as_micros() as u64));
    }

    /// Records a sync that no send waits for.
    pub fn record_sync(&self, took: Duration) {
        self.stages[Stage::Sync as usize].record(took, 1);
    }

    /// Records how long a leader's frame took, from its start until a majority had synced it.
    pub fn record_commit(&self, took: Duration) {
        self.commits.record(took, 1);
    }

    /// Both times are uptimes.
    pub fn record_probe(&self, due: Duration, answered: Duration) {
        self.stalls.record(answered.saturating_sub(due), 1);
        self.probed_at_micros.set(answered.as_micros() as u64);
    }

    /// The uptime at which the executor last answered a probe.
    pub fn probed_at(&self) -> Duration {
        Duration::from_micros(self.probed_at_micros.get())
    }

    /// The position up to which the log is synced. Only the commit core knows it.
    pub fn publish_synced(&self, position: u64) {
        self.synced_until.set(position);
    }

    /// How many messages the core's topics have taken in and handed out since the start.
    pub fn publish_traffic(&self, incoming: u64, outgoing: u64) {
        self.messages_in.set(incoming);
        self.messages_out.set(outgoing);
    }
}
