//! Reads a client's settings, and fills in the part that the broker decides.

use super::call::Call;
use super::clients;
use super::status::{self, Answer};
use super::telemetry::Declared;
use crate::broker::catalog::{self, Group, Subscriptions};
use crate::broker::{pop, retry};
use crate::model::limits;
use crate::wire::grpc::{
    Backoff, ClientType, Code, CustomizedBackoff, ExponentialBackoff, Metric, RetryPolicy, Role,
    Settings, Status, Subscription,
};
use std::time::Duration;

const SEND_ATTEMPTS: i32 = 3;
const SEND_PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];
const LONG_POLL: Duration = Duration::from_secs(20);

fn subscriptions(call: &Call, group: &str, asked: &Subscription) -> Answer<Subscriptions> {
    let broker = call.broker();
    let known = broker.catalog().subscriptions(group).cloned().unwrap_or_default();
    let mut all = Subscriptions::new();
    for entry in &asked.subscriptions {
        let topic = status::topic_name(&entry.topic)?;
        let filter = entry.expression.clone().unwrap_or_default();
        let (kind, expression) = (status::filter(broker, &filter)?.1.into(), filter.expression);
        // The same filter keeps its version, so that it is not logged again.
        let same = known.get(topic).filter(|old| old.kind == kind && old.expression == expression);
        let version = same.map_or(broker.now().wall, |old| old.version);
        all.insert(topic.into(), catalog::Subscription { kind, expression, version });
    }
    Ok(all)
}

pub(super) fn read(call: &Call, settings: &Settings) -> Answer<Declared> {
    let client_type = clients::client_type(settings.client_type.unwrap_or_default())?;
    match &settings.role {
        Some(Role::Publishing(publishing)) => {
            let names = publishing.topics.iter().map(|topic| &topic.name);
            let checked = names.map(|name| status::check_topic_name(name).map(|()| name.clone()));
            Ok(Declared::Producer { topics: checked.collect::<Answer<_>>()? })
        }
        Some(Role::Subscription(subscription)) => {
            let group = status::group_name(&subscription.group)?;
            Ok(Declared::Consumer {
                group: group.into(),
                is_push: client_type == ClientType::PushConsumer,
                subscriptions: subscriptions(call, group, subscription)?.into(),
            })
        }
        None => {
            Err(Status::new(Code::BadRequest, "settings holds neither publishing nor subscription"))
        }
    }
}

fn doubling(initial: Duration, max: Duration) -> Backoff {
    let (initial, max) = (Some(initial.into()), Some(max.into()));
    Backoff::Exponential(ExponentialBackoff { initial, max, multiplier: 2.0 })
}

/// The Node.js client reads only a formula, and the Python client only a list.
fn retry_policy(call: &Call, group: &Group) -> RetryPolicy {
    let delays = retry::all_delays(group, &call.broker().settings().timers.levels);
    let backoff = match (delays.first(), delays.last()) {
        (Some(&first), Some(&last)) if call.is_from_node() => doubling(first, last.max(first)),
        _ => Backoff::Customized(CustomizedBackoff {
            next: delays.into_iter().map(Into::into).collect(),
        }),
    };
    let max_attempts = group.most_deliveries().try_into().unwrap_or(i32::MAX);
    RetryPolicy { max_attempts, backoff: Some(backoff) }
}

pub(super) fn answer(call: &Call, mut settings: Settings) -> Settings {
    let broker = call.broker();
    match &mut settings.role {
        Some(Role::Publishing(publishing)) => {
            publishing.max_body_size = limits::BODY_BYTES as i32;
            // The broker checks, and says more clearly than a client why it refuses.
            publishing.validate_message_type = false;
            let backoff = Some(doubling(SEND_PAUSES[0], SEND_PAUSES[1]));
            settings.backoff_policy = Some(RetryPolicy { max_attempts: SEND_ATTEMPTS, backoff });
        }
        Some(Role::Subscription(subscription)) => {
            let name = subscription.group.as_ref().map_or("", |group| &group.name);
            let group = broker.catalog().find_group(name).cloned().unwrap_or_default();
            subscription.fifo = Some(group.consume_message_orderly);
            subscription.receive_batch_size = Some(pop::MAX_MESSAGES as i32);
            subscription.long_polling_timeout = Some(LONG_POLL.into());
            settings.backoff_policy = Some(retry_policy(call, &group));
        }
        None => {}
    }
    Settings { metric: Some(Metric { on: false }), ..settings }
}
