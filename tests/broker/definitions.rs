//! Changes to topics and groups that would lose messages or do nothing.
