//! Which messages a consumer wants.

use super::{BrokerError, BrokerResult};
use crate::model::{TagFilter, limits};
use crate::wire::properties;
use crate::wire::record::Record;
use std::sync::Arc;

pub const TAG_KIND: &str = "TAG";

#[derive(Clone, Debug, Default)]
pub enum Filter {
    #[default]
    All,
    Tags(Arc<TagFilter>),
}

impl Filter {
    /// `kind` is the protocol's expression type; empty means tags.
    pub fn parse(kind: &str, expression: &str) -> BrokerResult<Self> {
        if expression.len() > limits::FILTER_BYTES {
            let (length, limit) = (expression.len(), limits::FILTER_BYTES);
            return Err(BrokerError::BadFilter(format!(
                "the filter is {length} bytes long; the limit is {limit}"
            )));
        }
        match kind {
            "" | TAG_KIND => {
                let tags = TagFilter::parse(expression);
                Ok(if tags.takes_all() { Self::All } else { Self::Tags(Arc::new(tags)) })
            }
            other => Err(BrokerError::NotSupported(format!("the filter type {other:.32}"))),
        }
    }

    /// What the store can test without reading a message.
    pub fn tag_hashes(&self) -> Option<Arc<TagFilter>> {
        match self {
            Self::Tags(tags) => Some(tags.clone()),
            Self::All => None,
        }
    }

    pub fn takes(&self, record: &[u8]) -> bool {
        match self {
            Self::All => true,
            Self::Tags(tags) => Record::decode(record)
                .is_some_and(|record| tags.takes(record.property(properties::TAGS))),
        }
    }
}
