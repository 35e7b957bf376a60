//! The key rows of a shard's recent segments, in log order.
//!
//! They lie in immutable blocks, so a query hands them to a helper instead of scanning them on
//! the executor.

use super::{KeyRow, key_hash};
use crate::model::LogPosition;
use std::collections::VecDeque;
use std::sync::Arc;

const BLOCK_ROWS: usize = 2048;

#[derive(Clone, Debug)]
pub struct KeyBlock {
    pub base: LogPosition,
    pub rows: Arc<[KeyRow]>,
}

#[derive(Debug, Default)]
pub struct RecentKeys {
    blocks: VecDeque<KeyBlock>,
    open_base: LogPosition,
    open_rows: Vec<KeyRow>,
}

impl RecentKeys {
    pub fn starting_at(open_base: LogPosition) -> Self {
        Self { open_base, ..Self::default() }
    }

    pub fn open_base(&self) -> LogPosition {
        self.open_base
    }

    pub fn push(&mut self, key: &str, position: LogPosition) {
        let offset = (position.0 - self.open_base.0) as u32;
        self.open_rows.push(KeyRow { hash: key_hash(key), offset });
        if self.open_rows.len() == BLOCK_ROWS {
            self.close_block();
        }
    }

    fn open_block(&self) -> KeyBlock {
        KeyBlock { base: self.open_base, rows: self.open_rows.as_slice().into() }
    }

    fn close_block(&mut self) {
        self.blocks.push_back(self.open_block());
        self.open_rows.clear();
    }

    /// Returns the blocks of the segment that ends here.
    pub fn seal(&mut self, next_base: LogPosition) -> Vec<KeyBlock> {
        self.close_block();
        let base = std::mem::replace(&mut self.open_base, next_base);
        self.blocks.iter().filter(|block| block.base == base).cloned().collect()
    }

    pub fn forget_before(&mut self, position: LogPosition) {
        self.blocks.retain(|block| block.base >= position);
    }

    pub fn blocks(&self) -> Vec<KeyBlock> {
        self.blocks.iter().cloned().chain([self.open_block()]).collect()
    }
}
