//! Every fuzz target in one libFuzzer program. `FUZZ_TARGET` chooses which one runs.
#![no_main]

mod acks;
mod batches;
mod bodies;
mod configuration;
mod damage;
mod filters;
mod forgery;
mod frames;
mod grpc;
mod handles;
mod headers;
mod index_files;
mod live;
mod member_messages;
mod peers;
mod properties;
mod rules;
mod sample_store;
mod segments;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

/// One check of a target. An input's first byte chooses the check that gets the rest.
pub struct Check {
    run: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
}

const TARGETS: [(&str, &[Check]); 10] = [
    ("frames", frames::CHECKS),
    ("headers", headers::CHECKS),
    ("properties", properties::CHECKS),
    ("batches", batches::CHECKS),
    ("filters", filters::CHECKS),
    ("grpc", grpc::CHECKS),
    ("segments", segments::CHECKS),
    ("index_files", index_files::CHECKS),
    ("configuration", configuration::CHECKS),
    ("peers", peers::CHECKS),
];

static CHECKS: LazyLock<&[Check]> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.0 == name);
    target.unwrap_or_else(|| panic!("set FUZZ_TARGET to one of {:?}", TARGETS.map(|it| it.0))).1
});

fn write_seeds() {
    let Some(folder) = env::var_os("FUZZ_FOLDER").map(PathBuf::from) else { return };
    for (first, check) in (0u8..).zip(*CHECKS) {
        for (number, seed) in (check.seeds)().iter().enumerate() {
            let path = folder.join(format!("corpus/seed-{first}-{number}"));
            fs::write(path, [&[first], &seed[..]].concat()).unwrap();
        }
    }
}

/// Seeds that are plain text.
fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|&text| text.into()).collect()
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    if let Some((&first, rest)) = input.split_first() {
        (CHECKS[usize::from(first) % CHECKS.len()].run)(rest);
    }
});
