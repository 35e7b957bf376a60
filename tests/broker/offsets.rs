//! Where a group starts, and offsets that are reset or lie outside their queue.
