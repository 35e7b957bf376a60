//! The headers and trailers of a call.

use std::time::Duration;

pub const CONTENT_TYPE: &str = "application/grpc";
pub const CLIENT_ID: &str = "x-mq-client-id";
pub const LANGUAGE: &str = "x-mq-language";
pub const CLIENT_VERSION: &str = "x-mq-client-version";
pub const NAMESPACE: &str = "x-mq-namespace";
pub const AUTHORIZATION: &str = "authorization";
pub const DATE_TIME: &str = "x-mq-date-time";
pub const TIMEOUT: &str = "grpc-timeout";
pub const STATUS: &str = "grpc-status";
pub const STATUS_MESSAGE: &str = "grpc-message";

/// Reads `grpc-timeout`: a number, and a letter for its unit.
pub fn parse_timeout(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(number.parse().ok()?)
}

/// Percent-encodes text for `grpc-message`.
pub fn escape(text: &str) -> String {
    text.bytes().fold(String::new(), |mut escaped, byte| {
        match byte {
            b' '..=b'~' if byte != b'%' => escaped.push(byte.into()),
            _ => escaped += &format!("%{byte:02X}"),
        }
        escaped
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_a_number_and_a_unit() {
        assert_eq!(parse_timeout("2999870u"), Some(Duration::from_micros(2_999_870)));
        assert_eq!(parse_timeout("525600H"), Some(Duration::from_secs(525_600 * 3600)));
        for bad in ["", "S", "5", "-1S", "5é", "99999999999999H"] {
            assert_eq!(parse_timeout(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_status_message_is_printable_ascii() {
        assert_eq!(escape("100% é\n"), "100%25 %C3%A9%0A");
    }
}
