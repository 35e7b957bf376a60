//! What the event loop needs from a thread's consumers, whichever protocol they speak.

use super::context::Books;
use super::link::Link;
use crate::audit::BacklogAudit;
use crate::cluster::{Broker, Queue};
use crate::measure::{MILLISECOND, Nanos};

pub const REST_AFTER_ERROR: Nanos = 100 * MILLISECOND;

/// One thread's consumers, of either protocol.
pub trait Consuming: Send {
    fn links(&self) -> &[Link];

    fn links_mut(&mut self) -> &mut [Link];

    /// Adopts the current brokers and this thread's current queues.
    fn follow(&mut self, brokers: &[Broker], queues: &[Queue]);

    /// Writes the requests that can be made now.
    fn ask(&mut self, books: &Books, now: Nanos);

    /// When to call `ask` again, unless a response comes first. Call it after flushing.
    fn next_wake(&self) -> Option<Nanos>;

    fn read(&mut self, link: usize, books: &mut Books, now: Nanos);

    /// Asks again for what was in flight on a connection that broke.
    fn note_failures(&mut self, books: &mut Books);

    fn do_chores(&mut self, books: &mut Books, now: Nanos);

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
