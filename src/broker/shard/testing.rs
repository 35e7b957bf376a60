//! A shard without a disk, for the unit tests of features.
