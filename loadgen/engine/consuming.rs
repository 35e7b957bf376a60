//! What the event loop needs from a thread's consumers, whichever protocol they speak.

use super::connection::Connection;
use super::context::WorkerContext;
use crate::audit::BacklogAudit;
use crate::cluster::{Broker, Queue};
use crate::measure::{MILLISECOND, Nanos};

pub const ERROR_BACKOFF: Nanos = 100 * MILLISECOND;

/// One thread's consumers, of either protocol.
pub trait Consuming: Send {
    fn connections(&self) -> &[Connection];

    fn connections_mut(&mut self) -> &mut [Connection];

    /// Adopts the current brokers and this thread's current queues.
    fn follow(&mut self, brokers: &[Broker], queues: &[Queue]);

    /// Writes the requests that can be made now.
    fn write_requests(&mut self, context: &WorkerContext, now: Nanos);

    /// When to call `write_requests` again, unless a response comes first. Call it after flushing.
    fn next_wake(&self) -> Option<Nanos>;

    fn read(&mut self, connection: usize, context: &mut WorkerContext, now: Nanos);

    /// Asks again for what was in flight on a connection that broke.
    fn note_failures(&mut self, context: &mut WorkerContext);

    fn housekeeping(&mut self, context: &mut WorkerContext, now: Nanos);

    /// The time of the last new message, or when `--replay-rate` next allows a pull if that is
    /// later.
    fn last_progress(&self) -> Nanos;

    /// Only a replay reads up to fixed end offsets.
    fn has_reached_every_end(&self) -> bool {
        false
    }

    fn backlog(&mut self) -> Option<&mut BacklogAudit> {
        None
    }
}
