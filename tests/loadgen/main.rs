//! The `ringmq-loadgen` command, run as its users run it.

mod audit;
mod cluster;
mod command;
mod faulty_broker;
mod grpc;
mod measurement;
mod moves;
mod own_broker;
mod replicas;
mod reports;
mod signing;
