//! What a connection waits for before more of its frames can be served.

use super::send::MissingTopic;
use crate::api::budget::RequestClass;
use std::time::Duration;

pub(super) enum WaitFor {
    Input,
    /// Credit of this class, which comes back as other requests end. With `None`, the client must
    /// first read its replies.
    Room(Option<RequestClass>),
    /// The creation of a send's topic. Later frames wait too, so that sends stay in order.
    Topic(MissingTopic),
    /// The end of a pause, after too many failed sign-ins from the client's address, or for a quota.
    Pause(Duration),
}
