//! A file that holds one secret, as an editor or `echo` saves it.

use crate::model::limits;
use std::io::{self, Read};

pub fn read_secret(file: impl Read) -> io::Result<String> {
    let mut text = String::new();
    file.take(4 * limits::SECRET_BYTES as u64).read_to_string(&mut text)?;
    match text.trim_start_matches('\u{feff}').trim() {
        secret if secret.is_empty() || secret.contains(char::is_control) => {
            Err(io::Error::other("it must hold the secret alone, on one line"))
        }
        secret => Ok(secret.into()),
    }
}
