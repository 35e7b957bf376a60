//! Properties of the codecs: what is written reads back, and no input makes a reader panic.

mod headers;
mod records;
mod signatures;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The same cases in every run. `PROPTEST_CASES` asks for more.
fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Rich in what needs escaping: quotes, control characters and surrogate pairs.
fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(any::<char>(), 0..12).prop_map(String::from_iter)
}

type Edits = Vec<(prop::sample::Index, Option<u8>)>;

fn edits() -> impl Strategy<Value = Edits> {
    prop::collection::vec(any::<(prop::sample::Index, Option<u8>)>(), 1..4)
}

/// Overwrites or drops a few bytes. That reaches much deeper into a reader than noise does.
fn damaged(mut bytes: Vec<u8>, edits: &Edits) -> Vec<u8> {
    for (place, edit) in edits {
        let at = place.index(bytes.len());
        match edit {
            Some(byte) => bytes[at] = *byte,
            None => drop(bytes.remove(at)),
        }
    }
    bytes
}
