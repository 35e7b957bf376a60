//! Offset resets, and pulls outside a queue.
