//! A block of sorted timers. Each is two varints: its distances in time and in the log from the one
//! before. Two zeros, which no timer has, are followed by the user of the timers from there on.

use crate::model::{LogPosition, UnixMillis, UserId};
use smallvec::SmallVec;

/// The order is that of release: equal times keep the order of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    pub(super) due: UnixMillis,
    pub(super) position: LogPosition,
}

impl Timer {
    pub(super) const MIN: Self = Self { due: UnixMillis::MIN, position: LogPosition(0) };
    pub(super) const MAX: Self = Self { due: UnixMillis::MAX, position: LogPosition(u64::MAX) };
}

/// A timer, and who has set it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Row {
    pub timer: Timer,
    pub user: UserId,
}

type Encoded = SmallVec<[u8; 32]>;

impl Row {
    pub fn encode_after(self, previous: Self) -> Encoded {
        let time = self.timer.due.wrapping_sub(previous.timer.due).cast_unsigned();
        let log = self.timer.position.0.wrapping_sub(previous.timer.position.0).cast_signed();
        match self.user == previous.user {
            true => postcard::to_extend(&(time, log), Encoded::new()),
            false => postcard::to_extend(&([0_u8; 2], self.user, time, log), Encoded::new()),
        }
        .expect("numbers always encode")
    }
}

/// Reads a block's timers.
#[derive(Clone)]
pub(super) struct BlockCursor<B> {
    block: B,
    pub at: usize,
    /// The one that it gave last.
    pub previous: Row,
}

impl<B: AsRef<[u8]>> BlockCursor<B> {
    pub fn new(block: B) -> Self {
        Self { block, at: 0, previous: Row::default() }
    }

    /// Stops in front of the first timer that is not below `timer`.
    pub fn skip_to(&mut self, timer: Timer) {
        loop {
            let before = (self.at, self.previous);
            if self.next().is_none_or(|next| next >= timer) {
                return (self.at, self.previous) = before;
            }
        }
    }

    /// The remaining timers, encoded to follow `previous`.
    pub fn rest_after(&mut self, previous: Row) -> (Encoded, &[u8]) {
        let first = self.next().map(|_| self.previous.encode_after(previous));
        (first.unwrap_or_default(), &self.block.as_ref()[self.at..])
    }
}

impl<B: AsRef<[u8]>> Iterator for BlockCursor<B> {
    type Item = Timer;

    fn next(&mut self) -> Option<Timer> {
        let block = self.block.as_ref();
        let (user, rest) = match &block[self.at..] {
            [0, 0, rest @ ..] => postcard::take_from_bytes(rest).ok()?,
            rest => (self.previous.user, rest),
        };
        let ((time, log), rest): ((u64, i64), _) = postcard::take_from_bytes(rest).ok()?;
        let timer = Timer {
            due: self.previous.timer.due.wrapping_add_unsigned(time),
            position: LogPosition(self.previous.timer.position.0.wrapping_add_signed(log)),
        };
        (self.at, self.previous) = (block.len() - rest.len(), Row { timer, user });
        Some(timer)
    }
}
