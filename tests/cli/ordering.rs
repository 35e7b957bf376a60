//! The queue that a keyed or replayed message goes to.
