//! Starts the two kinds of thread: executors, which never block, and helpers, which may.

use super::RuntimeError;
use super::reactor::Reactor;
use glommio::{LocalExecutorBuilder, Placement};
use std::io;
use std::time::Duration;

/// Preemption is in effect turned off, since our tasks yield by themselves. If glommio's preemption
/// timer fires just after it is armed, the executor goes to sleep with tasks ready to run.
const PREEMPT_AFTER: Duration = Duration::from_secs(86_400);
/// Helpers yield the CPU to executors, but are not starved by them.
const HELPER_NICENESS: i32 = 5;

pub struct ExecutorSettings {
    pub name: String,
    /// The CPU to pin to, and how long to spin there before sleeping.
    pub busy_poll: Option<(usize, Duration)>,
}

/// Returns once the executor runs. It runs until the process ends.
pub fn start_executor(
    settings: ExecutorSettings,
    start_tasks: impl FnOnce() + Send + 'static,
) -> Result<(), RuntimeError> {
    // Unpinned unless it spins: a pinned thread cannot move off a CPU that another program takes.
    let (placement, spin) = match settings.busy_poll {
        Some((cpu, spin)) => (Placement::Fixed(cpu), spin),
        None => (Placement::Unbound, Duration::ZERO),
    };
    let builder = LocalExecutorBuilder::new(placement).name(&settings.name).io_memory(0);
    let (started, has_started) = flume::bounded(1);
    let thread = builder.preempt_timer(PREEMPT_AFTER).spawn(move || async move {
        let reactor = Reactor::install(spin)?;
        start_tasks();
        let _ = started.send(());
        reactor.run().await;
        io::Result::Ok(())
    });
    let thread = thread.map_err(|error| RuntimeError::Executor(error.to_string()))?;
    // An executor that cannot be built says so only through `join`.
    has_started.recv().map_err(|_| {
        let ended = thread.join().unwrap_or_else(|error| Err(error.into()));
        RuntimeError::Executor(ended.err().map(|error| error.to_string()).unwrap_or_default())
    })
}

/// Starts a thread for work that blocks.
pub fn spawn_helper(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
        // On Linux this applies to the calling thread alone. It is only a preference.
        let _ = rustix::process::nice(HELPER_NICENESS);
        work();
    });
    thread.map(drop)
}
