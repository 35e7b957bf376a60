//! The `ringmq` command, run as its users run it, against real brokers.

mod access;
mod audit;
mod backup;
mod cluster;
mod configuration;
mod dead_letters;
mod definitions;
mod deploying;
mod doctor;
mod drain;
mod groups;
mod holds;
mod import;
mod inspection;
mod live_settings;
mod messages;
mod operating;
mod ordering;
mod quotas;
mod replication;
mod run;
mod sharing;
mod static_topics;
mod topics;
mod usage;
mod waiting;
