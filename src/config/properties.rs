//! The syntax of Java's `.properties` files, which `broker.conf` has.
//!
//! Unlike Java, it drops spaces, quotes and a `#` comment around a value. RocketMQ silently takes
//! its default for such a number, which is not what the writer meant.

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Line {
    pub number: usize,
    pub key: String,
    pub value: String,
}

pub(super) fn parse(text: &str) -> Vec<Line> {
    let (mut rows, mut lines) = (text.lines().map(str::trim_start).zip(1..), Vec::new());
    while let Some((row, number)) = rows.next() {
        if row.is_empty() || row.starts_with(['#', '!', '＃', ';']) || row.starts_with("//") {
            continue;
        }
        let mut row = row.to_owned();
        while (row.len() - row.trim_end_matches('\\').len()) % 2 == 1 {
            row.pop();
            row.push_str(rows.next().map_or("", |next| next.0));
        }
        let is_sign = |c| matches!(c, '=' | ':' | '＝' | '：');
        let key_end = row.find(|c: char| is_sign(c) || c.is_whitespace()).unwrap_or(row.len());
        let (key, rest) = row.split_at(key_end);
        let value = rest.trim_start().strip_prefix(is_sign).unwrap_or(rest);
        lines.push(Line { number, key: unescaped(key), value: unescaped(bare(value)) });
    }
    lines
}

fn bare(value: &str) -> &str {
    let is_comment = |&(at, _): &(usize, &str)| value[..at].ends_with(char::is_whitespace);
    let comment = value.match_indices(['#', '＃']).find(is_comment);
    let value = comment.map_or(value, |(at, _)| &value[..at]).trim();
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(value)
}

fn unescaped(text: &str) -> String {
    let (mut units, mut chars) = (Vec::new(), text.chars());
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            let hex = chars.as_str().strip_prefix('u').and_then(|rest| rest.get(..4));
            if let Some(unit) = hex.and_then(|hex| u16::from_str_radix(hex, 16).ok()) {
                units.push(unit);
                chars.nth(4);
                continue;
            }
            c = match chars.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                other => other.unwrap_or(c),
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_a_pair_gives_the_same() {
        let rows = [
            "path=/数据:1",
            "  path = /数据:1\t",
            "path: /数据:1",
            "path /数据:1",
            "path\u{3000}＝\u{a0}/数据:1",
            "path=\"/数据:1\" # 存储路径",
            r"path=/\u6570\u636E\:1",
            "path=/数\\\n   据:1",
        ];
        for row in rows {
            let expected = Line { number: 3, key: "path".into(), value: "/数据:1".into() };
            assert_eq!(parse(&format!("# not continued \\\n! a=b\n{row}")), [expected], "{row}");
        }
    }

    #[test]
    fn a_hash_inside_a_value_stays() {
        assert_eq!(parse("a=b#c")[0].value, "b#c");
    }
}
