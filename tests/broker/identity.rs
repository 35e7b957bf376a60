//! Who a caller is, and what a stranger cannot do.
