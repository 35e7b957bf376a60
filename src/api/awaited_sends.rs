//! Sends whose outcome a task waits for, as those of gRPC and of the console do.

use super::quotas::delay_answer;
use crate::broker::produce::send::{SendRequest, Sent, Ticket};
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::runtime;
use futures_channel::oneshot;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};

/// Remoting numbers its connections from zero. The console's sends have this number, and gRPC's
/// connections the later ones.
pub(super) const FIRST_CONNECTION: u64 = 1 << 63;

/// Those of one core.
pub struct AwaitedSends {
    broker: Broker,
    /// By the `request` of their tickets.
    waiting: RefCell<FxHashMap<u64, oneshot::Sender<BrokerResult<Sent>>>>,
    next_request: Cell<u64>,
}

impl AwaitedSends {
    pub fn new(broker: Broker) -> Self {
        Self { broker, waiting: RefCell::default(), next_request: Cell::new(0) }
    }

    /// The send is on its way when this returns. The ticket's `request` is replaced.
    pub(super) fn start(
        &self,
        send: &SendRequest<'_>,
        ticket: Ticket,
    ) -> BrokerResult<impl Future<Output = BrokerResult<Sent>> + use<>> {
        let request = self.next_request.replace(self.next_request.get() + 1);
        self.broker.send(send, Ticket { request, ..ticket })?;
        let (sender, outcome) = oneshot::channel();
        self.waiting.borrow_mut().insert(request, sender);
        Ok(async { outcome.await.unwrap_or(Err(BrokerError::Stopping)) })
    }

    pub fn answer(&self, ticket: Ticket, outcome: BrokerResult<Sent>) {
        let Some(waiting) = self.waiting.borrow_mut().remove(&ticket.request) else { return };
        if ticket.delay_millis == 0 {
            return drop(waiting.send(outcome));
        }
        let broker = self.broker.clone();
        runtime::spawn(async move {
            delay_answer(&broker, ticket.delay_millis).await;
            drop(waiting.send(outcome));
        });
    }

    /// For a member that has ceased to lead, and so gets no more outcomes.
    pub fn fail_all(&self) {
        self.waiting.take();
    }
}
