//! The real `ringmq` binary against kills, damaged files, a full file system and an old store, alone
//! and in a replica set.

mod devices;
mod full_disk;
mod kills;
mod replication;
mod requests;
mod tools;
mod upgrade;
