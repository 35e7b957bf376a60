//! The real `ringmq` binary against kills, damaged files, a full file system and an old store.

#[allow(dead_code, unused_imports)]
#[path = "../broker/support/mod.rs"]
mod support;

mod devices;
mod full_disk;
mod kills;
mod requests;
mod tools;
mod upgrade;
