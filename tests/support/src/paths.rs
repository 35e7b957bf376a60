//! Finds the `ringmq` binary and the folders that tests use.
//!
//! Cargo sets `CARGO_BIN_EXE_*` and `CARGO_TARGET_TMPDIR` only while it compiles a test, not a
//! library, so these paths are worked out when the test runs.

use std::path::PathBuf;
use std::{env, fs};
use tempfile::TempDir;

/// The folder of the profile, such as `target/debug`. A test's own binary is in its `deps`.
fn profile_folder() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

pub fn ringmq_binary() -> PathBuf {
    // Newer versions of cargo also set the variable when they run a test.
    env::var_os("CARGO_BIN_EXE_ringmq").map_or_else(|| profile_folder().join("ringmq"), Into::into)
}

/// A new folder under `target`, since the system's temporary folder may be in memory.
pub fn scratch_folder() -> TempDir {
    let parent = profile_folder().with_file_name("tmp");
    fs::create_dir_all(&parent).unwrap();
    tempfile::tempdir_in(parent).unwrap()
}
