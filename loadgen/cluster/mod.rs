//! The brokers under test: finding them, preparing them for a run, and following their routes.
//!
//! Everything here blocks, so none of it runs on a thread that sends.

mod admin;
mod layout;
mod name_servers;
mod routes;
mod topic_route;
mod watcher;

pub use admin::Admin;
use admin::Start;
pub use layout::{Broker, Layout, Queue};
pub use routes::{ConsumerGroup, Routes};
pub use watcher::{RouteFeed, watch};
