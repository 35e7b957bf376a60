//! Reads a file that holds one secret, as an editor or `echo` saves it.

use super::text::{check_unambiguous, decode_text};
use crate::model::limits;
use std::io::{self, Read};

pub fn read_secret(file: impl Read) -> io::Result<String> {
    let mut text = String::new();
    decode_text(file.take(4 * limits::SECRET_BYTES as u64)).read_to_string(&mut text)?;
    check_unambiguous(&text).map_err(io::Error::other)?;
    match text.trim() {
        secret if secret.is_empty() || secret.contains(char::is_control) => {
            Err(io::Error::other("it must hold the secret alone, on one line"))
        }
        secret => Ok(secret.into()),
    }
}
