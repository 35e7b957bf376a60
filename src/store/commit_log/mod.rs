//! The CommitLog's bytes: segments hold frames, and frames hold entries.

pub mod entry;
pub mod frame;
pub mod scan;
pub mod segment;
pub mod whole_frame;

/// Stands in the `format` file, and in the header of every new frame and checkpoint.
pub const FORMAT_VERSION: u16 = 2;

/// Folds a word into a running checksum (the finaliser of SplitMix64).
pub fn mix(state: u64, word: u64) -> u64 {
    let mut value = (state ^ word).wrapping_add(0x9E37_79B9_7F4A_7C15);
    value = (value ^ (value >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ (value >> 31)
}
