//! Why a command ended early, and the exit code that tells a script.

use super::output;
use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

pub type Outcome<T = ()> = Result<T, Failure>;

const NOT_FOUND: u8 = 3;
const UNREACHABLE: u8 = 4;

#[derive(Debug)]
pub struct Failure {
    exit_code: u8,
    message: Option<String>,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { exit_code: 1, message: Some(message.to_string()) }
    }

    /// A usage error, with the exit code that clap gives its own errors.
    pub fn usage(message: impl Display) -> Self {
        Self { exit_code: 2, ..Self::new(message) }
    }

    pub fn not_found(message: impl Display) -> Self {
        Self { exit_code: NOT_FOUND, ..Self::new(message) }
    }

    pub fn unreachable(message: impl Display) -> Self {
        Self { exit_code: UNREACHABLE, ..Self::new(message) }
    }

    pub fn denied(message: impl Display) -> Self {
        Self { exit_code: 5, ..Self::new(message) }
    }

    pub fn reading(path: &Path, cause: impl Display) -> Self {
        match path == Path::new("-") {
            true => Self::new(format_args!("cannot read standard input: {cause}")),
            false => Self::new(format_args!("cannot read {}: {cause}", path.display())),
        }
    }

    /// Says where in its input the command was.
    pub fn at(self, location: impl Display) -> Self {
        let message = self.message.map(|message| format!("{location}: {message}"));
        Self { message, ..self }
    }

    /// Ends silently, with the code of a process that SIGPIPE has killed.
    pub fn closed_pipe() -> Self {
        Self { exit_code: 141, message: None }
    }

    pub fn is_not_found(&self) -> bool {
        self.exit_code == NOT_FOUND
    }

    pub fn is_unreachable(&self) -> bool {
        self.exit_code == UNREACHABLE
    }

    /// Prints a failure that does not end the command.
    pub fn note(&self) {
        if let Some(message) = &self.message {
            output::note(format_args!("ringmq: {message}"));
        }
    }

    pub fn report(self) -> ExitCode {
        self.note();
        ExitCode::from(self.exit_code)
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}
