//! Makes dead letters of the messages that are out of retries.
//!
//! Java's push consumer never asks for a dead letter under POP. It acknowledges a message instead:
//! unseen if the reconsume count is over its limit, and after a failure at the limit if the message
//! is over four hours old. Those acks look like any other, so such a message must not reach it.

use crate::api::remoting::request::Request;
use crate::broker::BrokerResult;
use crate::broker::admin::client_request::ClientRequest;
use crate::broker::catalog::Topic;
use crate::broker::consume::pop::{PopOptions, Popped, PoppedMessage};
use crate::model::{UnixMillis, names};
use crate::runtime;
use crate::wire::codes::request::CONSUMER_STATUS;
use crate::wire::record::Record;
use futures_channel::oneshot;
use std::sync::Arc;
use std::time::Duration;

/// Java's limit, unless the program has called `setMaxReconsumeTimes`.
const USUAL_LIMIT: i32 = 16;
/// Java's four hours, less ten minutes for clocks that differ.
const OLD_MILLIS: UnixMillis = (4 * 60 - 10) * 60_000;
const ANSWER_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Limits {
    of_group: i32,
    /// The consumer's own limit replaces the group's, as it does when a message is sent back.
    of_consumer: Option<i32>,
}

impl Limits {
    /// `age` is how old the message will be when its invisibility ends.
    fn is_exhausted(self, count: i32, age: UnixMillis) -> bool {
        let retries = self.of_consumer.unwrap_or(self.of_group.clamp(0, USUAL_LIMIT));
        // A first delivery is always made.
        let last = self.of_consumer.unwrap_or(USUAL_LIMIT).max(1);
        count > retries || (count >= last && age > OLD_MILLIS)
    }
}

/// Searches the text, since a consumer's status is not valid JSON: some of its keys are objects.
fn limit_in(status: &[u8]) -> Option<i32> {
    let rest = str::from_utf8(status).ok()?.split_once(r#""maxReconsumeTimes":""#)?.1;
    rest.split_once('"')?.0.parse().ok().filter(|&limit| limit >= 0)
}

/// Asks the consumer for its status, as tools do. Its heartbeats and pops do not carry its limit.
async fn ask_for_limit(request: &Request, group: &str, client_id: &str) -> Option<i32> {
    let fields = vec![("consumerGroup", group.into()), ("clientId", client_id.into())];
    let (answer_to, answer) = oneshot::channel();
    request
        .session
        .ask(&ClientRequest { code: CONSUMER_STATUS, fields, body: Vec::new() }, answer_to);
    limit_in(&runtime::within(ANSWER_TIME, answer).await?.ok()?.body)
}

/// Returns the reconsume count, and the time at which the producer created the message.
fn history(message: &PoppedMessage) -> (i32, UnixMillis) {
    Record::decode(&message.record).map_or((0, 0), |it| (it.reconsume_count, it.born_time))
}

/// If a dead letter cannot be stored, its message stays hidden and the others are given back.
pub(super) async fn drop_exhausted(
    request: &Request,
    topic: &Topic,
    group: &Arc<str>,
    popped: &mut Popped,
) -> BrokerResult<()> {
    if popped.messages.iter().all(|message| history(message).0 <= 0) {
        return Ok(());
    }
    let (broker, connection) = (&request.broker, request.session.id);
    let member = broker.consumer_on(connection, group).await?;
    let java_member = member.as_ref().map(|it| &it.client).filter(|it| it.language == "JAVA");
    let of_consumer = match java_member {
        Some(client) => ask_for_limit(request, group, &client.id).await,
        None => None,
    };
    let of_group = broker.catalog().find_group(group).map_or(USUAL_LIMIT, |it| it.retry_max_times);
    // A dead letter's stored count comes from its original topic. Java would see that it is over
    // the limit, and acknowledge the message unseen.
    let counts_anew = topic.name.starts_with(names::DEAD_LETTER_PREFIX);
    let redeliveries = |message: &PoppedMessage| message.redeliveries.cast_signed();
    for message in popped.messages.iter_mut().filter(|_| counts_anew && java_member.is_some()) {
        let count = redeliveries(message);
        message.change_reconsume_count(|_| count);
    }
    let (limits, visible_at) = (Limits { of_group, of_consumer }, popped.visible_at);
    let is_exhausted = |message: &PoppedMessage| {
        let (count, born_at) = history(message);
        let count = if counts_anew { redeliveries(message) } else { count };
        limits.is_exhausted(count, visible_at.saturating_sub(born_at))
    };
    let outcome =
        broker.dead_letter_popped(topic.id, group, &mut popped.messages, is_exhausted).await;
    if outcome.is_err() {
        let others = popped.messages.iter().filter(|it| !is_exhausted(it)).map(|it| it.receipt);
        broker.give_back(
            topic.id,
            group.clone(),
            connection,
            PopOptions::default(),
            others.collect(),
        );
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: UnixMillis = 24 * 3_600_000;

    fn deliveries(of_group: i32, of_consumer: Option<i32>, age: UnixMillis) -> usize {
        (0..)
            .take_while(|&count| !Limits { of_group, of_consumer }.is_exhausted(count, age))
            .count()
    }

    #[test]
    fn no_delivery_is_made_that_java_would_acknowledge_by_itself() {
        assert_eq!([deliveries(16, None, 0), deliveries(16, None, DAY)], [17, 16]);
        assert_eq!([deliveries(99, None, 0), deliveries(99, None, DAY)], [17, 16]);
        assert_eq!([deliveries(16, Some(3), 0), deliveries(16, Some(3), DAY)], [4, 3]);
    }

    #[test]
    fn the_groups_limit_holds_unless_the_consumer_has_its_own() {
        assert_eq!([deliveries(2, None, DAY), deliveries(2, Some(40), 0)], [3, 41]);
        assert_eq!([deliveries(-1, None, DAY), deliveries(2, Some(0), DAY)], [1, 1]);
    }
}
