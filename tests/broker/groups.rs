//! Members of one group that differ in their filters or topics.
