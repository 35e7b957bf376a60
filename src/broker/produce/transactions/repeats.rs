//! Answers a producer that ends a transaction twice, as it does when a reply was lost or a
//! check-back crossed its own decision.

use super::outcome::{EndTransaction, Outcome};
use super::state::HALF;
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::{UnixMillis, limits};
use crate::store::KeyQuery;
use crate::wire::properties;
use crate::wire::record::Record;

/// Of the messages that share the unique key. A client's retries of one send make a few.
const MESSAGES_SEARCHED: usize = 64;

impl Broker {
    /// Like `end_transaction`, but one that has ended already is no error. Returns how it ended.
    pub async fn settle_transaction(&self, request: EndTransaction<'_>) -> BrokerResult<Outcome> {
        let EndTransaction { position, group, unique_key, outcome, .. } = request;
        let not_open = match self.end_transaction(request).await {
            Err(error @ BrokerError::NotFound(_)) => error,
            other => return other.map(|()| outcome),
        };
        let stored = self.record_at(position).await?;
        let half = Record::decode(&stored.record).filter(|half| {
            stored.kind == HALF
                && half.property(properties::UNIQUE_KEY) == Some(unique_key)
                && half.property(properties::PRODUCER_GROUP) == Some(group)
        });
        let half = half.ok_or(not_open)?;
        // The first outcome may be on its way to the log.
        self.wait_for_all_appends().await?;
        if self.topic_of_transaction(position).await.is_ok() {
            return Err(BrokerError::Busy("another outcome of this transaction is being stored"));
        }
        let query = KeyQuery {
            topic: stored.topic,
            key: unique_key.into(),
            stored: half.stamp.store_time..=UnixMillis::MAX,
            max_messages: MESSAGES_SEARCHED,
            max_bytes: 4 * limits::BODY_BYTES,
        };
        let found = self.find_by_key(query).await?;
        let mut messages = found.iter().filter_map(|record| Record::decode(record));
        let is_committed = messages.any(|message| message.half_position == position);
        Ok(if is_committed { Outcome::Commit } else { Outcome::Rollback })
    }
}
