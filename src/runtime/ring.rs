//! An executor's io_uring, for the operations on the log's file.

use io_uring::{IoUring, squeue};
use slab::Slab;
use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::task::{Poll, Waker};
use std::time::Duration;

/// Each operation is submitted as it is queued, and few are in flight.
const ENTRIES: u32 = 16;
const PAUSE_AFTER_SHORTAGE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Operation {
    result: Option<i32>,
    waiter: Option<Waker>,
}

pub(super) struct Ring {
    ring: RefCell<IoUring>,
    operations: RefCell<Slab<Operation>>,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        Ok(Self { ring: RefCell::new(IoUring::new(ENTRIES)?), operations: RefCell::default() })
    }

    /// Readable while there are completions.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: `self` keeps the descriptor open for as long as it is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.ring.borrow().as_raw_fd()) }
    }

    /// Runs an operation, and gives `held` back once the kernel is done with it. If the future is
    /// dropped earlier, `held` is leaked.
    ///
    /// # Safety
    /// All memory and descriptors that `entry` names must stay valid for as long as `held` lives.
    pub async unsafe fn run<T>(&self, entry: squeue::Entry, held: T) -> (io::Result<usize>, T) {
        let held = ManuallyDrop::new(held);
        let key = self.operations.borrow_mut().insert(Operation::default());
        // SAFETY: the caller's promise, and `held` is not dropped before the completion.
        let pushed =
            unsafe { self.ring.borrow_mut().submission().push(&entry.user_data(key as u64)) };
        pushed.expect("fewer tasks use the ring than it has entries");
        while let Err(error) = self.submit() {
            // The entry stays queued, and may still run, so the caller cannot be given an error.
            let is_passing = matches!(
                error.raw_os_error(),
                Some(libc::EAGAIN | libc::EBUSY | libc::EINTR | libc::ENOMEM)
            );
            assert!(is_passing, "the kernel refuses operations on the log: {error}");
            super::warn_rarely!("cannot start an operation on the log yet: {error}");
            super::sleep(PAUSE_AFTER_SHORTAGE).await;
        }
        let result = poll_fn(|context| {
            let operation = &mut self.operations.borrow_mut()[key];
            operation.waiter = Some(context.waker().clone());
            operation.result.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        self.operations.borrow_mut().remove(key);
        let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        (result, ManuallyDrop::into_inner(held))
    }

    fn submit(&self) -> io::Result<usize> {
        self.ring.borrow().submit()
    }

    pub fn has_completions(&self) -> bool {
        !self.ring.borrow_mut().completion().is_empty()
    }

    pub fn wake_completed(&self) {
        for completion in self.ring.borrow_mut().completion() {
            let operation = &mut self.operations.borrow_mut()[completion.user_data() as usize];
            operation.result = Some(completion.result());
            operation.waiter.take().into_iter().for_each(Waker::wake);
        }
    }
}
