//! The Remoting client of the commands, the load generator and the broker's calls to its peers. It
//! blocks, and needs no runtime.
//!
//! A [`Request`] is built by hand or by one of its constructors, and a [`Connection`] sends it.
//! [`Failover`] chooses among several name servers.

mod calls;
mod channel;
mod connection;
mod credentials;
mod failover;
mod inbox;
mod incoming;
mod request;
mod tls;
mod topic_settings;

pub use calls::{Pulled, Sent};
pub use channel::Channel;
pub use connection::Connection;
pub use credentials::Credentials;
pub use failover::{Attempt, Failover};
pub use inbox::Inbox;
pub use incoming::Incoming;
pub use request::{Message, Pull, Request, pull_flag};
pub use tls::{Tls, TlsFlags};
pub use topic_settings::TopicSettings;

use crate::wire::WireError;
use std::io;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("the connection failed: {0}")]
    Io(io::Error),
    #[error("the server closed the connection")]
    Closed,
    #[error("the server did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("the server does not speak RocketMQ's Remoting protocol: {0}")]
    Wire(WireError),
    #[error("the server answered with code {code}: {remark}")]
    Refused { code: i32, remark: String },
    #[error("the server's answer has no valid {0}")]
    BadAnswer(String),
}

impl ClientError {
    /// The response code, if the server refused the request.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}
