//! The real `ringmq` binary, on real files and loopback sockets.

mod support;

mod access;
mod access_table;
mod administration;
mod bad_input;
mod cluster;
mod consuming;
mod handover;
mod http;
mod lookups;
mod overload;
mod restarts;
mod retention;
mod sending;
mod start_up;
mod static_topics;
mod stories;
mod tls;
mod tools;
