//! Replica sets: three or five brokers that keep one log, with Raft.

mod handle;
mod role;
mod status;

pub use handle::{Command, CommandError, CommandReply, SetHandle};
pub use role::RoleChange;
pub use status::{Address, DiskUse, MemberStatus, Phase, Profile, Role, SetStatus};
