//! Sends each line of standard input. Lines that have arrived together share a request, and no line
//! waits for a later one.

use super::READ_BYTES;
use super::sender::Sender;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output;
use crate::client::Message;
use crate::config;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::{FileType, fstat};
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

/// With what a broker adds to each message, a batch fits the smallest segment.
const BATCH_BYTES: usize = 128 << 10;
const OVERHEAD_BYTES: usize = 256;

/// It is drawn only if standard error is a terminal.
fn progress_bar() -> Outcome<ProgressBar> {
    let file = fstat(io::stdin()).ok().filter(|it| FileType::from_raw_mode(it.st_mode).is_file());
    let (bar, template) = match file {
        Some(file) => {
            (ProgressBar::new(file.st_size as u64), "sending {bar:30} {percent}%, {eta} left")
        }
        None => (ProgressBar::no_length(), "sending {spinner} {bytes}"),
    };
    Ok(bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}

/// Lines that have been read, and not sent.
#[derive(Default)]
struct Batch {
    messages: Vec<Message>,
    line_numbers: Vec<u64>,
    bytes: usize,
}

impl Batch {
    fn flush(&mut self, sender: &mut Sender<'_>) -> Outcome {
        let Self { messages, line_numbers, .. } = std::mem::take(self);
        let mut send = |messages: &[Message], first: u64| {
            sender.send_together(messages).map_err(|it| it.at(format_args!("line {first}")))
        };
        if !messages.is_empty() && !send(&messages, line_numbers[0])? {
            for (one, number) in messages.chunks(1).zip(line_numbers) {
                send(one, number)?;
            }
        }
        Ok(())
    }
}

pub(super) fn send_each(sender: &mut Sender<'_>) -> Outcome {
    // Looking for a byte-order mark waits for three bytes, which would hold back a short typed line.
    let source: Box<dyn Read> = if io::stdin().is_terminal() {
        output::note("Each line is sent as a message. End with Ctrl-D.");
        Box::new(io::stdin())
    } else {
        sender.progress = progress_bar()?;
        Box::new(config::decode_text(io::stdin()))
    };
    let mut input = BufReader::with_capacity(BATCH_BYTES, source);
    let (mut line, mut batch) = (Vec::new(), Batch::default());
    for number in 1_u64.. {
        // So nothing is held back while a read waits or fails, or when a line is too long.
        if batch.messages.len() >= sender.batch_size() || !input.buffer().contains(&b'\n') {
            batch.flush(sender)?;
        }
        line.clear();
        let read = input.by_ref().take(READ_BYTES).read_until(b'\n', &mut line);
        if read.map_err(|error| Failure::reading(Path::new("-"), error))? == 0 {
            break;
        }
        sender.progress.inc(line.len() as u64);
        let body = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        if body.is_empty() {
            continue;
        }
        let message = sender.message(body).map_err(|it| it.at(format_args!("line {number}")))?;
        let bytes = body.len() + message.properties.len() + OVERHEAD_BYTES;
        if batch.bytes + bytes > BATCH_BYTES {
            batch.flush(sender)?;
        }
        batch.messages.push(message);
        batch.line_numbers.push(number);
        batch.bytes += bytes;
    }
    Ok(())
}
