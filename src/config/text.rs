//! Reads the text that users save: configuration, certificates, secrets and lines to send.
//!
//! Windows editors start a file with a byte-order mark, and PowerShell writes UTF-16. Only the
//! mark decides the encoding, since a wrong guess would silently change a setting.

use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::Read;

/// Drops a leading byte-order mark, and converts UTF-16 that has one to UTF-8. All other bytes
/// pass unchanged, because a message's body need not be UTF-8.
pub fn decode_text(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Refuses decoded text with invisible characters that would make a parser skip or misread a line.
pub(super) fn check_unambiguous(text: &str) -> Result<(), &'static str> {
    if text.contains('\0') {
        Err("it is binary, or UTF-16 without a byte-order mark; save it as UTF-8")
    } else if text.contains('\u{feff}') {
        Err("it has a byte-order mark after its start, as joined files do; remove that mark")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(bytes: &[u8]) -> Vec<u8> {
        let mut text = Vec::new();
        decode_text(bytes).read_to_end(&mut text).unwrap();
        text
    }

    #[test]
    fn a_file_with_a_mark_reads_like_a_clean_one() {
        let marked = "\u{feff}a=订单\r\n";
        let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
        let files: [Vec<u8>; 3] = [marked.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
        for file in files {
            assert_eq!(decoded(&file), "a=订单\r\n".as_bytes());
        }
    }

    #[test]
    fn bytes_that_are_not_utf8_pass_unchanged() {
        assert_eq!(decoded(b"\xD6\xD0\n"), b"\xD6\xD0\n");
    }
}
