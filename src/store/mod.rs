//! The message store: one CommitLog, and the indexes derived from it.
//! `docs/internals/storage-format.md` has the bytes.
//!
//! Five roles share the work. Each is a state machine that takes inputs and `now`, and hands back
//! outputs; none has a thread, a channel or a clock.
//!
//! | Role | Runs on | Job |
//! |---|---|---|
//! | [`Committer`] | the commit core | stamps appends and forms frames |
//! | [`ShardStore`] | each shard | recent indexes and the tail cache |
//! | [`SegmentManager`] | a helper thread | segments, index files, checkpoints, the manifest, the reserve |
//! | [`Cleaner`] | a helper thread | proposes what to delete, and gets the bytes back |
//! | [`Reader`] | helper threads | reads of older data, through mappings |

pub mod backup;
mod checkpoint;
mod cleaner;
mod clock;
mod commit;
pub mod commit_log;
mod compacted;
mod consume_queue;
mod error;
mod indexing;
mod key_index;
mod layout;
mod log_file;
mod manifest;
pub mod offline;
mod reader;
mod recovery;
pub mod replication;
mod scattered;
mod search;
mod segment_manager;
mod settings;
mod shard_store;
pub mod small_file;
mod stats;
mod table;
mod tag_scan;
mod tail;
mod view;

pub use checkpoint::{Checkpoint, Snapshot, SnapshotWriter, encode_snapshots};
pub use cleaner::{
    Cause, Cleaner, CleanerAnswer, CleanerInput, CleanerOutput, CleanerQuery, CleanerRequest, Hold,
    LivePositions, Overdue, OverdueTopics, TopicReport, Trim,
};
pub use clock::{STEP_BACK_MILLIS, StoreClock};
pub use commit::{
    Append, AppendBuffer, Batch, Chunk, CommitInput, CommitOutput, Committer, Dispatch, Origin,
    OwnFrame, Refusal, Sealed, TopicChange, TopicShape, WRITES_IN_FLIGHT, Write,
};
pub use commit_log::entry::{Entry, EntryKind, Envelope};
pub use commit_log::whole_frame::{Frame, LoggedMembers};
pub use consume_queue::bounds::{FirstOffsets, decode_bounds, decode_trim, trim_inputs};
pub use consume_queue::{Found, QueueKey, QueueRead, TimeBound};
pub use error::{StoreError, StoreResult};
pub use key_index::KeyQuery;
pub use layout::{CHANGED_SETTINGS, Layout};
pub use log_file::{FileId, LogFile};
pub use reader::Reader;
pub use recovery::{LogHistory, MemberStart, Recovered, Replay, recover};
pub use segment_manager::{ManagerInput, ManagerOutput, Room, SealPart, SegmentManager};
pub use settings::{AckMode, Retention, SMALLEST_SEGMENT_BYTES, StoreSettings, TopicRetention};
pub use shard_store::{Plan, ShardStore, ViewUpdate};
pub use stats::StoreStats;
pub use tag_scan::TagScan;
pub use view::StampedAhead;
