//! The table through which a reactor wakes the tasks of its executor.

use std::cell::{Cell, RefCell};
use std::task::Waker;

/// One executor's tasks. A slot and its waker are reused, so a late wake-up may reach a later
/// task, which is harmless.
#[derive(Default)]
pub(super) struct TaskTable {
    /// By slot, the waker that puts the task into glommio's queue.
    running: RefCell<Vec<Option<Waker>>>,
    free: RefCell<Vec<(usize, Waker)>>,
    has_woken: Cell<bool>,
}

impl TaskTable {
    pub fn wake(&self, slot: usize) {
        if let Some(waker) = &self.running.borrow()[slot] {
            self.has_woken.set(true);
            waker.wake_by_ref();
        }
    }

    /// Whether a task has joined glommio's queue since the last call.
    pub fn take_woken(&self) -> bool {
        self.has_woken.take()
    }

    /// Returns the task's slot and waker. `new_waker` is called only if no slot is free.
    pub fn add(
        &self,
        queue_waker: Waker,
        new_waker: impl FnOnce(usize) -> Waker,
    ) -> (usize, Waker) {
        let mut running = self.running.borrow_mut();
        let (slot, waker) = self.free.borrow_mut().pop().unwrap_or_else(|| {
            let slot = running.len();
            running.push(None);
            (slot, new_waker(slot))
        });
        running[slot] = Some(queue_waker);
        (slot, waker)
    }

    pub fn remove(&self, slot: (usize, Waker)) {
        self.running.borrow_mut()[slot.0] = None;
        self.free.borrow_mut().push(slot);
    }
}
