//! A Bloom filter of the queues that have messages in one file. It stays in memory, so that a search
//! for a quiet queue opens few of the indexes that lack it.

use super::QueueKey;
use crate::store::commit_log::mix;
use crate::store::table::SUMMARY_BYTES;

const BYTES_PER_QUEUE: usize = 2;

#[derive(Debug)]
pub struct QueueFilter(pub Box<[u8]>);

impl QueueFilter {
    pub fn of(keys: &[QueueKey]) -> Self {
        let mut filter = Self(vec![0; (keys.len() * BYTES_PER_QUEUE).min(SUMMARY_BYTES)].into());
        for &key in keys {
            for bit in filter.bits_of(key) {
                filter.0[bit / 8] |= 1 << (bit % 8);
            }
        }
        filter
    }

    fn bits_of(&self, key: QueueKey) -> [usize; 3] {
        let hash = mix(0, u64::from(key.topic.0) << 32 | u64::from(key.queue.0));
        [0, 21, 42].map(|shift| (hash >> shift & 0x1F_FFFF) as usize % (8 * self.0.len()))
    }

    pub fn may_hold(&self, key: QueueKey) -> bool {
        !self.0.is_empty()
            && self.bits_of(key).iter().all(|bit| self.0[bit / 8] >> (bit % 8) & 1 == 1)
    }
}
