//! Starts a broker on a copy of a checked-in store.
//!
//! `attributes` is of format 1, which took any attribute. It holds the topics `orders` (FIFO, 3
//! queues of which 2 take sends, `reserve.time=24`), `prices` (`cleanup.policy=COMPACTION`) and
//! `events` (`owner=shop`, and a `note` of control characters). The group `billing` (3 retries,
//! `team=pay`) has read "first" of `events`, and has "second" left.

use super::{Server, scratch_folder};
use std::process::Command;

pub fn start_on_store(name: &str, flags: &[&str]) -> Server {
    let source = format!("{}/../faults/upgrade/stores/{name}/data", env!("CARGO_MANIFEST_DIR"));
    let folder = scratch_folder();
    assert!(
        Command::new("cp").arg("-r").arg(source).arg(folder.path()).status().unwrap().success()
    );
    Server::start_in(folder, &[&["--retention=99y"], flags].concat())
}
