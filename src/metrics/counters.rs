//! Counts of rare events, which any thread may raise. `/metrics` shows all that `counters!` lists.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub struct Counter {
    pub name: &'static str,
    pub help: &'static str,
    count: AtomicU64,
}

impl Counter {
    /// All cores contend for the count, so do not call this for every message.
    pub fn add(&self, events: u64) {
        self.count.fetch_add(events, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.count.load(Relaxed)
    }
}

/// The longest that some work has taken since the start.
pub struct Longest {
    micros: AtomicU64,
}

impl Longest {
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        self.micros.fetch_max(started.elapsed().as_micros() as u64, Relaxed);
        result
    }

    pub fn get(&self) -> Duration {
        Duration::from_micros(self.micros.load(Relaxed))
    }
}

/// The longest time that it has taken to read a queue's messages from disk.
pub static LONGEST_DISK_READ: Longest = Longest { micros: AtomicU64::new(0) };

/// Not in `ALL`, since only a member of a replica set shows it.
pub static RELAYED_REQUESTS: Counter = Counter {
    name: "ringmq_replica_relayed_total",
    help: "Remoting requests that this member has passed to the leader",
    count: AtomicU64::new(0),
};

macro_rules! counters {
    ($($constant:ident: $name:literal, $help:literal;)*) => {
        $(
            #[doc = $help]
            pub static $constant: Counter =
                Counter { name: $name, help: $help, count: AtomicU64::new(0) };
        )*
        pub static ALL: &[&Counter] = &[$(&$constant),*];
    };
}

counters! {
    DELETED_UNCONSUMED: "ringmq_deleted_unconsumed_messages_total",
        "Messages that retention deleted before a group had consumed them";
    COMPACTED_BYTES: "ringmq_compacted_bytes_total",
        "Bytes written to rewrite and merge files of the log, with their indexes";
    REFUSED_CONNECTIONS: "ringmq_refused_connections_total",
        "Connections refused because too many were open";
    RESET_CONNECTIONS: "ringmq_reset_connections_total",
        "Connections reset because their unread bytes took too much memory";
    REFUSED_REQUESTS: "ringmq_refused_requests_total",
        "Requests refused because the broker was overloaded or its disk had stalled";
    ACCESS_DENIED: "ringmq_access_denied_total",
        "Requests refused by access control";
}
