//! Caches the name servers' latest responses, for use while none of them can be reached.

use crate::client::Incoming;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The size of each of the cache's two generations.
const BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 512;

/// A request's code, and the topic or cluster that it names.
pub(super) type CacheKey = (i32, String);

/// When the newer generation is full, the older one is dropped.
#[derive(Default)]
pub(super) struct ResponseCache {
    newer: BTreeMap<CacheKey, Arc<Incoming>>,
    newer_bytes: usize,
    older: BTreeMap<CacheKey, Arc<Incoming>>,
}

fn bytes(key: &CacheKey, answer: &Incoming) -> usize {
    ENTRY_BYTES + key.1.len() + answer.remark().len() + answer.body.len()
}

impl ResponseCache {
    pub fn get(&self, key: &CacheKey) -> Option<Arc<Incoming>> {
        self.newer.get(key).or_else(|| self.older.get(key)).cloned()
    }

    pub fn remove(&mut self, key: &CacheKey) {
        self.older.remove(key);
        if let Some(old) = self.newer.remove(key) {
            self.newer_bytes -= bytes(key, &old);
        }
    }

    pub fn insert(&mut self, key: CacheKey, answer: Arc<Incoming>) {
        self.remove(&key);
        let size = bytes(&key, &answer);
        if size > BYTES {
            return;
        }
        if self.newer_bytes + size > BYTES {
            (self.older, self.newer_bytes) = (std::mem::take(&mut self.newer), 0);
        }
        self.newer_bytes += size;
        self.newer.insert(key, answer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_is_asked_for_again_outlives_those_that_are_not() {
        let answer = Arc::new(Incoming { header: Default::default(), body: vec![0; 1 << 20] });
        let (mut responses, key) =
            (ResponseCache::default(), |number: i32| (number, String::new()));
        for number in 1..100 {
            responses.insert(key(number), answer.clone());
            responses.insert(key(0), answer.clone());
        }
        let kept: Vec<_> = (0..100).filter(|&it| responses.get(&key(it)).is_some()).collect();
        assert!(kept.len() <= 16 && kept[0] == 0 && kept[1] > 80 && kept.contains(&99), "{kept:?}");
    }
}
