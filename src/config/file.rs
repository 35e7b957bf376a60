//! Reads the configuration file as text, and tells its two formats apart.

use super::given::Assignment;
use super::{StorePlaces, broker_conf, properties, toml_file};
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Contents {
    pub assignments: Vec<Assignment>,
    pub notes: Vec<String>,
    pub store_places: StorePlaces,
}

/// `names` are the settings that a file may hold; `overrides` are the flags and variables.
pub(super) fn read(
    path: &Path,
    names: &[&str],
    overrides: &[Assignment],
) -> Result<Contents, String> {
    let (shown, mut bytes) = (path.display().to_string(), Vec::new());
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {shown}: {error}"))?;
    let text = decode(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    if bytes.len() as u64 > MAX_BYTES || text.contains('\0') {
        return Err(format!("{shown} is no configuration file: it is binary, or over 1 MiB"));
    }
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let lines = properties::parse(&text);
    let is_named_so = extension == "conf" || extension == "properties";
    let is_rocketmqs = |line: &properties::Line| {
        broker_conf::is_known(&line.key) || (is_named_so && is_camel_case(&line.key))
    };
    match extension != "toml" && lines.iter().any(is_rocketmqs) {
        true => broker_conf::translate(&shown, lines, names, overrides),
        false => toml_file::parse(&shown, &text, names),
    }
}

/// Bytes that are not UTF-8, such as comments in GBK, become U+FFFD.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // Files that were joined have a byte-order mark in the middle too.
    text.replace('\u{feff}', "").trim_end_matches('\x1a').into()
}

fn is_camel_case(key: &str) -> bool {
    key.as_bytes().windows(2).any(|two| two[0].is_ascii_lowercase() && two[1].is_ascii_uppercase())
}

/// A value that `decode` has damaged would name another folder than the one that was meant.
pub(super) fn check_encoding(source: &str, value: &str) -> Result<(), String> {
    match value.contains(char::REPLACEMENT_CHARACTER) {
        true => Err(format!("{source}: the value is not UTF-8; save the file as UTF-8")),
        false => Ok(()),
    }
}

/// What is left of a key without its letter case, `-` and `_`.
pub(super) fn folded(key: &str) -> String {
    key.replace(['-', '_'], "").to_lowercase()
}
