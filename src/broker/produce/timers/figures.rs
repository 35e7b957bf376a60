//! How busy the timers are.

use crate::broker::{Broker, BrokerResult, Context, Services};
use crate::metrics::Reading;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct TimerFigures {
    pub added: Reading,
    pub released: Reading,
    /// How long the most overdue timer has been due.
    pub behind: Duration,
}

impl Broker {
    pub async fn timer_figures(&self) -> BrokerResult<TimerFigures> {
        let of_shard = |Services { timers, .. }: &mut Services,
                        Context { now, .. }: &mut Context<'_>| {
            let late = timers.releases.first_due().map_or(0, |due| now.wall.saturating_sub(due));
            TimerFigures {
                added: timers.added.read(now.uptime),
                released: timers.released.read(now.uptime),
                behind: Duration::from_millis(late.try_into().unwrap_or(0)),
            }
        };
        let mut all = TimerFigures::default();
        for figures in self.query_all(of_shard).await? {
            all.added += figures.added;
            all.released += figures.released;
            all.behind = all.behind.max(figures.behind);
        }
        Ok(all)
    }
}
