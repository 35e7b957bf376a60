//! Lets another thread wait for acknowledgements, end a run, and take over the threads' ledgers.

use std::net::SocketAddr;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::audit::Ledger;
use crate::cluster::Queue;

/// What one thread sent.
pub struct ThreadLedger {
    pub sender: u32,
    /// In the order by which the ledger numbers them.
    pub queues: Vec<Queue>,
    pub ledger: Ledger,
}

#[derive(Default)]
pub struct RemoteControl {
    state: Mutex<State>,
    acked: Condvar,
}

#[derive(Default)]
struct State {
    awaited_broker: Option<SocketAddr>,
    first_ack: Option<Instant>,
    is_over: bool,
    ledgers: Vec<ThreadLedger>,
}

impl RemoteControl {
    /// Acks of other brokers do not count: a dead one's may still lie in a socket's buffer.
    pub fn expect_ack_from(&self, broker: SocketAddr) {
        let mut state = self.state();
        (state.awaited_broker, state.first_ack) = (Some(broker), None);
    }

    /// When the expected ack came, unless `patience` runs out first.
    pub fn await_ack(&self, patience: Duration) -> Option<Instant> {
        let waited =
            self.acked.wait_timeout_while(self.state(), patience, |it| it.first_ack.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.first_ack
    }

    /// No more sends fall due. The run ends when the earlier ones are answered and delivered.
    pub fn end_sends(&self) {
        self.state().is_over = true;
    }

    pub fn take_ledgers(&self) -> Vec<ThreadLedger> {
        std::mem::take(&mut self.state().ledgers)
    }

    pub(super) fn note_ack(&self, broker: SocketAddr) {
        let mut state = self.state();
        if state.awaited_broker == Some(broker) && state.first_ack.is_none() {
            state.first_ack = Some(Instant::now());
            self.acked.notify_one();
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.state().is_over
    }

    pub(super) fn hand_in(&self, ledger: ThreadLedger) {
        self.state().ledgers.push(ledger);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
