//! Waits and timeouts, kept by one thread for all executors. They take a lock, so they are for
//! connections and slow paths, not for each message.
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

struct Sleepers {
    waiting: BTreeMap<(Instant, u64), Waker>,
    made: u64,
    /// When the thread looks again by itself.
    next_look: Option<Instant>,
    has_thread: bool,
}

static SLEEPERS: Mutex<Sleepers> =
    Mutex::new(Sleepers { waiting: BTreeMap::new(), made: 0, next_look: None, has_thread: false });
static LOOK_EARLIER: Condvar = Condvar::new();

fn sleepers() -> MutexGuard<'static, Sleepers> {
    SLEEPERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Without this call, no wait ends.
pub fn start_sleepers() -> io::Result<()> {
    if !replace(&mut sleepers().has_thread, true) {
        std::thread::Builder::new().name("sleepers".into()).spawn(wake_when_due)?;
    }
    Ok(())
}

fn wake_when_due() {
    loop {
        let (mut all, now) = (sleepers(), Instant::now());
        all.next_look = all.waiting.first_key_value().map(|first| first.0.0);
        match all.next_look {
            None => drop(LOOK_EARLIER.wait(all)),
            Some(due) if due > now => drop(LOOK_EARLIER.wait_timeout(all, due - now)),
            Some(_) => {
                let first = all.waiting.pop_first();
                drop(all);
                first.into_iter().for_each(|first| first.1.wake());
            }
        }
    }
}

/// A promise to wake, for as long as this lives.
pub(super) struct Booking((Instant, u64));

impl Booking {
    pub(super) fn new(due: Instant, waker: &Waker) -> Self {
        let mut all = sleepers();
        all.made += 1;
        let key = (due, all.made);
        all.waiting.insert(key, waker.clone());
        if all.next_look.is_none_or(|next| due < next) {
            all.next_look = Some(due);
            LOOK_EARLIER.notify_one();
        }
        Self(key)
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        sleepers().waiting.remove(&self.0);
    }
}

pub async fn sleep(time: Duration) {
    let (due, mut booking) = (Instant::now() + time, None);
    poll_fn(|context| {
        if due <= Instant::now() {
            return Poll::Ready(());
        }
        booking = Some(Booking::new(due, context.waker()));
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
        start_sleepers().unwrap();
        let (long, short) = (Duration::from_secs(3600), Duration::from_millis(20));
        let started = Instant::now();
        assert_eq!(block_on(within(short, sleep(long))), None);
        assert!(started.elapsed() >= short);
        assert_eq!(block_on(within(long, within(short, pending::<()>()))), Some(None));
    }
}
