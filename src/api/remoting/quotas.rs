//! The requests about quotas and usage, and how a connection is held to its quotas.

use super::replies::is_reply;
use super::request::Request;
use super::response::{Answer, Response};
use super::send::{SendFields, is_send};
use super::session::Session;
use super::{Remoting, guard};
use crate::api::quotas::{Seated, seat, wait_to_read};
use crate::broker::BrokerError;
use crate::broker::quotas::{ReadAllowance, Seats};
use crate::model::UserId;
use crate::wire::header::Header;
use crate::wire::quotas::Subject;
use std::time::Duration;

/// A connection is not read for this long after each send that a limit refuses. Otherwise a client that
/// ignores refusals would keep the core busy with them.
const REST_PER_REFUSAL: Duration = Duration::from_micros(500);
const REFUSALS_PER_REST: u32 = 16;
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];

fn subject(request: &Request) -> Result<Subject, Response> {
    Ok(request.text("subject")?.parse().map_err(BrokerError::BadParameter)?)
}

pub(super) async fn set(request: Request) -> Answer {
    request.share(request.broker.set_quota(&subject(&request)?, request.json()?)).await
}

pub(super) async fn delete(request: Request) -> Answer {
    request.share(request.broker.delete_quota(&subject(&request)?)).await
}

pub(super) async fn list(request: Request) -> Answer {
    Ok(Response::json(&request.broker.quotas()))
}

pub(super) async fn usage(request: Request) -> Answer {
    let (mut report, most) = (request.broker.usage().await?, request.optional("most")?);
    let most = most.unwrap_or(usize::MAX);
    report.topics.truncate(most);
    report.users.truncate(most);
    Ok(Response::json(&report))
}

impl Seated for Session {
    fn seats(&self) -> &Seats {
        &self.seats
    }

    fn turn_away(&self) {
        self.stop_reading();
    }
}

impl Request {
    pub fn user_id(&self) -> UserId {
        UserId::of(self.user())
    }

    /// Comes before a pull or a pop, and waits while that is over a quota.
    pub async fn admit_read(
        &self,
        topic: &str,
        hold: &mut Duration,
    ) -> Result<Option<ReadAllowance>, Response> {
        let (Self { broker, session, .. }, user) = (self, self.user_id());
        seat(broker, session, Some(topic), user)?;
        if !broker.has_quotas() {
            return Ok(None);
        }
        let has_ended = || !session.is_reading();
        let allowance = Box::pin(wait_to_read(broker, (topic, user), hold, has_ended)).await?;
        // The shards have been told that the connection is gone, so nothing may wait for it there.
        if has_ended() {
            return Err(BrokerError::Stopping.into());
        }
        Ok(Some(allowance))
    }
}

impl Remoting {
    /// How long the connection is to rest before this request. Ask again after that.
    #[inline]
    pub(super) fn pause_for_limits(
        &self,
        session: &Session,
        header: &Header,
        is_one_way: bool,
    ) -> Option<Duration> {
        let pause = if session.refused_sends.get() >= REFUSALS_PER_REST {
            REST_PER_REFUSAL * session.refused_sends.take()
        } else if is_one_way
            && (is_send(header.code) || is_reply(header.code))
            && self.broker.has_quotas()
        {
            // It has no answer that could be delayed, and its sender would miss a refusal.
            let user = UserId::of(guard::claimed_user(&self.broker, header));
            self.broker.wait_before_send(SendFields::of(header).topic?, user)
        } else {
            return None;
        };
        (!pause.is_zero()).then(|| pause.clamp(PAUSES[0], PAUSES[1]))
    }
}
