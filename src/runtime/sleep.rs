//! Sleeps and timeouts, which one thread serves for all executors. They take a lock, so use them
//! for connections and slow paths, not for each message.
//!
//! An executor with deadlines of its own would arm and cancel a kernel timer around every sleep,
//! which is several times per message.

use futures_lite::FutureExt;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::mem::replace;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

struct Timers {
    waiting: BTreeMap<(Instant, u64), Waker>,
    made: u64,
    /// When the timer thread will next wake up without being told to.
    next_check: Option<Instant>,
    has_thread: bool,
}

static TIMERS: Mutex<Timers> =
    Mutex::new(Timers { waiting: BTreeMap::new(), made: 0, next_check: None, has_thread: false });
static CHECK_EARLIER: Condvar = Condvar::new();

fn timers() -> MutexGuard<'static, Timers> {
    TIMERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the thread that serves all timers. No sleep or timeout ends without it.
pub fn start_timer_thread() -> io::Result<()> {
    if !replace(&mut timers().has_thread, true) {
        std::thread::Builder::new().name("sleepers".into()).spawn(wake_when_due)?;
    }
    Ok(())
}

fn wake_when_due() {
    loop {
        let (mut all, now) = (timers(), Instant::now());
        all.next_check = all.waiting.first_key_value().map(|first| first.0.0);
        match all.next_check {
            None => drop(CHECK_EARLIER.wait(all)),
            Some(due) if due > now => drop(CHECK_EARLIER.wait_timeout(all, due - now)),
            Some(_) => {
                let first = all.waiting.pop_first();
                drop(all);
                first.into_iter().for_each(|first| first.1.wake());
            }
        }
    }
}

/// A waker that is registered for a deadline. Dropping the handle cancels the timer.
pub(super) struct TimerHandle((Instant, u64));

impl TimerHandle {
    pub(super) fn new(due: Instant, waker: &Waker) -> Self {
        let mut all = timers();
        all.made += 1;
        let key = (due, all.made);
        all.waiting.insert(key, waker.clone());
        if all.next_check.is_none_or(|next| due < next) {
            all.next_check = Some(due);
            CHECK_EARLIER.notify_one();
        }
        Self(key)
    }
}

impl Drop for TimerHandle {
    fn drop(&mut self) {
        timers().waiting.remove(&self.0);
    }
}

pub async fn sleep(time: Duration) {
    let (due, mut timer) = (Instant::now() + time, None);
    poll_fn(|context| {
        if due <= Instant::now() {
            return Poll::Ready(());
        }
        timer = Some(TimerHandle::new(due, context.waker()));
        Poll::Pending
    })
    .await;
}

/// `None` if the time is up first. Work that is ready at once costs nothing more.
pub async fn within<T>(time: Duration, work: impl Future<Output = T>) -> Option<T> {
    let timeout = async {
        sleep(time).await;
        None
    };
    async { Some(work.await) }.or(timeout).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_lite::future::{block_on, pending};

    #[test]
    fn a_short_wait_ends_although_a_long_one_came_first() {
        start_timer_thread().unwrap();
        let (long, short) = (Duration::from_secs(3600), Duration::from_millis(20));
        let started = Instant::now();
        assert_eq!(block_on(within(short, sleep(long))), None);
        assert!(started.elapsed() >= short);
        assert_eq!(block_on(within(long, within(short, pending::<()>()))), Some(None));
    }
}
