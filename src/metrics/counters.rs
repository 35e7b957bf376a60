//! Counts of rare events, which any thread may raise. `/metrics` shows all that are listed here.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Counter {
    pub name: &'static str,
    pub help: &'static str,
    count: AtomicU64,
}

impl Counter {
    /// All cores share the count, so this is not for each message.
    pub fn add(&self, events: u64) {
        self.count.fetch_add(events, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.count.load(Relaxed)
    }
}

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
    REFUSED_CONNECTIONS: "ringmq_refused_connections_total",
        "Connections refused because too many were open";
    RESET_CONNECTIONS: "ringmq_reset_connections_total",
        "Connections reset because their unread bytes took too much memory";
    REFUSED_REQUESTS: "ringmq_refused_requests_total",
        "Requests refused because the broker was overloaded or its disk had stalled";
    ACCESS_DENIED: "ringmq_access_denied_total",
        "Requests refused by access control";
}
