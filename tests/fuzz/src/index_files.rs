//! The files that are derived from the log: both indexes, and checkpoints.
//!
//! Their checksums stop nearly all damage before a parser sees it. So two checks forge a checksum
//! over whatever the fuzzer has made.

use crate::sample_store::{Files, SAMPLE};
use crate::{Check, damage};

pub const CHECKS: &[Check] = &[
    Check { run: rebuild, seeds: || damage::seeds(indexes().len() + 1) },
    Check { run: forge_page, seeds: pages },
    Check { run: forge_checkpoint, seeds: checkpoints },
];
const CHECKPOINTS: [&str; 2] = ["checkpoint-0", "checkpoint-1"];
const PAGE_BYTES: usize = 4096;
const CONTENT_BYTES: usize = PAGE_BYTES - 8;
/// In a segment's header.
const SALT_AT: usize = 18;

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

/// A file that lies may be refused or mislead, but only true records are served.
fn start_on_forgery(files: &Files) {
    if let Ok(mut world) = SAMPLE.start_on(files) {
        SAMPLE.assert_genuine(&SAMPLE.ask(&mut world));
    }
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

fn with_page(input: &[u8]) -> Option<Files> {
    let (&[file, number], content) = input.split_first_chunk()?;
    let (paths, mut files) = (indexes(), SAMPLE.files.clone());
    let path = paths[usize::from(file) % paths.len()];
    let segment = path.replace("/index/", "/log/").split_once('.')?.0.to_owned() + ".log";
    let salt = u64::from_be_bytes(*files[&segment][SALT_AT..].first_chunk()?);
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

fn checkpoints() -> Vec<Vec<u8>> {
    let content = |path| SAMPLE.files[path].split_last_chunk::<4>().unwrap().0.to_vec();
    SAMPLE.paths(&CHECKPOINTS).into_iter().map(content).collect()
}

/// A checkpoint is a list of log entries, so this reaches the decoder of each kind.
fn forge_checkpoint(content: &[u8]) {
    let mut files = SAMPLE.files.clone();
    for path in SAMPLE.paths(&CHECKPOINTS) {
        files.insert(path.into(), [content, &crc32fast::hash(content).to_be_bytes()].concat());
    }
    start_on_forgery(&files);
}
