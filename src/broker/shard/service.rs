//! What a feature implements to decide, to wait and to keep deadlines.

use super::context::Context;
use crate::broker::Event;
use std::time::Duration;

/// The part of a feature that is not in the log. It may be dropped at any time, so it must answer
/// a request only once all that the answer promises is committed.
pub(in crate::broker) trait Service {
    /// Runs once the state holds every entry that earlier services have appended.
    fn start(cx: &mut Context<'_>) -> Self;

    fn on_event(&mut self, _cx: &mut Context<'_>, _event: &Event) {}

    /// Tells `cx.usage` how much of the shared memory the feature holds. It is called after each turn.
    fn publish_usage(&self, _cx: &Context<'_>) {}

    /// The uptime at which `tick` has work.
    fn next_deadline(&self, _cx: &Context<'_>) -> Option<Duration> {
        None
    }

    /// Does a bounded amount of the work that is due. It is also called for others' deadlines.
    fn tick(&mut self, _cx: &mut Context<'_>) {}
}

/// For a feature that needs no service.
impl Service for () {
    fn start(_: &mut Context<'_>) {}
}
