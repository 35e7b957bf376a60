//! Reads a client's settings, and fills in the part that the broker decides.

use super::call::Call;
use super::client::DeclaredRole;
use super::membership;
use super::status::{self, Answer};
use crate::broker::catalog::{self, Group, Subscriptions};
use crate::broker::consume::{pop, retry};
use crate::model::limits;
use crate::wire::grpc::{
    Backoff, ClientType, Code, CustomizedBackoff, ExponentialBackoff, Metric, RetryPolicy, Role,
    Settings, Status, Subscription, metadata,
};
use std::iter::successors;
use std::time::Duration;

const SEND_ATTEMPTS: i32 = 3;
const SEND_PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];
/// Up to this version, the Node.js client takes the seconds of a retry delay for milliseconds.
const LAST_NODE_WITH_MILLIS: [u32; 3] = [1, 0, 8];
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

pub(super) fn read(call: &Call, settings: &Settings) -> Answer<DeclaredRole> {
    let client_type = membership::client_type(settings.client_type.unwrap_or_default())?;
    match &settings.role {
        Some(Role::Publishing(publishing)) => {
            let names = publishing.topics.iter().map(|topic| &topic.name);
            let checked = names.map(|name| status::check_topic_name(name).map(|()| name.clone()));
            Ok(DeclaredRole::Producer { topics: checked.collect::<Answer<_>>()? })
        }
        Some(Role::Subscription(subscription)) => {
            let group = status::group_name(&subscription.group)?;
            Ok(DeclaredRole::Consumer {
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

fn exponential(initial: Duration, max: Duration, multiplier: f32) -> Backoff {
    let (initial, max) = (Some(initial.into()), Some(max.into()));
    Backoff::Exponential(ExponentialBackoff { initial, max, multiplier })
}

/// Fits an exponential backoff to a list of delays. Returns the first delay, the longest, and the
/// least multiplier that gives the same total time. Delays that came from a formula give that
/// formula back.
fn fit_formula(delays: &[Duration]) -> Option<(Duration, Duration, f32)> {
    let first = (*delays.first()?).max(Duration::from_millis(1));
    let longest = (*delays.iter().max()?).max(first);
    let in_firsts = |delay: &Duration| delay.div_duration_f64(first);
    let (total, most) = (delays.iter().map(in_firsts).sum::<f64>(), in_firsts(&longest));
    let (mut low, mut high) = (1.0, most);
    for _ in 0..64 {
        let middle = f64::midpoint(low, high);
        let steps = successors(Some(1.0), |last: &f64| Some((last * middle).min(most)));
        match steps.take(delays.len()).sum::<f64>() < total {
            true => low = middle,
            false => high = middle,
        }
    }
    Some((first, longest, high as f32))
}

/// A client that names no version is taken for an early one.
fn takes_seconds_for_millis(node_version: &str) -> bool {
    let numbers = node_version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
    numbers.take(3).le(LAST_NODE_WITH_MILLIS)
}

/// The Node.js client reads only a formula, and the Python client only a list.
fn retry_policy(call: &Call, group: &Group) -> RetryPolicy {
    let delays = retry::all_delays(group, &call.broker().settings().timers.levels);
    let used = delays.len().min(group.retry_max_times.max(1) as usize);
    let backoff = match call.is_from_node().then(|| fit_formula(&delays[..used])).flatten() {
        Some((first, longest, multiplier)) => {
            let version = call.header(metadata::CLIENT_VERSION).unwrap_or_default();
            let scale = if takes_seconds_for_millis(version) { 1000 } else { 1 };
            exponential(first * scale, longest * scale, multiplier)
        }
        None => Backoff::Customized(CustomizedBackoff {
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
            let backoff = Some(exponential(SEND_PAUSES[0], SEND_PAUSES[1], 2.0));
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

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(seconds: &[u64]) -> Vec<u64> {
        let delays: Vec<_> = seconds.iter().copied().map(Duration::from_secs).collect();
        let (first, longest, multiplier) = fit_formula(&delays).unwrap();
        let step = |at| first.as_secs_f64() * f64::from(multiplier).powi(at);
        (0..delays.len() as i32)
            .map(|at| step(at).min(longest.as_secs_f64()).round() as u64)
            .collect()
    }

    #[test]
    fn delays_that_follow_a_formula_are_kept_exactly() {
        for seconds in [&[7][..], &[5, 5, 5], &[1, 3, 9, 20, 20], &[10, 600]] {
            assert_eq!(fitted(seconds), seconds);
        }
    }

    #[test]
    fn other_delays_keep_their_ends_and_their_sum() {
        let fitted = fitted(&[1, 5, 10, 30, 60, 120, 180, 240]);
        assert_eq!((fitted[0], fitted[7]), (1, 240));
        assert!(fitted.iter().sum::<u64>().abs_diff(646) <= 3, "{fitted:?}");
    }

    #[test]
    fn only_early_node_versions_are_sent_milliseconds() {
        let versions = ["", "1.0.0", "1.0.8", "1.0.8-beta.1", "1.0.10", "1.1.0", "2.0.0"];
        assert_eq!(
            versions.map(takes_seconds_for_millis),
            [true, true, true, true, false, false, false]
        );
    }
}
