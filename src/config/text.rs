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

/// Reads a whole file of settings, with plain line ends. Comments may be in GBK, so bytes that are not
/// UTF-8 become U+FFFD, and the caller refuses a value that holds one.
pub fn read_text(source: impl Read, shown: &str, most_bytes: u64) -> Result<String, String> {
    let (mut source, mut bytes) = (source.take(most_bytes + 1), Vec::new());
    let read = decode_text(&mut source).read_to_end(&mut bytes);
    read.map_err(|error| format!("cannot read {shown}: {error}"))?;
    if source.limit() == 0 {
        return Err(format!("cannot use {shown}: it is over {} MiB", most_bytes >> 20));
    }
    let text = String::from_utf8_lossy(&bytes);
    check_unambiguous(&text).map_err(|cause| format!("cannot use {shown}: {cause}"))?;
    // DOS tools end a file with Ctrl-Z.
    Ok(text.trim_end_matches('\x1a').replace("\r\n", "\n").replace('\r', "\n"))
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
