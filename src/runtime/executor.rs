//! Starting threads and tasks.

use super::RuntimeError;
use glommio::{LocalExecutorBuilder, Placement};
use std::io;
use std::time::Duration;

/// glommio's default, 100 ms, is how long a wake from another core may wait behind a busy task.
const PREEMPT_AFTER: Duration = Duration::from_micros(500);
/// Helpers yield the CPU to executors, but are not starved by them.
const HELPER_NICENESS: i32 = 5;

pub struct ExecutorSettings {
    pub name: String,
    /// Memory for the buffers of direct writes.
    pub write_buffer_bytes: usize,
    /// The CPU to pin to, and how long to spin there before sleeping.
    pub busy_poll: Option<(usize, Duration)>,
}

/// Returns once the executor runs. It runs until the process ends.
pub fn start_executor(
    settings: ExecutorSettings,
    start_tasks: impl FnOnce() + Send + 'static,
) -> Result<(), RuntimeError> {
    // Unpinned unless it spins: a pinned thread cannot move off a CPU that another program takes.
    let builder = match settings.busy_poll {
        Some((cpu, spin)) => {
            LocalExecutorBuilder::new(Placement::Fixed(cpu)).spin_before_park(spin)
        }
        None => LocalExecutorBuilder::new(Placement::Unbound),
    };
    let builder = builder.name(&settings.name).io_memory(settings.write_buffer_bytes);
    let (started, has_started) = flume::bounded(1);
    let thread = builder.preempt_timer(PREEMPT_AFTER).spawn(move || async move {
        start_tasks();
        let _ = started.send(());
        std::future::pending::<()>().await;
    });
    let thread = thread.map_err(|error| RuntimeError::Executor(error.to_string()))?;
    // An executor that cannot be built says so only through `join`.
    has_started.recv().map_err(|_| {
        RuntimeError::Executor(
            thread.join().err().map(|error| error.to_string()).unwrap_or_default(),
        )
    })
}

/// Starts a task on this executor. It runs at once, up to its first wait, and ends by itself.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(task).detach();
}

/// Lets the executor's other ready tasks run first.
pub async fn yield_now() {
    futures_lite::future::yield_now().await;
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
