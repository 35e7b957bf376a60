//! Why a link could not be made. The texts speak of the other end as "it", and hold none of its bytes.

use super::wire::VERSION;
use std::collections::HashMap;
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("cannot look up its name: {0}")]
    Name(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it did not answer in time")]
    TimedOut,
    #[error("it is busy with other copies of its files")]
    Busy,
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
}

/// A failure that trying again will not cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Mismatch {
    #[error("it has no peer secret, and this member has one; give all the same --peer-secret-file")]
    NoSecretThere,
    #[error("it has a peer secret, and this member has none; give all the same --peer-secret-file")]
    NoSecretHere,
    #[error("its peer secret differs from this member's; give all the same --peer-secret-file")]
    WrongSecret,
    #[error("it is not on loopback, so the set needs a --peer-secret-file")]
    NotLoopback,
    #[error(
        "it speaks version {0} of the peer protocol, and this member version {VERSION}; \
         run the same release of ringmq on both"
    )]
    Version(u8),
    #[error("it belongs to another replica set; check --peers and --data-dir on both")]
    OtherSet,
    #[error("it speaks {0}, but the peer port is only for the members of a replica set")]
    OtherProtocol(&'static str),
    #[error("it does not speak the peer protocol")]
    Garbage,
    #[error(
        "it does not answer as a peer port does; unless it has just ended, check the port in --peers"
    )]
    NotPeerPort,
}

/// Lets each cause be logged now and then, so that a frequent one hides no other.
#[derive(Default)]
pub(super) struct LogLimit(Mutex<HashMap<Mismatch, Instant>>);

impl LogLimit {
    pub fn allows(&self, cause: Mismatch) -> bool {
        // The other end chooses the version, and must not get a line for each.
        let cause = if let Mismatch::Version(_) = cause { Mismatch::Version(0) } else { cause };
        let mut logged = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_due = logged.get(&cause).is_none_or(|last| last.elapsed() >= LOG_INTERVAL);
        if is_due {
            logged.insert(cause, Instant::now());
        }
        is_due
    }
}
