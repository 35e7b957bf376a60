//! The message store: one CommitLog, and the indexes derived from it.
//! `docs/internals/storage-format.md` has the bytes.
//!
//! Four roles share the work. Each is a state machine that takes inputs and `now`, and hands back
//! outputs; none has a thread, a channel or a clock.
//!
//! | Role | Runs on | Job |
//! |---|---|---|
//! | [`Committer`] | the commit core | stamps appends and forms frames |
//! | [`ShardStore`] | each shard | recent indexes and the tail cache |
//! | [`SegmentManager`] | a helper thread | segments, index files, checkpoints, retention, parking |
//! | [`Reader`] | helper threads | reads of older data, through mappings |

mod checkpoint;
mod commit;
pub mod commit_log;
mod consume_queue;
mod error;
mod indexing;
mod key_index;
mod layout;
mod log_bounds;
pub mod offline;
mod parked;
mod reader;
mod recovery;
mod segment_manager;
mod settings;
mod shard_store;
mod stats;
mod table;
mod tag_scan;
mod tail;
mod view;

pub use checkpoint::{Snapshot, SnapshotWriter, encode_snapshots};
pub use commit::{
    Append, AppendBuffer, Batch, Chunk, CommitInput, CommitOutput, Committer, Dispatch, Origin,
    Refusal, Sealed, TopicChange, TopicShape, WRITES_IN_FLIGHT, Write,
};
pub use commit_log::entry::{Entry, EntryKind, Envelope};
pub use consume_queue::{Found, QueueKey, QueueRead, TimeBound};
pub use error::{StoreError, StoreResult};
pub use key_index::KeyQuery;
pub use layout::Layout;
pub use parked::LivePositions;
pub use reader::Reader;
pub use recovery::{Recovered, Replay, recover};
pub use segment_manager::{ManagerInput, ManagerOutput, SealPart, SegmentManager};
pub use settings::{AckMode, Retention, StoreSettings};
pub use shard_store::{Plan, ShardStore, ViewUpdate};
pub use stats::StoreStats;
pub use tag_scan::TagScan;
