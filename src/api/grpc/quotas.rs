//! Holds calls to their quotas, and counts those that are refused.

use super::call::Call;
use super::connection::Connection;
use super::status::Answer;
use crate::api::quotas::{Seated, seat};
use crate::broker::BrokerError;
use crate::broker::quotas::Seats;
use crate::broker::usage::Cause;
use crate::model::UserId;
use crate::wire::grpc::{Code, Status};

impl Seated for Connection {
    fn seats(&self) -> &Seats {
        &self.seats
    }

    fn turn_away(&self) {
        self.close();
    }
}

impl Call {
    pub(super) fn user_id(&self) -> UserId {
        UserId::of(self.user())
    }

    pub(super) fn seat(&self, topic: Option<&str>) -> Answer<()> {
        let seated = seat(self.broker(), &self.connection, topic, self.user_id());
        seated.map_err(|error| self.refusal_in(topic, error))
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
