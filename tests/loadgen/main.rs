//! The `ringmq-loadgen` command, run as its users run it.

mod audit;
mod command;
mod faulty_broker;
mod measurement;
mod own_broker;
mod reports;
