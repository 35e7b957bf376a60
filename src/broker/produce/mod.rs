//! Producing: plain, timed and transactional sends, de-duplication, and replies to requests.

pub mod dedup;
pub mod request_reply;
pub mod send;
pub mod timers;
pub mod transactions;
