//! Words a broker's refusal as a cause under which errors are counted.

use ringmq::wire::header::Header;

pub fn describe_refusal(what: &str, response: &Header) -> String {
    describe_code(what, response.code, response.remark())
}

/// The remark is cut at its first number, so that refusals with one cause are counted together.
pub fn describe_code(what: &str, code: i32, whole_remark: &str) -> String {
    let is_kept = |letter: &char| !letter.is_ascii_digit() && !letter.is_control();
    let remark: String = whole_remark.chars().take_while(is_kept).take(100).collect();
    let ellipsis = if remark.len() < whole_remark.len() { "…" } else { "" };
    format!("{what} refused with code {code}: {remark}{ellipsis}")
}
