//! Chooses among several name servers, for the commands, the load generator and the broker.
//!
//! The server that answered last is asked first, so a dead one costs a timeout once and not on
//! every request. If it fails, each of the others is tried once, in the order of the list.

use futures_lite::future::block_on;
use std::future::ready;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The result of asking one name server.
pub enum Attempt<T, E> {
    Answered(T),
    /// An answer that is used only if no other server has a better one. A name server that has
    /// just started may not know a topic that the others know.
    Inconclusive(T),
    Failed(E),
    /// The server is known to be down, and was not asked.
    Skipped,
}

/// Remembers which name server to ask first. Servers are indexes into the caller's own list.
pub struct Failover {
    count: usize,
    preferred: AtomicUsize,
}

impl Failover {
    pub fn new(count: usize) -> Self {
        Self { count, preferred: AtomicUsize::new(0) }
    }

    /// Prefers the next server from now on, and returns its index.
    pub fn advance(&mut self) -> usize {
        let preferred = self.preferred.get_mut();
        *preferred = (*preferred + 1) % self.count.max(1);
        *preferred
    }

    /// Returns the first conclusive answer, or else the last inconclusive one. If there is
    /// neither, it returns the failures in the order in which they happened.
    pub async fn ask<T, E, F>(&self, mut attempt: impl FnMut(usize) -> F) -> Result<T, Vec<E>>
    where
        F: Future<Output = Attempt<T, E>>,
    {
        let first = self.preferred.load(Relaxed);
        let (mut inconclusive, mut failures) = (None, Vec::new());
        for index in (first..self.count).chain(0..first) {
            match attempt(index).await {
                Attempt::Answered(answer) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(answer);
                }
                Attempt::Inconclusive(answer) => inconclusive = Some(answer),
                Attempt::Failed(failure) => failures.push(failure),
                Attempt::Skipped => {}
            }
        }
        inconclusive.ok_or(failures)
    }

    /// Like [`Self::ask`], for a caller that may block and accepts any answer.
    pub fn ask_blocking<T, E>(
        &self,
        mut attempt: impl FnMut(usize) -> Result<T, E>,
    ) -> Result<T, Vec<E>> {
        block_on(
            self.ask(|index| ready(attempt(index).map_or_else(Attempt::Failed, Attempt::Answered))),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_that_answered_last_is_asked_first() {
        let failover = Failover::new(3);
        let only_second = |index| if index == 1 { Ok(index) } else { Err(index) };
        assert_eq!(failover.ask_blocking(only_second), Ok(1));
        assert_eq!(failover.ask_blocking(Err::<(), _>), Err(vec![1, 2, 0]));
    }

    #[test]
    fn an_inconclusive_answer_is_better_than_a_failure() {
        let attempt = |index| match index {
            0 => ready(Attempt::Inconclusive("no such topic")),
            _ => ready(Attempt::Failed(())),
        };
        assert_eq!(block_on(Failover::new(2).ask(attempt)), Ok("no such topic"));
    }
}
