//! Which messages a consumer wants.

mod cache;
mod sql;

pub(in crate::broker) use cache::FilterCache;
pub use sql::Sql;

use crate::broker::{BrokerError, BrokerResult};
use crate::model::{TagFilter, limits};
use crate::wire::properties;
use crate::wire::record::Record;
use std::sync::Arc;

pub const TAG_KIND: &str = "TAG";
pub const SQL_KIND: &str = "SQL92";
/// How many messages are read at once after a filter has refused some.
pub const SCAN_MESSAGES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Filter {
    #[default]
    All,
    Tags(Arc<TagFilter>),
    Sql(Arc<Sql>),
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
            SQL_KIND => match Sql::parse(expression) {
                Ok(sql) => Ok(Self::Sql(Arc::new(sql))),
                Err(error) => Err(BrokerError::BadFilter(error.to_string())),
            },
            other => Err(BrokerError::NotSupported(format!("the filter type {other:.32}"))),
        }
    }

    /// What the store can test without reading a message.
    pub fn tag_hashes(&self) -> Option<Arc<TagFilter>> {
        match self {
            Self::Tags(tags) => Some(tags.clone()),
            Self::All | Self::Sql(_) => None,
        }
    }

    pub fn takes(&self, record: &[u8]) -> bool {
        match self {
            Self::All => true,
            Self::Tags(tags) => Record::decode(record)
                .is_some_and(|record| tags.takes(record.property(properties::TAGS))),
            Self::Sql(sql) => {
                Record::decode(record).is_some_and(|record| sql.takes(record.properties))
            }
        }
    }
}
