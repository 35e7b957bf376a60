//! Compressed bodies. Clients label them loosely, so the first bytes say which codec made one.

use crate::model::limits;
use std::io::Read;

/// zstd's default levels stay within this.
const ZSTD_WINDOW_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InflateError {
    #[error("the body takes more than {} bytes when it is decompressed", limits::BODY_BYTES)]
    TooLarge,
    #[error("the body is marked as compressed, and is not valid gzip, zlib, LZ4 or zstd")]
    Corrupt,
}

/// Stops at the limit on a body's size.
pub fn inflate(body: &[u8]) -> Result<Vec<u8>, InflateError> {
    let decoder: Box<dyn Read> = match body {
        [0x1F, 0x8B, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
        [0x04, 0x22, 0x4D, 0x18, ..] => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        [0x28, 0xB5, 0x2F, 0xFD, ..] => Box::new(
            ruzstd::decoding::StreamingDecoder::new_with_max_window_size(body, ZSTD_WINDOW_BYTES)
                .map_err(|_| InflateError::Corrupt)?,
        ),
        _ => Box::new(flate2::bufread::ZlibDecoder::new(body)),
    };
    let mut plain = Vec::new();
    match decoder.take(limits::BODY_BYTES as u64 + 1).read_to_end(&mut plain) {
        Ok(bytes) if bytes > limits::BODY_BYTES => Err(InflateError::TooLarge),
        Ok(_) => Ok(plain),
        Err(_) => Err(InflateError::Corrupt),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use flate2::Compression;
    use flate2::read::{GzEncoder, ZlibEncoder};
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};
    use std::io::Write;

    fn in_every_codec(plain: &[u8]) -> [Vec<u8>; 4] {
        let (mut gzip, mut zlib) = (Vec::new(), Vec::new());
        GzEncoder::new(plain, Compression::fast()).read_to_end(&mut gzip).unwrap();
        ZlibEncoder::new(plain, Compression::fast()).read_to_end(&mut zlib).unwrap();
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        lz4.write_all(plain).unwrap();
        [gzip, zlib, lz4.finish().unwrap(), compress_to_vec(plain, CompressionLevel::Fastest)]
    }

    #[test]
    fn every_codec_is_recognised_and_a_cut_body_is_corrupt() {
        let plain = "order paid ".repeat(500).into_bytes();
        for body in in_every_codec(&plain) {
            assert_eq!(inflate(&body).as_ref(), Ok(&plain));
            assert_eq!(inflate(&body[..body.len() / 2]), Err(InflateError::Corrupt));
        }
    }

    #[test]
    fn no_codec_gets_past_the_limit() {
        for body in in_every_codec(&vec![0; limits::BODY_BYTES + 1]) {
            assert_eq!(inflate(&body), Err(InflateError::TooLarge));
        }
    }
}
