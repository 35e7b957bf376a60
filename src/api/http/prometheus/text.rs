//! Prometheus's text format.

use crate::metrics::Distribution;
use std::fmt::{Display, Write};
use std::time::Duration;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// As powers of two: from 16 µs to 17 s.
const BUCKET_MICROS: std::ops::RangeInclusive<u32> = 4..=24;

pub(super) type Labels<'a> = &'a [(&'a str, &'a str)];

/// A family's samples follow its `counter`, `gauge` or `histogram`.
pub(super) struct Exposition {
    text: String,
    common_labels: String,
    family: &'static str,
}

fn push_labels(text: &mut String, labels: Labels<'_>) {
    for &(name, value) in labels {
        text.extend([name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => text.extend(['\\', character]),
                '\n' => text.push_str("\\n"),
                _ => text.push(character),
            }
        }
        text.push_str("\",");
    }
}

impl Exposition {
    /// Every sample gets the labels, of which there must be one at least.
    pub fn new(labels: Labels<'_>) -> Self {
        let mut common_labels = String::new();
        push_labels(&mut common_labels, labels);
        common_labels.pop();
        Self { text: String::new(), common_labels, family: "" }
    }

    fn family(&mut self, kind: &str, name: &'static str, help: &str) -> &mut Self {
        self.text.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
        self.family = name;
        self
    }

    pub fn counter(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family("counter", name, help)
    }

    pub fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family("gauge", name, help)
    }

    pub fn histogram(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family("histogram", name, help)
    }

    fn line(&mut self, suffix: &str, labels: Labels<'_>, value: impl Display) {
        self.text.extend([self.family, suffix, "{"]);
        push_labels(&mut self.text, labels);
        writeln!(self.text, "{}}} {value}", self.common_labels).expect("a string takes any text");
    }

    pub fn sample(&mut self, labels: Labels<'_>, value: impl Display) {
        self.line("", labels, value);
    }

    /// The family's only sample.
    pub fn value(&mut self, value: impl Display) {
        self.sample(&[], value);
    }

    pub fn times(&mut self, labels: Labels<'_>, times: &Distribution) {
        for micros in BUCKET_MICROS.map(|power| 1u32 << power) {
            let seconds = (f64::from(micros) / 1e6).to_string();
            let count = times.count_up_to(Duration::from_micros(micros.into()));
            self.line("_bucket", &[labels, &[("le", seconds.as_str())]].concat(), count);
        }
        self.line("_bucket", &[labels, &[("le", "+Inf")]].concat(), times.count());
        self.line("_sum", labels, times.sum().as_secs_f64());
        self.line("_count", labels, times.count());
    }

    pub fn finish(self) -> String {
        self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_quotes_or_its_line() {
        let mut out = Exposition::new(&[("cluster", "c")]);
        out.gauge("lag", "Lag").sample(&[("topic", "a\"} 1\nb\\")], 2);
        let last_line = r#"lag{topic="a\"} 1\nb\\",cluster="c"} 2"#;
        assert_eq!(out.finish().lines().skip(2).collect::<Vec<_>>(), [last_line]);
    }
}
