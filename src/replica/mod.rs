//! Replica sets: three or five brokers that keep one log, with Raft.
//! `docs/internals/replication.md` gives the rules and their reasons.
//!
//! A [`Member`] takes the committer's place on the commit core. Like the store's roles, it is a state
//! machine with no thread, socket or clock. It asks for writes, and for [jobs](Job) that may block.
//!
//! | Part | Job |
//! |---|---|
//! | `member/` | Founding, joining, closing and reopening the store, changes of members, the status |
//! | `log/` | While the store is open: frames in and out, commits, and who serves |
//! | `raft/` | The only code that knows the `raft` crate |

mod context;
mod detach;
mod durable;
mod handle;
mod jobs;
mod log;
mod member;
mod membership;
mod messages;
mod peers;
mod raft;
mod role;
mod status;
pub mod wire;

pub use detach::{DetachError, detach};
pub use durable::DurableState;
pub use handle::{Command, CommandError, CommandReply, SetHandle};
pub use jobs::{Job, Opened, ReadJob, ReadOutcome, ReopenJob, Reopened, StoreAccess};
pub use member::Member;
pub use membership::{MOST_MEMBERS, MOST_VOTERS, MemberId, Membership};
pub use messages::{MemberInput, MemberOutput, MemberSettings};
pub use role::RoleChange;
pub use status::{Address, DiskUse, MemberStatus, Phase, Profile, Role, SetStatus};
