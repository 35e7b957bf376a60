//! What a connection waits for before more of its frames can be served.

use super::send::MissingTopic;
use crate::api::budget::RequestClass;
use std::time::Duration;

pub(super) enum WaitFor {
    Input,
    /// Room in this lane, which comes as others' requests end, or else for the client to read its
    /// replies.
    Room(Option<RequestClass>),
    /// Later frames wait too, so that a connection's sends stay in order.
    Topic(MissingTopic),
    /// Too many sign-ins from its address have failed.
    Pause(Duration),
}
