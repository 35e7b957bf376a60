//! Administration: what tools and operators ask about messages, groups and the broker.

pub mod client_request;
pub mod describe;
pub mod drain;
pub mod inspect;
pub mod lag;
pub mod lookup;
pub mod stats;
mod unfinished;
