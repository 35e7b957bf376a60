//! A thread for what would stall an executor: sorting and printing long lists, and reading files.

use super::reply::Failure;
use crate::broker::BrokerError;
use crate::runtime;
use futures_channel::oneshot;
use std::io;

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct BlockingPool(flume::Sender<Job>);

/// This is more than the requests that are served at once, so only abandoned jobs can fill the
/// queue.
const JOBS_WAITING: usize = 64;

impl BlockingPool {
    pub fn start() -> io::Result<Self> {
        let (sender, jobs) = flume::bounded::<Job>(JOBS_WAITING);
        runtime::spawn_helper("http", move || jobs.iter().for_each(|job| job()))?;
        Ok(Self(sender))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, result) = oneshot::channel();
        let job = Box::new(move || drop(sender.send(work())));
        self.0.try_send(job).map_err(|_| Failure::busy())?;
        Ok(result.await.map_err(|_| BrokerError::Stopping)?)
    }
}
