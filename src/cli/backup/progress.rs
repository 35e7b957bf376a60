//! Shows how far a backup is: as a bar on a terminal, and otherwise in a line now and then.

use crate::cli::failure::Outcome;
use crate::cli::output;
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::time::{Duration, Instant};

const BAR: &str = "{prefix} {wide_bar} {bytes} of {total_bytes}, {eta} left";
const BETWEEN_LINES: Duration = Duration::from_secs(10);

pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn new(broker: &str) -> Outcome<Self> {
        let bar = ProgressBar::new(0)
            .with_style(ProgressStyle::with_template(BAR)?)
            .with_prefix(output::escaped(broker))
            .with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, last_line: Instant::now() })
    }

    pub fn copied(&self) -> u64 {
        self.bar.position()
    }

    pub fn set_left(&mut self, bytes: u64) {
        self.bar.set_length(self.copied().saturating_add(bytes));
    }

    pub fn add(&mut self, bytes: u64) {
        self.bar.inc(bytes);
        if self.bar.is_hidden() && self.last_line.elapsed() >= BETWEEN_LINES {
            self.last_line = Instant::now();
            let (copied, total) = (self.copied(), self.bar.length().unwrap_or(0));
            let (copied, total) = (ByteSize(copied), ByteSize(total.max(copied)));
            output::note(format_args!("{}: {copied} of {total}", self.bar.prefix()));
        }
    }
}
