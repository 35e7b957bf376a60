//! The signatures of RocketMQ's clients: HMAC-SHA1 under a user's secret. Every comparison here
//! takes the same time wherever the two sides differ.

use super::header::Header;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use smallvec::SmallVec;

/// The Remoting field that names the user.
pub const ACCESS_KEY: &str = "AccessKey";
pub const SIGNATURE: &str = "Signature";
/// Go adds the first after it has signed, and Java before 4.9.4 the second. Neither means
/// anything to the broker.
const MAYBE_UNSIGNED: [&str; 2] = ["SecurityToken", "_UNIQUE_KEY_QUERY"];
const GRPC_SCHEME: &str = "MQv2-HMAC-SHA1";
const DIGEST_BYTES: usize = 20;

fn keyed(secret: &str) -> Hmac<Sha1> {
    Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length")
}

/// Covers the fields' values in the order of their names, and then the body.
fn remoting_mac<'a>(
    secret: &str,
    fields: impl Iterator<Item = (&'a str, &'a str)>,
    body: &[u8],
) -> Hmac<Sha1> {
    let mut fields: SmallVec<[_; 24]> = fields.filter(|field| field.0 != SIGNATURE).collect();
    fields.sort_by_key(|field| field.0);
    let mut mac = keyed(secret);
    // Java's binary encoding repeats a signed send's fields. The last one counts, as in a map.
    for repeats in fields.chunk_by(|a, b| a.0 == b.0) {
        mac.update(repeats[repeats.len() - 1].1.as_bytes());
    }
    mac.chain_update(body)
}

/// The value of a Remoting request's [`SIGNATURE`]. `fields` must include [`ACCESS_KEY`].
pub fn sign<'a>(
    secret: &str,
    fields: impl IntoIterator<Item = (&'a str, &'a str)>,
    body: &[u8],
) -> String {
    BASE64_STANDARD.encode(remoting_mac(secret, fields.into_iter(), body).finalize().into_bytes())
}

pub fn is_signed(secret: &str, header: &Header, body: &[u8]) -> bool {
    let mut digest = [0; DIGEST_BYTES];
    let claimed = header.field(SIGNATURE).unwrap_or("");
    if BASE64_STANDARD.decode_slice(claimed, &mut digest) != Ok(DIGEST_BYTES) {
        return false;
    }
    let holds_without = |unsigned: Option<&str>| {
        let fields = header.fields().filter(|field| Some(field.0) != unsigned);
        remoting_mac(secret, fields, body).verify_slice(&digest).is_ok()
    };
    let mut present = MAYBE_UNSIGNED.into_iter().filter(|name| header.field(name).is_some());
    holds_without(None) || present.any(|name| holds_without(Some(name)))
}

/// Compares digests, so that the time does not tell the secret's length either.
pub fn is_same_secret(secret: &str, password: &[u8]) -> bool {
    let expected = keyed("").chain_update(secret).finalize().into_bytes();
    keyed("").chain_update(password).verify_slice(&expected).is_ok()
}

/// The `authorization` header of a gRPC call. It signs only the `x-mq-date-time` header.
pub struct GrpcAuthorization<'a> {
    pub user: &'a str,
    digest: [u8; DIGEST_BYTES],
}

impl<'a> GrpcAuthorization<'a> {
    pub fn write(user: &str, secret: &str, date_time: &str) -> String {
        let digest = keyed(secret).chain_update(date_time).finalize().into_bytes();
        let hex: String = digest.iter().map(|byte| format!("{byte:02X}")).collect();
        format!("{GRPC_SCHEME} Credential={user}, SignedHeaders=x-mq-date-time, Signature={hex}")
    }

    pub fn parse(header: &'a str) -> Option<Self> {
        let parts = header.strip_prefix(GRPC_SCHEME)?.split(',');
        let value = |name| parts.clone().find_map(|part| part.trim().strip_prefix(name));
        // Some clients append a region and a service.
        let user = value("Credential=")?.split('/').next()?;
        let hex = value("Signature=").filter(|hex| hex.len() == 2 * DIGEST_BYTES)?;
        let (mut digest, mut nibbles) = ([0; DIGEST_BYTES], hex.chars().map(|c| c.to_digit(16)));
        for byte in &mut digest {
            *byte = (nibbles.next()?? << 4 | nibbles.next()??) as u8;
        }
        Some(Self { user, digest })
    }

    pub fn is_signed(&self, secret: &str, date_time: &[u8]) -> bool {
        keyed(secret).chain_update(date_time).verify_slice(&self.digest).is_ok()
    }
}
