//! Why an operation failed. Each adapter maps these to its protocol's codes.

use crate::broker::usage::Cause;
use crate::metrics::counters;
use crate::model::names::NameError;
use crate::model::{QueueId, QueueOffset};
use crate::store::{Refusal, StoreError};

pub type BrokerResult<T> = Result<T, BrokerError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BrokerError {
    #[error(transparent)]
    BadName(#[from] NameError),
    #[error("{0}")]
    BadParameter(String),
    #[error("{0}")]
    BadMessage(String),
    #[error("{0}")]
    BadFilter(String),
    #[error("topic {0:?} does not exist")]
    NoTopic(String),
    #[error("group {0:?} does not exist")]
    NoGroup(String),
    #[error("{0}")]
    NoPermission(String),
    #[error("group {group:?} has no subscription to topic {topic:?}")]
    NoSubscription { group: String, topic: String },
    #[error("the broker has not yet seen this version of group {0:?}'s subscription")]
    StaleSubscription(String),
    #[error("the receipt for offset {offset} of queue {queue} is not valid: {cause}")]
    StaleReceipt { queue: QueueId, offset: QueueOffset, cause: &'static str },
    #[error("{0}")]
    NotFound(String),
    #[error("the message cannot be recalled: {0}")]
    CannotRecall(&'static str),
    /// Another broker leads the logic queue, or none does.
    #[error("{0}")]
    NotLeader(String),
    #[error("{0} is not supported")]
    NotSupported(String),
    #[error("the broker is at its limit of {limit} {what}")]
    Limit { what: &'static str, limit: usize },
    /// The caller is over its quota, or holds too large a part of a limit that all share.
    #[error("{reason}")]
    OverLimit { cause: Cause, reason: String },
    /// The same request may succeed a moment later.
    #[error("the broker is busy: {0}")]
    Busy(&'static str),
    #[error("not stored: {0}")]
    Refused(#[from] Refusal),
    /// The disk is short of space, and this send is among the first to be refused.
    #[error("not stored: {0}")]
    NoRoom(String),
    #[error("{0}")]
    ReadFailed(String),
    #[error("the broker is stopping")]
    Stopping,
    /// The services are gone, so a change that the request had begun may still be stored.
    #[error("this broker does not lead its replica set; try again")]
    NotLeading,
}

impl BrokerError {
    /// Counts the refusal as one for overload.
    pub fn busy(cause: &'static str) -> Self {
        counters::REFUSED_REQUESTS.add(1);
        Self::Busy(cause)
    }
}

impl From<StoreError> for BrokerError {
    fn from(error: StoreError) -> Self {
        tracing::error!("{error}");
        Self::ReadFailed(error.to_string())
    }
}
