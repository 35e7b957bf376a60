//! RocketMQ 5's gRPC API, `apache.rocketmq.v2.MessagingService`: its calls and their messages.
//!
//! Fields that ringmq neither reads nor writes are left out, and protobuf skips them.

mod authority;
mod clients;
mod consuming;
pub mod framing;
pub mod input;
mod message;
pub mod metadata;
mod producing;
pub mod relayed;
pub mod request;
mod routes;
mod status;

pub use clients::*;
pub use consuming::*;
pub use message::*;
pub use producing::*;
pub use routes::*;
pub use status::*;

macro_rules! methods {
    ($($name:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method {
            $($name),*
        }

        impl Method {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn path(self) -> &'static str {
                match self {
                    $(Self::$name => {
                        concat!("/apache.rocketmq.v2.MessagingService/", stringify!($name))
                    })*
                }
            }
        }
    };
}

methods!(
    SendMessage,
    ReceiveMessage,
    AckMessage,
    ChangeInvisibleDuration,
    ForwardMessageToDeadLetterQueue,
    EndTransaction,
    RecallMessage,
    QueryRoute,
    QueryAssignment,
    Heartbeat,
    Telemetry,
    NotifyClientTermination,
    SyncLiteSubscription
);

impl Method {
    pub fn of_path(path: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|method| method.path() == path)
    }
}
