//! A budget of memory from which all threads lease bytes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Leases larger than this must leave a quarter of the pool free, so that a few of them cannot shut
/// out everyone else.
const SMALL_LEASE: usize = 64 << 10;

#[derive(Debug)]
pub struct Pool {
    size: usize,
    used: AtomicUsize,
}

/// Bytes that are taken from a pool, and go back to it when this is dropped.
#[derive(Debug)]
pub struct Lease {
    pool: &'static Pool,
    amount: usize,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { size, used: AtomicUsize::new(0) }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn is_over_half(&self) -> bool {
        self.used() > self.size / 2
    }

    pub fn empty_lease(&'static self) -> Lease {
        Lease { pool: self, amount: 0 }
    }

    pub fn take(&'static self, amount: usize) -> Option<Lease> {
        let mut lease = self.empty_lease();
        lease.grow_to(amount).then_some(lease)
    }
}

impl Lease {
    pub fn pool(&self) -> &'static Pool {
        self.pool
    }

    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Returns whether it now has at least `amount`.
    #[must_use]
    pub fn grow_to(&mut self, amount: usize) -> bool {
        if amount <= self.amount {
            return true;
        }
        let (Pool { size, used }, more) = (self.pool, amount - self.amount);
        let most = if amount > SMALL_LEASE { size / 4 * 3 } else { *size };
        let add = |used: usize| used.checked_add(more).filter(|&sum| sum <= most);
        used.fetch_update(Relaxed, Relaxed, add).map(|_| self.amount = amount).is_ok()
    }

    /// Sets the amount without checking the pool's size. Use it to shrink, or for an amount that
    /// something else bounds.
    pub fn set(&mut self, amount: usize) {
        if amount != self.amount {
            self.pool.used.fetch_add(amount.wrapping_sub(self.amount), Relaxed);
            self.amount = amount;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_leases_leave_room_for_small_ones_and_all_of_it_comes_back() {
        let pool: &Pool = Box::leak(Box::new(Pool::new(8 * SMALL_LEASE)));
        let mut large = pool.take(6 * SMALL_LEASE).unwrap();
        assert!(!large.grow_to(6 * SMALL_LEASE + 1));
        let small = [pool.take(SMALL_LEASE).unwrap(), pool.take(SMALL_LEASE).unwrap()];
        assert!(pool.take(1).is_none());

        drop((large, small));

        assert_eq!(pool.used(), 0);
    }
}
