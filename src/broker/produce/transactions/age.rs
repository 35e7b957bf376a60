//! How long the oldest transaction has been open.

use crate::broker::{Broker, BrokerResult};
use std::time::Duration;

impl Broker {
    /// Zero if none is open.
    pub async fn age_of_oldest_transaction(&self) -> BrokerResult<Duration> {
        let oldest =
            self.query_all(|_, cx| Some(cx.state.transactions.open.get_min()?.1.stored_at));
        let oldest = oldest.await?.into_iter().flatten().min();
        let age = oldest.map_or(0, |stored_at| self.now().wall.saturating_sub(stored_at));
        Ok(Duration::from_millis(age.max(0).cast_unsigned()))
    }
}
