//! The parts of an access rule. What is shown reads back as the same.

use crate::{Check, texts};
use ringmq::broker::access::{Action, Pattern, parse_source};

pub const RULES: Check = Check {
    run: read_back,
    seeds: || texts(&["Topic:orders", "group:bill-*", "*", " pub", "10.0.0.0/8", "::ffff:1.2.3.4"]),
};

fn read_back(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(pattern) = text.parse::<Pattern>() {
        assert_eq!(pattern.to_string().parse().ok(), Some(pattern));
    }
    if let Ok(action) = text.parse::<Action>() {
        assert_eq!(action.to_string().parse().ok(), Some(action));
    }
    if let Ok(source) = parse_source(&text) {
        assert_eq!(parse_source(&source.to_string()).ok(), Some(source));
    }
}
