//! Calls a function when a state machine's next deadline is reached.

use super::Clock;
use super::sleep::TimerHandle;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

struct CallbackWaker<F>(F);

impl<F: Fn()> Wake for CallbackWaker<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

pub struct Alarm {
    clock: Clock,
    waker: Waker,
    armed: Option<(Duration, TimerHandle)>,
}

impl Alarm {
    pub fn new(clock: Clock, ring: impl Fn() + Send + Sync + 'static) -> Self {
        Self { clock, waker: Arc::new(CallbackWaker(ring)).into(), armed: None }
    }

    /// Makes the alarm ring no later than `deadline`. It may ring earlier, for a deadline that has
    /// since been put off. Deadlines rarely move closer, so most calls cost nothing.
    pub fn ring_by(&mut self, deadline: Option<Duration>, now: Duration) {
        self.armed.take_if(|armed| armed.0 <= now);
        let is_sooner = |new: &Duration| self.armed.as_ref().is_none_or(|armed| *new < armed.0);
        if let Some(deadline) = deadline.filter(is_sooner) {
            let timer =
                self.clock.instant_at(deadline).map(|due| TimerHandle::new(due, &self.waker));
            self.armed = timer.map(|timer| (deadline, timer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_rings_for_the_sooner_deadline_and_can_be_set_again() {
        crate::runtime::start_timer_thread().unwrap();
        let (clock, (ring, rings)) = (Clock::start(), flume::unbounded());
        let mut alarm = Alarm::new(clock, move || ring.send(clock.uptime()).unwrap());
        for _ in 0..2 {
            let now = clock.uptime();
            let soon = now + Duration::from_millis(5);
            for deadline in [Duration::MAX, now + Duration::from_secs(3600), soon] {
                alarm.ring_by(Some(deadline), now);
            }
            assert!(rings.recv_timeout(Duration::from_secs(60)).unwrap() >= soon);
        }
    }
}
