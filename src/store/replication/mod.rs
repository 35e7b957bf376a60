//! The file work of a member of a replica set. All of it but the table blocks, and all but reading
//! needs the store to be closed.

mod copy;
mod cut;
mod download;
mod files;
mod frames;
mod mend;
mod table;

pub use copy::{
    Copied, CopyError, checkpointed_members, copy_store, distrust_files, has_left_log, has_manifest,
};
pub use cut::{cut_log, tidy_log_end};
pub(super) use download::{Download, verified};
pub use files::{FilePeer, FileRequest, FileServer};
pub use frames::{ReadError, read_frames};
pub use mend::{Mending, mend_file};
pub use table::{FrameTable, Mark};
