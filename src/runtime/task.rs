//! Tasks and their wakers.
//!
//! glommio runs the tasks, but its executor never goes idle: the [reactor](super::reactor) waits
//! in its place. So each task gets a waker that also tells the reactor, from any thread.

use super::reactor::{self, RemoteWaker};
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

struct TaskWaker {
    executor: &'static RemoteWaker,
    slot: usize,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match reactor::on_this_thread().filter(|here| std::ptr::eq(here.remote, self.executor)) {
            Some(here) => here.tasks.wake(self.slot),
            None => self.executor.wake(self.slot),
        }
    }
}

pin_project! {
    /// Wraps a future to give it our waker. An `async` block would store the future twice.
    struct Task<F> {
        #[pin]
        future: F,
        slot: Option<(usize, Waker)>,
    }
}

impl<F: Future<Output = ()>> Future for Task<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let (this, reactor) = (self.project(), reactor::current());
        let add = || {
            reactor.tasks.add(context.waker().clone(), |slot| {
                Arc::new(TaskWaker { executor: reactor.remote, slot }).into()
            })
        };
        let polled =
            this.future.poll(&mut Context::from_waker(&this.slot.get_or_insert_with(add).1));
        if let Some(slot) = this.slot.take_if(|_| polled.is_ready()) {
            reactor.tasks.remove(slot);
        }
        polled
    }
}

/// Starts a task on this executor. It runs at once, up to its first wait, and ends by itself:
/// glommio leaks a task that is cancelled.
pub fn spawn(future: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(Task { future, slot: None }).detach();
}

/// Lets the executor run its other ready tasks, and collect what I/O has finished.
pub async fn yield_now() {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        reactor::current().wake_after_poll(context.waker().clone());
        Poll::Pending
    })
    .await;
}
