//! Warnings that an overloaded broker would otherwise log for every request.

/// Logs at most once a second for each thread and each place that calls it.
macro_rules! warn_rarely {
    ($($warning:tt)+) => {{
        use std::{cell::Cell, time::Instant};
        thread_local!(static LAST: Cell<Option<Instant>> = const { Cell::new(None) });
        if LAST.get().is_none_or(|last| last.elapsed().as_secs() > 0) {
            LAST.set(Some(Instant::now()));
            tracing::warn!($($warning)+);
        }
    }};
}

pub(crate) use warn_rarely;
