//! The progress line on standard error. A terminal redraws it; a file gets one line a second.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressStyle};

use super::units::{count, micros, rate};
use crate::outcome::Interval;

pub struct Progress {
    line: ProgressBar,
    is_quiet: bool,
}

impl Progress {
    pub fn new(is_quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
        let line = if is_quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
        Self { line: line.with_style(style), is_quiet }
    }

    /// Prints a line that the progress line does not overwrite.
    pub fn note(&self, text: &str) {
        if !self.is_quiet {
            self.line.suspend(|| _ = writeln!(io::stderr(), "{text}"));
        }
    }

    /// Reports a change of routes. The text may quote a server, so control characters are removed.
    pub fn note_routes(&self, text: &str) {
        self.note(&format!("Routes: {}", text.replace(char::is_control, " ")));
    }

    /// Shown only on a terminal, until the next line replaces it.
    pub fn show(&self, text: &str) {
        self.line.set_message(text.to_owned());
    }

    pub fn show_second(&self, activity: &str, second: &Interval) {
        let mut text = match second.start_seconds {
            ..0.0 => format!("{activity}, warm-up:"),
            start => format!("{activity}, {} s:", start + 1.0),
        };
        for (name, per_second, p99) in [
            ("acked", second.acked_per_second, second.send_p99_us),
            ("received", second.received_per_second, second.end_to_end_p99_us),
        ] {
            text += &format!("  {name} {}", rate(per_second));
            if p99 > 0 {
                text += &format!(" (p99 {})", micros(p99 as f64));
            }
        }
        if second.failed > 0 {
            text += &format!("  failed {}", count(second.failed));
        }
        if self.line.is_hidden() { self.note(&text) } else { self.show(&text) }
    }

    pub fn clear(&self) {
        self.line.finish_and_clear();
    }
}
