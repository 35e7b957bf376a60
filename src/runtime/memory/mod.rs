//! Divides the memory that the process may use. `docs/reference/limits.md` lists the shares.
//!
//! The shares for connections and requests are ceilings, which only an overload reaches. Messages that
//! wait may keep their share for days, so it is the largest.

mod cgroup;
mod pool;

pub use pool::{Lease, Pool};

use crate::model::limits::LEAST_MEMORY;

const MIB: usize = 1 << 20;
/// For the program itself, the recent indexes and the newest part of the log.
const BASE_BYTES: usize = 192 * MIB;
const MEMORY_PER_CORE: u64 = 64 << 20;

/// The lowest of the machine's memory and the limits of this process's cgroups.
pub fn memory_limit() -> u64 {
    let machine = rustix::system::sysinfo();
    let machine = (machine.totalram as u64).saturating_mul(machine.mem_unit.into());
    cgroup::memory_limit(std::path::Path::new("/")).unwrap_or(machine).min(machine)
}

/// The most cores that a memory limit allows. With more, a core's shares would be smaller than one
/// large message.
pub fn most_cores(memory_limit: u64) -> usize {
    (memory_limit.max(LEAST_MEMORY) / MEMORY_PER_CORE) as usize
}

#[derive(Debug)]
pub struct Memory {
    pub tail_bytes: usize,
    /// Records that a helper has read from disk and that no reply has taken yet.
    pub cold_read_bytes: usize,
    /// What the kernel holds for all sockets.
    pub socket_bytes: usize,
    /// Timers, transactions, unacknowledged messages and de-duplication keys.
    pub waiting_bytes: usize,
    pub request_bytes_per_core: usize,
    pub poll_bytes_per_core: usize,
    pub reply_bytes_per_core: usize,
    /// Requests that are still arriving, or that wait for room.
    pub input: Pool,
    /// What connections cost just by being open.
    pub connections: Pool,
}

impl Memory {
    /// The result lives as long as the process, so that a lease needs no reference count.
    pub fn divide(limit: u64, shards: usize) -> &'static Self {
        let limit = usize::try_from(limit.max(LEAST_MEMORY)).unwrap_or(usize::MAX);
        Box::leak(Box::new(Self {
            tail_bytes: (limit / 16).min(64 * MIB),
            cold_read_bytes: (limit / 32).min(64 * MIB),
            socket_bytes: limit / 8,
            waiting_bytes: (limit - BASE_BYTES) / 3 * 2,
            request_bytes_per_core: (limit / 32 / shards).clamp(MIB, 16 * MIB),
            poll_bytes_per_core: (limit / 16 / shards).min(256 * MIB),
            reply_bytes_per_core: (limit / 8 / shards).max(8 * MIB),
            input: Pool::new((limit / 16).max(24 * MIB)),
            connections: Pool::new(limit / 16 * 3),
        }))
    }
}
