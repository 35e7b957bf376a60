//! The offset id: the store host and a log position, in upper-case hex.

use super::record::put_host;
use crate::model::LogPosition;
use bytes::BufMut;
use std::net::SocketAddr;

const MAX_BYTES: usize = 28;

pub fn write(out: &mut Vec<u8>, store_host: SocketAddr, position: LogPosition) {
    let mut bytes = [0; MAX_BYTES];
    let mut free = &mut bytes[..];
    put_host(&mut free, store_host);
    free.put_u64(position.0);
    let length = MAX_BYTES - free.len();
    let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
    let digits = bytes.map(|byte| [digit(byte >> 4), digit(byte & 15)]);
    out.extend_from_slice(digits[..length].as_flattened());
}

pub fn text(store_host: SocketAddr, position: LogPosition) -> String {
    let mut out = Vec::new();
    write(&mut out, store_host, position);
    out.into_iter().map(char::from).collect()
}

pub fn position_of(id: &str) -> Option<LogPosition> {
    let digits = id.get(id.len().checked_sub(16)?..)?;
    u64::from_str_radix(digits, 16).ok().map(LogPosition)
}
