//! A request's header fields, in HPACK. They are those that the Java client sends.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use loona_hpack::encoder::encode_integer_into;
use ringmq::client::Credentials;
use ringmq::wire::grpc::{Method, metadata};
use ringmq::wire::signature::GrpcAuthorization;

/// The default size of the server's table. All that one connection puts there fits, so nothing
/// is ever evicted and an entry's index follows from its age.
pub const TABLE_BYTES: u32 = 4096;
const STATIC_ENTRIES: usize = 61;
const POST_OVER_HTTP: [u8; 2] = [0x83, 0x86];
const INDEXED: u8 = 0x80;
const LITERAL_TO_INDEX: u8 = 0x40;
const LITERAL: u8 = 0;

type Field = (&'static str, String);

/// The encoder of one connection.
pub struct Fields {
    common: Vec<Field>,
    /// Oldest first.
    table: Vec<Field>,
    /// Blocks of indexes alone, which hold until the table grows.
    blocks: Vec<(Method, Vec<u8>)>,
    block: Vec<u8>,
}

impl Fields {
    pub fn new(server: SocketAddr, client_id: &str) -> Self {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let now = now.replace(['-', ':'], "");
        let common = [
            (":authority", &*server.to_string()),
            ("content-type", metadata::CONTENT_TYPE),
            ("te", "trailers"),
            ("user-agent", concat!("ringmq-loadgen/", env!("CARGO_PKG_VERSION"))),
            ("grpc-accept-encoding", "identity"),
            (metadata::LANGUAGE, "RUST"),
            (metadata::CLIENT_VERSION, "5.2.1"),
            (metadata::CLIENT_ID, client_id),
            ("x-mq-protocol", "v2"),
            ("x-mq-namespace", ""),
            (metadata::DATE_TIME, &now),
        ]
        .map(|(name, value)| (name, value.to_owned()));
        let authorization = crate::signing::credentials().map(|Credentials { user, secret }| {
            (metadata::AUTHORIZATION, GrpcAuthorization::write(user, secret, &now))
        });
        let common = common.into_iter().chain(authorization).collect();
        Self { common, table: Vec::new(), blocks: Vec::new(), block: Vec::new() }
    }

    /// The block for the next request. Each method must always be given the same timeout.
    pub fn encode(&mut self, method: Method, timeout: Option<Duration>) -> &[u8] {
        self.block.clear();
        match self.blocks.iter().find(|known| known.0 == method) {
            Some((_, block)) => self.block.extend_from_slice(block),
            None => self.encode_afresh(method, timeout),
        }
        let mut id = *b"00000000-0000-0000-0000-000000000000";
        let mut random = fastrand::u128(..);
        for digit in id.iter_mut().filter(|digit| **digit != b'-') {
            (*digit, random) = (b"0123456789abcdef"[random as usize & 15], random >> 4);
        }
        put_literal(&mut self.block, LITERAL, "x-mq-request-id", &id);
        &self.block
    }

    fn encode_afresh(&mut self, method: Method, timeout: Option<Duration>) {
        // The value may have eight digits.
        let timeout = timeout.map(|it| (metadata::TIMEOUT, format!("{}S", it.as_secs() + 1)));
        let fields = [(":path", method.path().to_owned())].into_iter();
        let entries = self.table.len();
        self.block.extend(POST_OVER_HTTP);
        for field in fields.chain(self.common.iter().cloned()).chain(timeout) {
            match self.table.iter().position(|entry| *entry == field) {
                Some(at) => {
                    put_integer(&mut self.block, INDEXED, STATIC_ENTRIES + self.table.len() - at)
                }
                None => {
                    put_literal(&mut self.block, LITERAL_TO_INDEX, field.0, field.1.as_bytes());
                    self.table.push(field);
                }
            }
        }
        if self.table.len() == entries {
            self.blocks.push((method, self.block.clone()));
        } else {
            self.blocks.clear();
        }
    }
}

fn put_literal(out: &mut Vec<u8>, kind: u8, name: &str, value: &[u8]) {
    out.push(kind);
    for text in [name.as_bytes(), value] {
        put_integer(out, 0, text.len());
        out.extend_from_slice(text);
    }
}

fn put_integer(out: &mut Vec<u8>, high_bit: u8, value: usize) {
    encode_integer_into(value, 7, high_bit, out).expect("writing to a vector cannot fail");
}
