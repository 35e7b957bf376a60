//! The event loop of an executor. It waits for sockets, the io_uring and other threads in one
//! system call.
//!
//! glommio's own wait takes about eight, one of them a `membarrier` that interrupts every other
//! CPU, and arms a poll for each read.

use super::readiness::Readiness;
use super::ring::Ring;
use super::task_table::TaskTable;
use rustix::buffer::spare_capacity;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use rustix::io::Errno;
use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::task::Waker;
use std::time::{Duration, Instant};

const EVENTS_PER_POLL: usize = 1024;
/// Tasks that keep waking each other must not shut out I/O.
const ROUNDS_PER_POLL: usize = 16;
/// The epoll keys of the io_uring and of the eventfd. Every other key is a socket's slot.
const RING_KEY: u64 = u64::MAX;
const REMOTE_KEY: u64 = u64::MAX - 1;

thread_local! {
    static REACTOR: Cell<Option<&'static Reactor>> = const { Cell::new(None) };
}

pub(super) fn on_this_thread() -> Option<&'static Reactor> {
    REACTOR.get()
}

pub(super) fn current() -> &'static Reactor {
    on_this_thread().expect("only tasks use the reactor")
}

/// Lets another thread wake one of a reactor's tasks.
pub(super) struct RemoteWaker {
    woken: flume::Sender<usize>,
    is_asleep: AtomicBool,
    event: OwnedFd,
}

impl RemoteWaker {
    pub fn wake(&self, slot: usize) {
        // The reactor is never dropped, and the counter cannot fill, so neither call fails.
        let _ = self.woken.send(slot);
        // This pairs with the fence in `Reactor::poll`: either the reactor sees the slot, or we see
        // that it is asleep.
        fence(SeqCst);
        if self.is_asleep.swap(false, SeqCst) {
            let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
        }
    }
}

pub(super) struct Reactor {
    pub tasks: TaskTable,
    pub remote: &'static RemoteWaker,
    pub sockets: Readiness,
    pub ring: Ring,
    woken: flume::Receiver<usize>,
    yielded: RefCell<Vec<Waker>>,
    /// Sockets are not watched before this time. It stays set until they have been.
    input_paused_until: Cell<Option<Instant>>,
    /// How long to spin before sleeping.
    spin: Duration,
    /// The total of the time with nothing to do.
    pub idle_time: Cell<Duration>,
}

impl Reactor {
    /// Makes this thread's reactor, which lives as long as the process.
    pub fn install(spin: Duration) -> io::Result<&'static Self> {
        let (sockets, ring) = (Readiness::new()?, Ring::new()?);
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let key = epoll::EventData::new_u64;
        epoll::add(&sockets.epoll, ring.descriptor(), key(RING_KEY), epoll::EventFlags::IN)?;
        epoll::add(&sockets.epoll, &event, key(REMOTE_KEY), epoll::EventFlags::IN)?;
        let (sender, woken) = flume::unbounded();
        let remote = RemoteWaker { woken: sender, is_asleep: AtomicBool::new(false), event };
        let reactor = Box::leak(Box::new(Self {
            tasks: TaskTable::default(),
            remote: Box::leak(Box::new(remote)),
            sockets,
            ring,
            woken,
            yielded: RefCell::default(),
            input_paused_until: Cell::default(),
            spin,
            idle_time: Cell::default(),
        }));
        REACTOR.set(Some(reactor));
        Ok(reactor)
    }

    pub fn wake_after_poll(&self, waker: Waker) {
        self.yielded.borrow_mut().push(waker);
    }

    /// Stops watching sockets until the given time. It does nothing if they have not been watched
    /// since the last pause, so that none can starve.
    pub fn pause_input(&self, until: Instant) {
        self.input_paused_until.update(|paused| paused.or(Some(until)));
    }

    /// Runs as the executor's first task. It yields while other tasks are ready, and waits for
    /// events when none is.
    pub async fn run(&self) {
        let mut events = Vec::with_capacity(EVENTS_PER_POLL);
        let (mut rounds, mut idle_since) = (0, None);
        loop {
            let has_ready_tasks = self.tasks.take_woken();
            if has_ready_tasks && let Some(since) = idle_since.take() {
                self.idle_time.update(|before| before + Instant::elapsed(&since));
            }
            if !has_ready_tasks || rounds == ROUNDS_PER_POLL {
                let is_idle = !has_ready_tasks && self.yielded.borrow().is_empty();
                let now = Instant::now();
                let may_sleep = is_idle && now >= *idle_since.get_or_insert(now) + self.spin;
                self.poll(&mut events, may_sleep, now).expect("the reactor's descriptors are open");
                rounds = 0;
            }
            if has_ready_tasks {
                rounds += 1;
                futures_lite::future::yield_now().await;
            }
        }
    }

    fn poll(
        &self,
        events: &mut Vec<epoll::Event>,
        may_sleep: bool,
        now: Instant,
    ) -> io::Result<()> {
        self.remote.is_asleep.store(may_sleep, SeqCst);
        fence(SeqCst);
        let may_sleep = may_sleep && self.woken.is_empty() && !self.ring.has_completions();
        let waited = match self.input_paused_until.get().filter(|&end| now < end) {
            Some(end) if may_sleep => self.wait_without_sockets(end - now),
            Some(_) => Ok(()),
            None => {
                self.input_paused_until.take();
                let timeout = (!may_sleep).then(Timespec::default);
                epoll::wait(&self.sockets.epoll, spare_capacity(events), timeout.as_ref()).map(drop)
            }
        };
        self.remote.is_asleep.store(false, SeqCst);
        // The kernel interrupts the wait to post a completion to the ring.
        waited.or_else(|error| if error == Errno::INTR { Ok(()) } else { Err(error) })?;

        self.ring.wake_completed();
        self.woken.try_iter().take(self.woken.len()).for_each(|slot| self.tasks.wake(slot));
        for event in events.drain(..) {
            match event.data.u64() {
                RING_KEY => {}
                REMOTE_KEY => self.clear_remote_event(),
                slot => self.sockets.notify(slot as usize, event.flags),
            }
        }
        self.yielded.borrow_mut().drain(..).for_each(Waker::wake);
        Ok(())
    }

    fn wait_without_sockets(&self, time: Duration) -> Result<(), Errno> {
        let mut sources = [self.remote.event.as_fd(), self.ring.descriptor()]
            .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        poll(&mut sources, Some(&time.try_into().unwrap_or_default()))?;
        if !sources[0].revents().is_empty() {
            self.clear_remote_event();
        }
        Ok(())
    }

    fn clear_remote_event(&self) {
        // It fails only if it is clear already.
        let _ = rustix::io::read(&self.remote.event, &mut [0; 8]);
    }
}
