//! Check-backs, and outcomes that come late.
