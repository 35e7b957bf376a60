//! The replies that wait for a connection's socket.

use crate::api::budget::{Budget, Pressure};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// Above this many unsent bytes a connection is not read, and its pulls return no messages.
const BACKLOG_BYTES: usize = 4 << 20;
const BACKLOG_BYTES_UNDER_PRESSURE: usize = 16 << 10;
const BACKLOG_BYTES_TO_CLOSE: usize = 64 << 20;
const PROGRESS_BYTES: usize = 64 << 10;
const SPARE_BUFFERS: usize = 8;

thread_local! {
    /// Shared by a core's connections, so that an idle one holds no buffer.
    static SPARES: RefCell<Vec<Vec<u8>>> = RefCell::default();
}

pub(super) struct ReplyBuffer {
    budget: Rc<Budget>,
    unsent: RefCell<Vec<u8>>,
    /// The length and the capacity of the buffer that the writer has taken.
    being_sent: Cell<(usize, usize)>,
    /// For how many ticks the writer has made no progress with that buffer.
    stuck_ticks: Cell<u32>,
    charged: Cell<usize>,
}

impl ReplyBuffer {
    pub fn new(budget: Rc<Budget>) -> Self {
        let (unsent, being_sent, stuck_ticks, charged) = Default::default();
        Self { budget, unsent, being_sent, stuck_ticks, charged }
    }

    pub fn backlog(&self) -> usize {
        self.unsent.borrow().len() + self.being_sent.get().0
    }

    /// The writer holds a buffer between turns only when the socket is full.
    fn is_blocked(&self) -> bool {
        self.being_sent.get().0 > 0
    }

    pub fn is_backlogged(&self) -> bool {
        match self.budget.reply_pressure() {
            Pressure::Low => self.backlog() > BACKLOG_BYTES,
            _ => self.is_blocked() || self.backlog() > BACKLOG_BYTES_UNDER_PRESSURE,
        }
    }

    pub fn must_be_reset(&self) -> bool {
        self.is_blocked()
            && (self.backlog() > BACKLOG_BYTES_TO_CLOSE
                || self.budget.reply_pressure() == Pressure::Full)
    }

    /// Returns for how many ticks in a row the writer has made no progress.
    pub fn count_stuck_tick(&self) -> u32 {
        self.stuck_ticks.update(|stuck_ticks| stuck_ticks.saturating_add(self.is_blocked().into()));
        self.stuck_ticks.get()
    }

    /// A client that reads a large reply slowly is not stuck.
    pub fn note_written(&self, left_before: usize, left: usize) {
        if left_before / PROGRESS_BYTES != left / PROGRESS_BYTES {
            self.stuck_ticks.take();
        }
    }

    fn charge(&self) {
        let held = self.unsent.borrow().capacity() + self.being_sent.get().1;
        self.budget.note_replies(self.charged.replace(held), held);
    }

    pub fn push(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut unsent = self.unsent.borrow_mut();
        if unsent.capacity() == 0 {
            *unsent = SPARES.with_borrow_mut(Vec::pop).unwrap_or_default();
        }
        write(&mut unsent);
        drop(unsent);
        self.charge();
    }

    /// The buffer counts as unsent until it is given to `finish`.
    pub fn take(&self) -> Vec<u8> {
        let mut buffer = self.unsent.take();
        // A vector grows by doubling, so one large reply could be charged as two.
        if self.budget.reply_pressure() > Pressure::Low {
            buffer.shrink_to_fit();
        }
        self.being_sent.set((buffer.len(), buffer.capacity()));
        self.charge();
        buffer
    }

    pub fn finish(&self, mut buffer: Vec<u8>) {
        self.being_sent.take();
        self.stuck_ticks.take();
        self.charge();
        buffer.clear();
        let largest = BACKLOG_BYTES.min(self.budget.memory.reply_bytes_per_core / 64);
        SPARES.with_borrow_mut(|spares| {
            if spares.len() < SPARE_BUFFERS && (1..=largest).contains(&buffer.capacity()) {
                spares.push(buffer);
            }
        });
    }

    /// Frees this connection's share of the budget at once. The writer drops its own buffer when it
    /// next runs.
    pub fn discard(&self) {
        self.unsent.take();
        self.being_sent.take();
        self.charge();
    }
}

impl Drop for ReplyBuffer {
    fn drop(&mut self) {
        self.discard();
    }
}
