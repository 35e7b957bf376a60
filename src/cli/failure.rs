//! Why a command ended early, and the exit code that tells a script.

use super::output;
use std::fmt::Display;
use std::process::ExitCode;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    exit_code: u8,
    message: String,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { exit_code: 1, message: message.to_string() }
    }

    /// Ends silently, with the code of a process that SIGPIPE has killed.
    pub fn closed_pipe() -> Self {
        Self { exit_code: 141, message: String::new() }
    }

    pub fn report(self) -> ExitCode {
        if !self.message.is_empty() {
            output::note(format_args!("ringmq: {}", self.message));
        }
        ExitCode::from(self.exit_code)
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}
