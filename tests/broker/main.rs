//! The real `ringmq` binary, on real files and loopback sockets.

mod access;
mod access_table;
mod administration;
mod bad_input;
mod cluster;
mod consuming;
mod definitions;
mod error_replies;
mod failed_messages;
mod groups;
mod handover;
mod http;
mod identity;
mod inspection;
mod lookups;
mod offsets;
mod overload;
mod pop;
mod replication;
mod restarts;
mod retention;
mod sending;
mod start_up;
mod static_topics;
mod tls;
mod tools;
