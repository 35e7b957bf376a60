//! Some clients take certain errors for an answer, and then lose messages or queues. This module
//! lists those cases, and `Response::send` replaces or withholds such errors.

use crate::wire::codes::{request, response as code};
use crate::wire::header::Header;

/// RocketMQ's ordinals for these versions of the Java client.
const JAVA_5_0_0: i32 = 413;
const JAVA_5_3_1: i32 = 475;

/// How the client that made a request would misread an error in reply to it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Misreading {
    /// Java 4 takes an error for "no offset", and so starts at the queue's end. After a timeout it
    /// asks again.
    ErrorAsNoOffset,
    /// C++ does the same, and after a timeout too.
    AnyFailureAsNoOffset,
    /// Go does not look at the code. After a send-back, it commits the failed message's offset.
    AsSuccess,
    /// Go finds no member in the body, and gives up all its queues.
    AsEmptyGroup,
    /// Java up to 5.3.1 never asks again, and pulls where the rest of its group pops.
    AsNoAssignments,
}

impl Misreading {
    pub fn of(header: &Header) -> Option<Self> {
        use request::*;
        Some(match (header.code, header.language(), header.version) {
            (READ_OFFSET, "JAVA", ..JAVA_5_0_0) => Self::ErrorAsNoOffset,
            (READ_OFFSET, "CPP", _) => Self::AnyFailureAsNoOffset,
            (SEND_BACK | UPDATE_TOPIC | DELETE_TOPIC | DELETE_TOPIC_ROUTE, "GO", _) => {
                Self::AsSuccess
            }
            (GROUP_MEMBERS, "GO", _) => Self::AsEmptyGroup,
            (ASSIGNMENT, "JAVA", JAVA_5_0_0..=JAVA_5_3_1) => Self::AsNoAssignments,
            _ => return None,
        })
    }

    /// Whether the client would draw a false conclusion from this response code.
    pub fn applies_to(self, response_code: i32) -> bool {
        match self {
            Self::ErrorAsNoOffset | Self::AnyFailureAsNoOffset => {
                !matches!(response_code, code::SUCCESS | code::NOT_FOUND)
            }
            Self::AsSuccess => response_code != code::SUCCESS,
            // After a lasting error, what the client concludes is true.
            Self::AsEmptyGroup | Self::AsNoAssignments => {
                matches!(response_code, code::BUSY | code::UNAVAILABLE)
            }
        }
    }
}

/// Whether the sender may never look at the reply, so that a refusal would drop the request in
/// silence. Go sets no one-way bit, so each request that it can send one-way counts.
pub(super) fn may_be_one_way(header: &Header) -> bool {
    use request::*;
    header.is_one_way()
        || header.language() == "GO"
            && matches!(
                header.code,
                SEND | SEND_BATCH | SEND_REPLY | END_TRANSACTION | COMMIT_OFFSET | UNLOCK_QUEUES
            )
}
