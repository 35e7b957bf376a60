//! Errors that a client could take for an answer.
