//! Splits a filter's text into tokens.

use super::{Fault, Number};

const KEYWORDS: [&str; 12] = [
    "NOT",
    "AND",
    "OR",
    "BETWEEN",
    "IN",
    "TRUE",
    "FALSE",
    "NULL",
    "IS",
    "CONTAINS",
    "STARTSWITH",
    "ENDSWITH",
];
/// Longer ones first.
const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword in capitals, or a symbol.
    Fixed(&'static str),
    Name(&'a str),
    Text(String),
    Number(Number),
    End,
}

/// Each token with its byte offset. The last is `End`.
pub(super) fn split(text: &str) -> Result<Vec<(usize, Token<'_>)>, Fault> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace());
        let at = text.len() - rest.len();
        if rest.is_empty() {
            tokens.push((at, Token::End));
            return Ok(tokens);
        } else if rest.starts_with("--") {
            rest = rest.trim_start_matches(|c| c != '\n' && c != '\r');
        } else if let Some(comment) = rest.strip_prefix("/*") {
            let unclosed = || Fault(at, "this comment is never closed".into());
            rest = comment.split_once("*/").ok_or_else(unclosed)?.1;
        } else {
            let (token, length) = first_token(rest).map_err(|cause| Fault(at, cause))?;
            tokens.push((at, token));
            rest = &rest[length..];
        }
    }
}

fn run_of(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.len() - text.trim_start_matches(belongs).len()
}

fn first_token(text: &str) -> Result<(Token<'_>, usize), String> {
    if let Some(symbol) = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
        return Ok((Token::Fixed(symbol), symbol.len()));
    }
    match text.chars().next().unwrap_or_default() {
        '\'' => quoted(text),
        '0'..='9' => number(text),
        '.' if text[1..].starts_with(|c: char| c.is_ascii_digit()) => number(text),
        'a'..='z' | 'A'..='Z' | '_' | '$' => {
            let word = &text[..run_of(text, |c| c.is_ascii_alphanumeric() || c == '_' || c == '$')];
            let keyword = KEYWORDS.iter().find(|keyword| keyword.eq_ignore_ascii_case(word));
            Ok((keyword.map_or(Token::Name(word), |keyword| Token::Fixed(keyword)), word.len()))
        }
        '"' => Err("text goes in single quotes".into()),
        '!' => Err("\"not equal\" is written <>".into()),
        other => Err(format!("{other:?} has no meaning here")),
    }
}

fn quoted(text: &str) -> Result<(Token<'_>, usize), String> {
    let mut end = 1;
    loop {
        end += text[end..].find('\'').ok_or("this quote is never closed")? + 1;
        if !text[end..].starts_with('\'') {
            return Ok((Token::Text(text[1..end - 1].replace("''", "'")), end));
        }
        end += 1;
    }
}

fn number(text: &str) -> Result<(Token<'_>, usize), String> {
    let digits = |from: usize| from + run_of(&text[from..], |c| c.is_ascii_digit());
    let whole = digits(0);
    let mut end = if text[whole..].starts_with('.') { digits(whole + 1) } else { whole };
    if text[end..].starts_with(['e', 'E']) {
        let exponent = end + 1 + usize::from(text[end + 1..].starts_with(['+', '-']));
        if digits(exponent) > exponent {
            end = digits(exponent);
        }
    }
    let (number, length) = if end == whole {
        let suffix = usize::from(text[end..].starts_with(['l', 'L']));
        (text[..end].parse().ok().map(Number::Whole), end + suffix)
    } else {
        (text[..end].parse().ok().filter(|real: &f64| real.is_finite()).map(Number::Real), end)
    };
    Ok((Token::Number(number.ok_or("this number is too large")?), length))
}
