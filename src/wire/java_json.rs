//! Repairs RocketMQ's JSON. It writes a map's keys as bare numbers or objects, which a JSON parser
//! rejects.

use serde_json::Value;

/// Turns the keys that are numbers or objects into their text.
pub fn quote_keys(json: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(json.len());
    let (mut in_string, mut escaped) = (false, false);
    // An object that is a key holds no other, so it starts at the last opening brace.
    let mut last_object = None;
    for &byte in json {
        let key_start = match (byte, out.last()) {
            _ if in_string => None,
            (b'{', _) => {
                last_object = Some(out.len());
                None
            }
            (b':', Some(b'}')) => last_object.take(),
            (b':', Some(b'0'..=b'9')) => {
                out.iter().rposition(|c| !matches!(c, b'-' | b'0'..=b'9')).map(|before| before + 1)
            }
            _ => None,
        };
        if let Some(start) = key_start {
            let key = Value::from(String::from_utf8_lossy(&out.split_off(start)));
            out.extend(key.to_string().bytes());
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        out.push(byte);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_integer_keys_are_quoted_and_strings_are_left_alone() {
        let quoted = quote_keys(br#"{"a\"1:":{0:"127.0.0.1:1",-12:3}}"#);
        assert_eq!(quoted, br#"{"a\"1:":{"0":"127.0.0.1:1","-12":3}}"#);
    }

    #[test]
    fn a_key_that_is_an_object_becomes_its_text() {
        let quoted = quote_keys(br#"{"t":{{"a":"{}:"}:{"b":1},{"a":2}:3}}"#);
        assert_eq!(quoted, br#"{"t":{"{\"a\":\"{}:\"}":{"b":1},"{\"a\":2}":3}}"#);
    }
}
