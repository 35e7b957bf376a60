//! The gRPC API of the real `ringmq` binary, over loopback sockets.

mod channel;
mod requests;

mod access;
mod bad_input;
mod both_protocols;
mod clients;
mod cluster;
mod connections;
mod consuming;
mod namespaces;
mod ordering;
mod overload;
mod producing;
mod quotas;
mod replication;
mod static_topics;
mod transactions;
