//! The files that are derived from the log: both indexes, and checkpoints.

use crate::forgery::{contents, start_on_forgery, with_content};
use crate::sample_store::{Files, SAMPLE};
use crate::{Check, damage};

pub const CHECKS: &[Check] = &[
    Check { run: rebuild, seeds: || damage::seeds(indexes().len() + 1) },
    Check { run: forge_page, seeds: pages },
    Check { run: forge_checkpoint, seeds: || contents(&CHECKPOINTS) },
];
const CHECKPOINTS: [&str; 2] = ["checkpoint-0", "checkpoint-1"];
const PAGE_BYTES: usize = 4096;
const CONTENT_BYTES: usize = PAGE_BYTES - 8;
/// An index's header begins with variable-length numbers: the version, which of the two indexes it
/// is, and the base, the generation and the salt of the indexed file.
const NUMBERS_BEFORE_SALT: usize = 4;

fn indexes() -> Vec<&'static str> {
    SAMPLE.paths(&[".queues", ".keys"])
}

/// Damage to the indexes and to one checkpoint stops no start, and changes no answer silently.
fn rebuild(steps: &[u8]) {
    let checkpoint = SAMPLE.paths(&CHECKPOINTS)[steps.len() % 2];
    let files = damage::apply(steps, &[indexes(), vec![checkpoint]].concat());
    let answers = SAMPLE.ask(&mut SAMPLE.start_on(&files).unwrap());
    SAMPLE.assert_genuine(&answers);
    assert!(answers == SAMPLE.answers || !answers.errors.is_empty(), "other answers");
}

/// The file's number, the page's number, and the start of the page.
fn pages() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (file, path) in (0..).zip(indexes()) {
        for (number, page) in (0..).zip(SAMPLE.files[path].chunks(PAGE_BYTES)) {
            let used = page[..CONTENT_BYTES].iter().rposition(|&byte| byte != 0).unwrap();
            seeds.push([&[file, number], &page[..=used]].concat());
            assert!(with_page(seeds.last().unwrap()).unwrap() == SAMPLE.files, "no true checksum");
        }
    }
    seeds
}

/// As `docs/internals/storage-format.md` describes it.
fn mix(state: u64, word: u64) -> u64 {
    let steps = [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB), (31, 1)];
    let start = (state ^ word).wrapping_add(0x9E37_79B9_7F4A_7C15);
    steps
        .iter()
        .fold(start, |value, &(shift, factor)| (value ^ value >> shift).wrapping_mul(factor))
}

fn salt_of(index: &[u8]) -> Option<u64> {
    let salt = index.split_inclusive(|byte| byte & 0x80 == 0).nth(NUMBERS_BEFORE_SALT)?;
    Some(salt.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7F)))
}

fn with_page(input: &[u8]) -> Option<Files> {
    let (&[file, number], content) = input.split_first_chunk()?;
    let (paths, mut files) = (indexes(), SAMPLE.files.clone());
    let path = paths[usize::from(file) % paths.len()];
    let salt = salt_of(&files[path])?;
    let bytes = files.get_mut(path)?;
    let number = usize::from(number) % (bytes.len() / PAGE_BYTES);
    let mut page = content.to_vec();
    page.resize(CONTENT_BYTES, 0);
    page.extend(mix(mix(salt, number as u64), crc32fast::hash(&page).into()).to_be_bytes());
    bytes[number * PAGE_BYTES..][..PAGE_BYTES].copy_from_slice(&page);
    Some(files)
}

fn forge_page(input: &[u8]) {
    with_page(input).inspect(start_on_forgery);
}

/// A checkpoint is a list of log entries, so this reaches the decoder of each kind.
fn forge_checkpoint(content: &[u8]) {
    start_on_forgery(&with_content(&CHECKPOINTS, content));
}
