//! Timed messages.
//!
//! A timer is a record on its real topic that takes no queue offset. When it is due, the same
//! record is appended as a message that settles it, so one entry both delivers and ends it. Each
//! carries the due time as a property, which is why applying them reads nothing from the disk.

mod block;
mod due;
mod figures;
mod recall;
mod release;
mod service;
mod set;
mod set_ahead;
mod state;
mod turns;

pub use block::Timer;
pub(in crate::broker) use service::Timers;
pub(in crate::broker) use state::{RECALL, TIMER, TimerState, with_running_due};

pub(in crate::broker) use due::{
    asked_delay, has_relative_delay, spent_on_timer, timer_properties,
};

use crate::broker::{Broker, BrokerResult};
use crate::model::{DelayLevels, LogPosition, TopicId};
use crate::wire::waiting::Cursor;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct TimerSettings {
    pub levels: DelayLevels,
    pub max_delay: Duration,
    /// For the whole broker. Without it, only the memory limits them.
    pub max_waiting: Option<usize>,
    pub check_backs: CheckBacks,
}

/// When a producer is asked for the outcome of an open transaction.
#[derive(Clone, Copy, Debug)]
pub struct CheckBacks {
    /// Until the first, unless the message names a time of its own.
    pub first_after: Duration,
    pub interval: Duration,
    pub most: u32,
}

impl Default for CheckBacks {
    fn default() -> Self {
        Self { first_after: Duration::from_secs(6), interval: Duration::from_secs(30), most: 15 }
    }
}

impl Default for TimerSettings {
    fn default() -> Self {
        Self {
            levels: DelayLevels::default(),
            max_delay: Duration::from_secs(365 * 24 * 3600),
            max_waiting: None,
            check_backs: CheckBacks::default(),
        }
    }
}

impl TimerState {
    /// The places of the topic's next timers, and where the page after them begins.
    pub fn page_after(
        &self,
        topic: TopicId,
        after: Option<Cursor>,
        count: usize,
    ) -> (Vec<Cursor>, Option<Cursor>) {
        let after = after.map_or(Timer::MIN, |(due, at)| Timer { due, position: LogPosition(at) });
        let later = self.waiting.from(topic, after).filter(|&timer| timer != after);
        let places: Vec<_> = later.take(count).map(|it| (it.due, it.position.0)).collect();
        let next = places.get(count - 1).copied();
        (places, next)
    }
}

impl Broker {
    /// Retries that wait are among them.
    pub async fn waiting_timers(&self) -> BrokerResult<usize> {
        Ok(self.query_all(|_, cx| cx.state.timers.count()).await?.into_iter().sum())
    }
}
