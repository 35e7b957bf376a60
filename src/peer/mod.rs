//! Authenticated connections, or *links*, between the members of a replica set.
//!
//! A [`Dialer`] opens a link to another member's peer port, and checks the links that arrive at this
//! member's. Each link has one [`Purpose`]. What it carries after the handshake is up to its users.

mod blocking;
mod credentials;
mod dialer;
mod error;
mod handshake;
mod names;
pub mod wire;

pub use blocking::BlockingLink;
pub use credentials::CredentialsError;
pub use dialer::Dialer;
pub use error::{LinkError, Mismatch};
pub use handshake::Incoming;
pub use wire::{Purpose, RelayHeader, RelayProtocol};
