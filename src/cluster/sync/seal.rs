//! Encrypts what brokers exchange, under a key that follows from the admin secret.
//!
//! A request's signature is not enough: whoever is sent a signed request can send it on to another
//! broker, and behind RocketMQ's name server anyone can pose as a broker.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SystemRandom, generate};

pub(super) struct SealKey(LessSafeKey);

impl SealKey {
    pub fn new(secret: &str) -> Self {
        let source = Salt::new(HKDF_SHA256, b"ringmq definitions").extract(secret.as_bytes());
        let key = source.expand(&[], &CHACHA20_POLY1305).expect("the key is shorter than a hash");
        Self(LessSafeKey::new(key.into()))
    }

    /// An answer gives its request as `context`, so that it fits no other.
    pub fn seal(&self, mut text: Vec<u8>, context: &[u8]) -> Option<Vec<u8>> {
        let nonce: [u8; NONCE_LEN] = generate(&SystemRandom::new()).ok()?.expose();
        let (once, context) = (Nonce::assume_unique_for_key(nonce), Aad::from(context));
        self.0.seal_in_place_append_tag(once, context, &mut text).ok()?;
        Some([&nonce[..], &text].concat())
    }

    pub fn open(&self, sealed: &[u8], context: &[u8]) -> Option<Vec<u8>> {
        let (nonce, text) = sealed.split_first_chunk()?;
        let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), text.to_vec());
        let length = self.0.open_in_place(nonce, Aad::from(context), &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_secret_opens_a_text_and_only_in_its_context() {
        let key = SealKey::new("one secret");
        let sealed = key.seal(b"a user's secret".into(), b"request").unwrap();
        assert!(memchr::memmem::find(&sealed, b"secret").is_none());
        assert_eq!(key.open(&sealed, b"request").unwrap(), b"a user's secret");
        assert!(
            key.open(&sealed, b"another").is_none() && key.open(&sealed[..5], b"request").is_none()
        );
        assert!(SealKey::new("other secret").open(&sealed, b"request").is_none());
    }
}
