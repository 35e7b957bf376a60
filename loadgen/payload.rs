//! Message bodies that can be checked with no record of what was sent.
//!
//! A body is a stamp, followed by a slice of fixed noise that the stamp selects. So writing one is
//! a copy, checking one is a comparison, and the tail of another message fails the check.

/// Sender (4 bytes), sequence number (8) and a check (4) over both and the body's length.
pub const STAMP_SIZE: usize = 16;
/// Few enough starting points for the noise to stay in the CPU's cache.
const NOISE_STARTS: usize = 8192;

/// Names one message among those of all runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Random for each thread of each run.
    pub sender: u32,
    pub sequence: u64,
}

impl Stamp {
    /// The `UNIQ_KEY` property: 32 hex digits, like the Java client's.
    pub fn unique_key(self) -> [u8; 32] {
        let mut key = *b"7F000001000000000000000000000000";
        write_hex(&mut key[8..16], self.sender.into());
        write_hex(&mut key[16..], self.sequence);
        key
    }

    pub fn from_unique_key(key: &str) -> Option<Self> {
        Some(Self {
            sender: u32::from_str_radix(key.get(8..16)?, 16).ok()?,
            sequence: u64::from_str_radix(key.get(16..32)?, 16).ok()?,
        })
    }

    fn check(self, size: usize) -> u32 {
        let seed = (u64::from(self.sender) << 32 | size as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (scramble(seed ^ self.sequence) >> 32) as u32
    }
}

fn write_hex(digits: &mut [u8], mut value: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789ABCDEF"[value as usize & 15];
        value >>= 4;
    }
}

/// SplitMix64's finalizer. Spelled out, since a backlog must verify under any later build.
pub fn scramble(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ (value >> 31)
}

#[derive(Debug, PartialEq)]
pub enum Inspection {
    Intact(Stamp),
    /// The stamp is valid, but the rest of the body is wrong.
    Damaged(Stamp),
    /// Another program's message, or one whose stamp or length is damaged.
    Unstamped,
}

#[derive(Default)]
pub struct Payloads {
    noise: Vec<u8>,
}

impl Payloads {
    pub fn write(&mut self, out: &mut Vec<u8>, stamp: Stamp, size: usize) {
        let check = stamp.check(size);
        out.extend_from_slice(&stamp.sender.to_be_bytes());
        out.extend_from_slice(&stamp.sequence.to_be_bytes());
        out.extend_from_slice(&check.to_be_bytes());
        out.extend_from_slice(self.noise(check, size - STAMP_SIZE));
    }

    pub fn inspect(&mut self, body: &[u8]) -> Inspection {
        let Some((head, tail)) = body.split_first_chunk::<STAMP_SIZE>() else {
            return Inspection::Unstamped;
        };
        let head = u128::from_be_bytes(*head);
        let stamp = Stamp { sender: (head >> 96) as u32, sequence: (head >> 32) as u64 };
        let check = head as u32;
        if check != stamp.check(body.len()) {
            Inspection::Unstamped
        } else if tail == self.noise(check, tail.len()) {
            Inspection::Intact(stamp)
        } else {
            Inspection::Damaged(stamp)
        }
    }

    fn noise(&mut self, check: u32, length: usize) -> &[u8] {
        while self.noise.len() < NOISE_STARTS + length {
            let word = scramble(self.noise.len() as u64 + 1);
            self.noise.extend_from_slice(&word.to_le_bytes());
        }
        &self.noise[check as usize % NOISE_STARTS..][..length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: Stamp = Stamp { sender: 0xAB12, sequence: 77 };

    fn body(stamp: Stamp, size: usize) -> Vec<u8> {
        let mut body = Vec::new();
        Payloads::default().write(&mut body, stamp, size);
        body
    }

    #[test]
    fn another_process_recognises_a_body_of_any_size() {
        for size in [STAMP_SIZE, 17, 1024, 65_536] {
            let body = body(STAMP, size);
            assert_eq!(body.len(), size);
            assert_eq!(Payloads::default().inspect(&body), Inspection::Intact(STAMP));
        }
    }

    #[test]
    fn a_flip_of_any_byte_is_noticed() {
        let mut payloads = Payloads::default();
        for position in 0..100 {
            let mut body = body(STAMP, 100);
            body[position] ^= 1;
            let expected = match position {
                ..STAMP_SIZE => Inspection::Unstamped,
                _ => Inspection::Damaged(STAMP),
            };
            assert_eq!(payloads.inspect(&body), expected);
        }
    }

    #[test]
    fn a_shortened_body_and_a_neighbours_tail_are_noticed() {
        let mut payloads = Payloads::default();
        let mut spliced = body(Stamp { sequence: 78, ..STAMP }, 100);
        spliced[..STAMP_SIZE].copy_from_slice(&body(STAMP, 100)[..STAMP_SIZE]);

        assert_eq!(payloads.inspect(&spliced), Inspection::Damaged(STAMP));
        assert_eq!(payloads.inspect(&body(STAMP, 100)[..99]), Inspection::Unstamped);
    }

    #[test]
    fn a_unique_key_names_its_message() {
        let key = STAMP.unique_key();
        assert_eq!(&key, b"7F0000010000AB12000000000000004D");
        assert_eq!(Stamp::from_unique_key(str::from_utf8(&key).unwrap()), Some(STAMP));
    }
}
