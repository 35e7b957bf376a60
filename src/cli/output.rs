//! All that the commands print goes through here: `println!` panics on a closed pipe, and users'
//! text must not steer a terminal.

use super::failure::{Failure, Outcome};
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

/// A line on standard output. It is escaped, so it stays one line.
pub fn line(text: impl Display) -> Outcome {
    raw(format!("{}\n", escaped(&text.to_string())).as_bytes())
}

/// One line of JSON.
pub fn json(value: &impl serde::Serialize) -> Outcome {
    let mut text = String::new();
    // JSON's own escapes stop at U+001F.
    for c in serde_json::to_string(value)?.chars() {
        match needs_escaping(c) {
            true => text.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => text.push(c),
        }
    }
    text.push('\n');
    raw(text.as_bytes())
}

/// Bytes as they are.
pub fn raw(bytes: &[u8]) -> Outcome {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::closed_pipe(),
        _ => Failure::new(format_args!("cannot write to standard output: {error}")),
    })
}

/// An escaped line on standard error.
pub fn note(text: impl Display) {
    // There is nowhere left to say that this failed.
    let _ = writeln!(io::stderr(), "{}", escaped(&text.to_string()));
}

/// Matches control characters, and those that break a line or change its direction.
fn needs_escaping(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match needs_escaping(c) {
            true => out.extend(c.escape_default()),
            false => out.push(c),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_a_terminal() {
        assert_eq!(escaped("\x1b[2J\r\n\u{9b}\u{202e}订单"), r"\u{1b}[2J\r\n\u{9b}\u{202e}订单");
    }
}
