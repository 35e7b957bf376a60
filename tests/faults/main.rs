//! The real `ringmq` binary against kills, damaged files, a full file system and an old store.

mod devices;
mod full_disk;
mod kills;
mod requests;
mod tools;
mod upgrade;
