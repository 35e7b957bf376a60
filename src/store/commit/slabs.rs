//! The memory in which entries are built, and which then serves as the tail cache.
//!
//! All cores draw on one pool. The allocator would keep a freed slab for the thread that made it,
//! so each core that was ever busy would hold a tail's worth of memory.

use bytes::BytesMut;
use std::collections::VecDeque;
use std::sync::Mutex;

const SLAB_BYTES: usize = 1 << 20;
/// Slabs leave the tail in about the order in which they filled, so the search can be short.
const SLABS_TRIED: usize = 8;

/// The unused ends of filled slabs, oldest first. Locked once per slab, and never waited for.
static FILLED: Mutex<VecDeque<BytesMut>> = Mutex::new(VecDeque::new());

#[derive(Debug, Default)]
pub(super) struct Slab {
    pub(super) free: BytesMut,
    is_pooled: bool,
}

impl Slab {
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.free.capacity() - self.free.len() >= bytes
    }

    /// Replaces this slab, whose entries have been taken, with one that has room for `bytes`.
    pub(super) fn renew(&mut self, bytes: usize) {
        // A large append gets memory of its own, which bounds the waste at a slab's end.
        let is_pooled = bytes <= SLAB_BYTES / 4;
        let (old, mut reused) = (std::mem::take(self), None);
        if let Ok(mut filled) = FILLED.try_lock() {
            let unused =
                filled.iter_mut().take(SLABS_TRIED).position(|end| end.try_reclaim(SLAB_BYTES));
            // Also for a large append: the slab is then freed, so that the pool shrinks.
            reused = unused.and_then(|at| filled.remove(at)).filter(|_| is_pooled);
            filled.extend(old.is_pooled.then_some(old.free));
        }
        let size = if is_pooled { SLAB_BYTES } else { bytes };
        *self = Self { free: reused.unwrap_or_else(|| BytesMut::with_capacity(size)), is_pooled };
    }
}
