//! Checksums stop nearly all damage before a parser sees it. So some checks forge a checksum over
//! whatever the fuzzer has made.

use crate::sample_store::{Files, SAMPLE};

/// A file that lies may be refused or mislead, but only true records are served.
pub fn start_on_forgery(files: &Files) {
    if let Ok(mut world) = SAMPLE.start_on(files) {
        SAMPLE.assert_genuine(&SAMPLE.ask(&mut world));
    }
}

/// Of files that end in their CRC.
pub fn contents(names: &[&str]) -> Vec<Vec<u8>> {
    let content = |path| SAMPLE.files[path].split_last_chunk::<4>().unwrap().0.to_vec();
    SAMPLE.paths(names).into_iter().map(content).collect()
}

/// The sample's files, where each of those named has this content and its CRC.
pub fn with_content(names: &[&str], content: &[u8]) -> Files {
    let mut files = SAMPLE.files.clone();
    for path in SAMPLE.paths(names) {
        files.insert(path.into(), [content, &crc32fast::hash(content).to_be_bytes()].concat());
    }
    files
}
