//! Transactional messages. A half message is a record on its real topic that takes no queue
//! offset. The entry that settles it is the committed message itself, or a rollback.
//!
//! The topic's shard decides, and takes only the first outcome. A transaction that runs out of
//! check-backs is set aside: it is not open any more, but its outcome still counts if it comes.

mod age;
mod checks;
mod listing;
mod outcome;
mod repeats;
mod sender;
mod service;
mod set_aside;
mod state;

pub use outcome::{EndTransaction, Outcome};
pub use sender::{GrpcSender, Sender};
pub(in crate::broker) use service::{Transactions, send_half};
pub(in crate::broker) use state::{HALF, ROLLBACK, TransactionState};

use crate::broker::{Broker, BrokerResult};

impl Broker {
    pub async fn open_transactions(&self) -> BrokerResult<usize> {
        Ok(self
            .query_all(|services, cx| services.transactions.open_count(cx))
            .await?
            .into_iter()
            .sum())
    }
}
