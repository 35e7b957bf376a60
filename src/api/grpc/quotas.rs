//! Holds calls to their quotas, and counts those that are refused.

use super::call::Call;
use super::status::Answer;
use crate::api::quotas::TIME_TO_READ_REFUSAL;
use crate::broker::BrokerError;
use crate::broker::usage::Cause;
use crate::model::UserId;
use crate::runtime;
use crate::wire::grpc::{Code, Status};
use std::rc::Rc;

impl Call {
    pub(super) fn user_id(&self) -> UserId {
        UserId::of(self.user())
    }

    /// Counts the connection for the quotas on connections. One that no user has room for is closed, so
    /// that an application which leaks them does not use up the broker's.
    pub(super) fn seat(&self, topic: Option<&str>) -> Answer<()> {
        let (connection, user) = (&self.connection, self.user_id());
        let Err(error) = self.broker().seat(&connection.seats, topic, user) else { return Ok(()) };
        if user != UserId::NONE
            && !connection.seats.has_user()
            && !connection.is_unseated.replace(true)
        {
            let connection = Rc::downgrade(connection);
            runtime::spawn(async move {
                runtime::sleep(TIME_TO_READ_REFUSAL).await;
                if let Some(connection) = connection.upgrade().filter(|it| !it.seats.has_user()) {
                    connection.close();
                }
            });
        }
        Err(self.refusal_in(topic, error))
    }

    /// Counts the error with its cause and topic, which its status does not hold.
    pub(super) fn refusal_in(&self, topic: Option<&str>, error: BrokerError) -> Status {
        if let Some(cause) = Cause::of(&error) {
            self.broker().note_refusal(cause, topic, self.user(), &error);
            self.is_refusal_counted.set(true);
        }
        error.into()
    }

    /// For the failure of any call.
    pub(super) fn count_if_refused(&self, status: &Status) {
        if status.code == Code::TooManyRequests as i32 && !self.is_refusal_counted.take() {
            self.broker().note_refusal(Cause::Busy, None, self.user(), &status.message);
        }
    }
}
