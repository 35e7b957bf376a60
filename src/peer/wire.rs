//! The bytes of a link's handshake.
//!
//! 1. The dialling end sends a *preface* in cleartext, and the other end answers with its own. So
//!    both can name a difference in version or in the use of a secret.
//! 2. If both have a secret, they start TLS.
//! 3. The dialling end sends a [`Hello`], and the other end a [`Verdict`]. Each is a byte of length,
//!    a body in postcard's encoding, and a proof, which is all zeros if there is no secret.

use super::Mismatch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

/// The other ports refuse this at once: it is not TLS or HTTP, and too long for a Remoting frame.
const MAGIC: [u8; 8] = *b"\x7fringmq\n";
pub const VERSION: u8 = 1;
pub const PREFACE_BYTES: usize = MAGIC.len() + 2;
pub const PROOF_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Raft's messages. The link fails within seconds if the other end goes silent.
    Messages,
    /// Copies of the store's files.
    Files,
    /// One client's requests, on their way to the leader.
    Relay(RelayHeader),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RelayProtocol {
    Remoting,
    Grpc,
}

/// What the leader would know of a client that had dialled it directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelayHeader {
    pub protocol: RelayProtocol,
    pub client: SocketAddr,
    /// The address that the client dialled.
    pub dialled: SocketAddr,
    /// Whether the client uses TLS.
    pub is_tls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// Zero if the member belongs to no set yet.
    pub set_id: u64,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Admitted,
    WrongSecret,
    OtherSet,
    Busy,
}

pub fn preface(has_secret: bool) -> [u8; PREFACE_BYTES] {
    let mut bytes = [0; PREFACE_BYTES];
    bytes[..MAGIC.len()].copy_from_slice(&MAGIC);
    bytes[MAGIC.len()..].copy_from_slice(&[VERSION, has_secret.into()]);
    bytes
}

/// Checks the other end's preface against this end, which `has_secret` or not.
pub fn check_preface(theirs: &[u8; PREFACE_BYTES], has_secret: bool) -> Result<(), Mismatch> {
    let Some(&[version, secret]) = theirs.strip_prefix(&MAGIC) else {
        return Err(match theirs {
            [0x16, 3, ..] => Mismatch::OtherProtocol("TLS"),
            [b'P', b'R', b'I', b' ', ..] => Mismatch::OtherProtocol("gRPC"),
            [0, ..] => Mismatch::OtherProtocol("Remoting"),
            _ if [&b"GET "[..], b"POST ", b"HTTP/"].iter().any(|it| theirs.starts_with(it)) => {
                Mismatch::OtherProtocol("HTTP")
            }
            _ => Mismatch::Garbage,
        });
    };
    match (version, secret, has_secret) {
        (VERSION, 0, false) | (VERSION, 1, true) => Ok(()),
        (VERSION, 0, true) => Err(Mismatch::NoSecretThere),
        (VERSION, 1, false) => Err(Mismatch::NoSecretHere),
        (VERSION, ..) => Err(Mismatch::Garbage),
        _ => Err(Mismatch::Version(version)),
    }
}

/// Encodes a [`Hello`] or a [`Verdict`]. Neither reaches 100 bytes.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("these types have an encoding")
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Mismatch> {
    match postcard::take_from_bytes(body) {
        Ok((message, [])) => Ok(message),
        _ => Err(Mismatch::Garbage),
    }
}
