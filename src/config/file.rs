//! Reads the configuration file as text, and tells its two formats apart.

use super::sources::Assignment;
use super::text::read_text;
use super::{StorePaths, broker_conf, properties, toml_file};
use std::path::Path;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Contents {
    pub assignments: Vec<Assignment>,
    pub notes: Vec<String>,
    pub store_paths: StorePaths,
}

/// `names` are the settings that a file may hold; `overrides` are the flags and variables.
pub(super) fn read(
    path: &Path,
    names: &[&str],
    overrides: &[Assignment],
) -> Result<Contents, String> {
    let shown = path.display().to_string();
    let file =
        std::fs::File::open(path).map_err(|error| format!("cannot read {shown}: {error}"))?;
    let text = read_text(file, &shown, MAX_BYTES)?;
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

fn is_camel_case(key: &str) -> bool {
    key.as_bytes().windows(2).any(|two| two[0].is_ascii_lowercase() && two[1].is_ascii_uppercase())
}

/// Bytes that are not UTF-8 have become U+FFFD, so such a value could name the wrong folder.
pub(super) fn check_encoding(source: &str, value: &str) -> Result<(), String> {
    match value.contains(char::REPLACEMENT_CHARACTER) {
        true => Err(format!("{source}: the value is not UTF-8; save the file as UTF-8")),
        false => Ok(()),
    }
}

/// Normalises a key by dropping its letter case, `-` and `_`.
pub(super) fn normalized_key(key: &str) -> String {
    key.replace(['-', '_'], "").to_lowercase()
}
