//! Topics, groups, subscriptions and users.
//!
//! Every feature's state depends on the catalog, so `State` applies it first, and on every shard.

mod attributes;
mod auto_create;
mod changes;
mod definitions;
mod mappings;
mod queues;
mod service;
mod state;

pub use definitions::{
    Attributes, ConflictingFilters, Group, MessageModel, Subscription, Subscriptions, Topic,
    TopicConfig, change_attributes,
};
pub(in crate::broker) use service::{CatalogChanges, create_read_only_topic};
pub use state::Catalog;
pub(in crate::broker) use state::{CATALOG, CatalogEntry};
