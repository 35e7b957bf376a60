//! Finds a key's number among a topic's keys, in about 15 bytes a key.
//!
//! It holds a 32-bit hash beside each number and not the key, so the caller confirms a match. A large
//! index is split into parts that grow one by one, so that no growth stalls the executor.

use hashbrown::HashTable;

const PART_BITS: u32 = 8;
const SPLIT_AT: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot {
    pub hash: u32,
    pub number: u32,
}

/// The table takes its tags from the highest bits.
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn hash_of(slot: &Slot) -> u64 {
    widen(slot.hash)
}

pub(super) struct Index {
    /// One, or one for each value of a hash's highest bits.
    parts: Vec<HashTable<Slot>>,
}

impl Default for Index {
    fn default() -> Self {
        Self { parts: vec![HashTable::new()] }
    }
}

impl Index {
    fn part_of(&self, hash: u32) -> usize {
        (hash >> (u32::BITS - PART_BITS)) as usize & (self.parts.len() - 1)
    }

    pub fn numbers(&self, hash: u32) -> impl Iterator<Item = u32> {
        let slots = self.parts[self.part_of(hash)].iter_hash(widen(hash));
        slots.filter(move |slot| slot.hash == hash).map(|slot| slot.number)
    }

    pub fn insert(&mut self, slot: Slot) {
        if let [whole] = &mut self.parts[..]
            && whole.len() >= SPLIT_AT
        {
            let whole = std::mem::take(whole);
            self.parts.resize_with(1 << PART_BITS, HashTable::new);
            whole.into_iter().for_each(|slot| self.insert(slot));
        }
        let at = self.part_of(slot.hash);
        let part = &mut self.parts[at];
        // By itself, a table that is full of deleted slots would double.
        if part.len() == part.capacity() {
            let roomy = HashTable::with_capacity(part.len() + part.len() / 4 + 1);
            for slot in std::mem::replace(part, roomy) {
                part.insert_unique(hash_of(&slot), slot, hash_of);
            }
        }
        part.insert_unique(hash_of(&slot), slot, hash_of);
    }

    pub fn remove(&mut self, slot: Slot) {
        let at = self.part_of(slot.hash);
        let part = &mut self.parts[at];
        if let Ok(found) = part.find_entry(hash_of(&slot), |it| *it == slot) {
            found.remove();
        }
        if part.len() < part.capacity() / 4 {
            part.shrink_to(2 * part.len(), hash_of);
        }
    }
}
