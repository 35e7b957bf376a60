//! Starting threads and tasks.

use super::RuntimeError;
use futures_lite::future::poll_once;
use glommio::timer::Timer;
use glommio::{LocalExecutorBuilder, Placement};
use std::future::poll_fn;
use std::io;
use std::mem::replace;
use std::task::Poll;
use std::time::{Duration, Instant};

/// glommio's preemption timer must never fire. If it does just after it is armed, as when the
/// kernel runs another thread there, the executor goes to sleep with tasks ready to run. So a task
/// that could go on without waiting calls `yield_now` instead.
const PREEMPT_AFTER: Duration = Duration::from_secs(86_400);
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

/// Lets the executor run its other ready tasks, submit their I/O and collect what has finished.
///
/// glommio's own yields stay inside its task queue. A timer goes through the reactor, and one that
/// has expired by then costs no kernel timeout.
pub async fn yield_now() {
    let mut delay = Duration::from_nanos(500);
    loop {
        let mut timer = Timer::new(delay);
        let expired = Instant::now() + delay;
        if poll_once(&mut timer).await.is_none() {
            while Instant::now() <= expired {
                std::hint::spin_loop();
            }
            let mut has_waited = false;
            return poll_fn(|_| {
                if replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
        delay *= 2;
    }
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
