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
    /// From when the frame is stored until the reply is queued for the socket.
    Reply,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Wait, Self::Write, Self::Sync, Self::Reply];

    pub fn name(self) -> &'static str {
        match self {
            Self::Wait => "wait",
            Self::Write => "write",
            Self::Sync => "sync",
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
        record(Stage::Write, times.frame_started, times.sync_started.unwrap_or(times.stored));
        times.sync_started.into_iter().for_each(|from| record(Stage::Sync, from, times.stored));
        record(Stage::Reply, times.stored, replied);
        let took = replied.saturating_sub(times.read);
        self.sends.record(took, sends);
        self.longest_send_micros.set(self.longest_send_micros.get().max(took.as_micros() as u64));
    }

    /// Records a sync that no send waits for.
    pub fn record_sync(&self, took: Duration) {
        self.stages[Stage::Sync as usize].record(took, 1);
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
