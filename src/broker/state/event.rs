//! What services are told about.

use crate::broker::ConnectionId;
use crate::broker::produce::timers::Timer;
use crate::model::{LogPosition, RunningMillis, TopicId, UserId};
use crate::store::QueueKey;
use std::sync::Arc;

/// An event from the log is delivered after the whole dispatch has been applied, so the state may
/// have moved on since.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    // From the log.
    QueueGrew(QueueKey),
    /// Its settings have changed, or one of its queues has been fenced.
    TopicChanged(TopicId),
    /// The first offsets of some of the topic's queues have risen.
    Trimmed(TopicId),
    TopicDeleted(TopicId),
    GroupChanged(Arc<str>),
    GroupDeleted {
        name: Arc<str>,
        with_progress: bool,
    },
    TimerAdded(TopicId, Timer),
    /// The clock went back between a timer's send and its write. Its delay ends at this running time.
    TimerSetAhead(RunningMillis, LogPosition),
    TimerReleased,
    /// A transaction is known by the position of its half message.
    TransactionOpened(LogPosition),
    TransactionSetAside(LogPosition),
    TransactionEnded(LogPosition),
    /// Some of the user's timers or open transactions have ended.
    UserHoldsLess(UserId),

    // From the store, from connections and from other services.
    /// A sealed file may have come or gone.
    FilesChanged,
    ConnectionClosed(ConnectionId),
    ProducerJoined(Arc<str>),
    /// What the members of the group want of the topic has changed.
    FiltersChanged(TopicId, Arc<str>),
    /// A group's offset in this queue has been set from outside.
    OffsetReset(QueueKey),
    /// Waiting requests are to be answered, and all decisions logged.
    Stopping,
}

impl Event {
    /// `None` for what no user holds.
    pub(in crate::broker) fn user_holds_less(user: UserId) -> Option<Self> {
        (user != UserId::NONE).then_some(Self::UserHoldsLess(user))
    }
}
