//! Polls the broker's async operations, in the order in which they were spawned.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

/// An answer that may come later. After a crash it never does.
pub struct Pending<T>(Rc<RefCell<Option<T>>>);

impl<T> Pending<T> {
    pub(super) fn new() -> (Self, Self) {
        let cell = Rc::new(RefCell::new(None));
        (Self(cell.clone()), Self(cell))
    }

    pub(super) fn set(&self, answer: T) {
        *self.0.borrow_mut() = Some(answer);
    }

    pub fn is_done(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub fn take(&self) -> Option<T> {
        self.0.take()
    }
}

pub(super) struct Woken(AtomicBool);

impl Woken {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self(true.into()))
    }

    pub(super) fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

type Task = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Default)]
pub(super) struct Tasks(Vec<(Arc<Woken>, Task)>);

impl Tasks {
    pub(super) fn spawn(&mut self, task: impl Future<Output = ()> + 'static) {
        self.0.push((Woken::new(), Box::pin(task)));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has_work(&self) -> bool {
        self.0.iter().any(|task| task.0.0.load(Relaxed))
    }

    pub(super) fn poll(&mut self) {
        self.0.retain_mut(|(woken, task)| {
            let waker = Waker::from(woken.clone());
            !woken.take() || task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()
        });
    }
}
