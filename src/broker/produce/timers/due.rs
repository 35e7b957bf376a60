//! When a message asks to be delivered, and the properties of the timer that holds it till then.

use super::TimerSettings;
use crate::broker::{BrokerError, BrokerResult};
use crate::model::{DelayLevels, UnixMillis, UserId, limits};
use crate::wire::properties as names;
use std::borrow::Cow;
use std::time::Duration;

/// A time that has only just passed still makes a timer, which is due at once. An ordinary send
/// would overtake the earlier messages of that time that are being released.
const JUST_PASSED_MILLIS: i64 = 1_000;

const USER_BYTES: usize = names::TIMER_USER.len() + 12;

/// In the order in which they count.
const DELAYS: [&str; 4] =
    [names::DELAY_LEVEL, names::DELAY_SECONDS, names::DELAY_MILLIS, names::DELIVER_AT];

fn number(properties: &str, name: &str) -> BrokerResult<Option<i64>> {
    let parse = |text: &str| {
        text.parse().map_err(|_| {
            let text: String = text.chars().take(40).collect();
            BrokerError::BadMessage(format!("property {name} is {text:?}, not a whole number"))
        })
    };
    names::get(properties, name).map(parse).transpose()
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// The first property that asks for a wait, with its number. The others do not count.
pub fn asked_delay(properties: &str) -> BrokerResult<Option<(&'static str, i64)>> {
    for name in DELAYS {
        let found = number(properties, name)?;
        if let Some(value) = found.filter(|&value| value > 0 || name != names::DELAY_LEVEL) {
            return Ok(Some((name, value)));
        }
    }
    Ok(None)
}

/// Whether the wait that the properties ask for counts from the broker's clock.
pub fn has_relative_delay(properties: &str) -> bool {
    matches!(asked_delay(properties), Ok(Some((name, _))) if name != names::DELIVER_AT)
}

/// `None` for a message that need not wait.
fn asked_time(
    properties: &str,
    now: UnixMillis,
    levels: &DelayLevels,
) -> BrokerResult<Option<UnixMillis>> {
    let after = |delay: i64| (delay > 0).then(|| now.saturating_add(delay));
    Ok(asked_delay(properties)?.and_then(|asked| match asked {
        (names::DELAY_LEVEL, level) => after(millis(levels.delay(level.unsigned_abs()))),
        (names::DELAY_SECONDS, seconds) => after(seconds.saturating_mul(1_000)),
        (names::DELAY_MILLIS, delay) => after(delay),
        (_, due) => (due > now - JUST_PASSED_MILLIS).then_some(due),
    }))
}

/// For a timer's message that is sent again: the names of the properties that belong to the wait
/// that is over. A delay that the sender has set since is not among them.
pub fn spent_on_timer(properties: &str) -> Vec<&'static str> {
    let get = |name| names::get(properties, name);
    let is_spent = |name: &&'static str| match (*name, get(name), get(names::WAITED_FOR)) {
        (_, None, _) => false,
        (names::DELAY_LEVEL, Some(level), _) => level.starts_with('0'),
        (names::DELIVER_AT, Some(time), _) if Some(time) == get(names::DUE_AT) => true,
        (name, Some(value), Some(waited_for)) => waited_for == format!("{name}={value}"),
        // A timer of RocketMQ, or of a store of format 1, does not say what it waited for.
        (name, Some(_), None) => name != names::DELIVER_AT,
    };
    DELAYS.into_iter().filter(is_spent).chain([names::DUE_AT, names::WAITED_FOR]).collect()
}

impl TimerSettings {
    /// The time that a new message's properties ask for, if it must wait.
    pub(in crate::broker) fn due_time(
        &self,
        properties: &str,
        now: UnixMillis,
    ) -> BrokerResult<Option<UnixMillis>> {
        let limit = self.max_delay;
        match asked_time(properties, now, &self.levels)? {
            Some(due) if due > self.time_after(limit, now) => {
                Err(BrokerError::BadMessage(format!(
                    "the message is due in {} s; the limit (--max-delay) is {} s",
                    due.saturating_sub(now).unsigned_abs().div_ceil(1_000),
                    limit.as_secs()
                )))
            }
            due => Ok(due),
        }
    }

    /// No later than `--max-delay` allows.
    pub(in crate::broker) fn time_after(&self, delay: Duration, now: UnixMillis) -> UnixMillis {
        now.saturating_add(millis(delay.min(self.max_delay)))
    }
}

/// The properties that a timer's record must have. Only a retry comes without a delay of its own.
pub fn timer_properties(properties: &str, due: UnixMillis, user: UserId) -> BrokerResult<String> {
    let mut text = String::with_capacity(properties.len() + 96);
    let [level, seconds, millis, time] = DELAYS;
    let replaced =
        [level, seconds, millis, time, names::DUE_AT, names::WAITED_FOR, names::TIMER_USER];
    names::push_all_but(&mut text, properties, &replaced);
    match asked_delay(properties)? {
        Some((name, value)) => {
            // Clients read a level with a leading zero as the same number, and never write one. So
            // a consumer that sets the same level again can be told from one that only sends the
            // message on. Programs rely on that wait, since RocketMQ applies a level every time.
            let zero = if name == names::DELAY_LEVEL { "0" } else { "" };
            names::push(&mut text, name, &format!("{zero}{value}"));
            names::push(&mut text, names::WAITED_FOR, &format!("{name}={value}"));
        }
        None => names::push(&mut text, names::WAITED_FOR, "RETRY"),
    }
    names::push(&mut text, names::DUE_AT, itoa::Buffer::new().format(due));
    // A retry must not fail for this. A send that leaves so little room is refused anyway.
    if user != UserId::NONE && text.len() + USER_BYTES <= limits::PROPERTIES_BYTES {
        names::push(&mut text, names::TIMER_USER, itoa::Buffer::new().format(user.0));
    }
    match (text.len(), limits::PROPERTIES_BYTES) {
        (bytes, limit) if bytes > limit => Err(BrokerError::BadMessage(format!(
            "with a timer's own, the properties take {bytes} bytes; the limit is {limit}"
        ))),
        _ => Ok(text),
    }
}

/// A timer's properties as its message has them.
pub fn without_user(properties: &str) -> Cow<'_, str> {
    if names::get(properties, names::TIMER_USER).is_none() {
        return properties.into();
    }
    let mut text = String::with_capacity(properties.len());
    names::push_all_but(&mut text, properties, &[names::TIMER_USER]);
    text.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: UnixMillis = 1_000_000;

    fn asked(pairs: &[(&str, &str)]) -> BrokerResult<Option<UnixMillis>> {
        let mut text = String::new();
        pairs.iter().for_each(|(name, value)| names::push(&mut text, name, value));
        asked_time(&text, NOW, &DelayLevels::default())
    }

    #[test]
    fn a_level_wins_over_seconds_over_milliseconds_over_a_time() {
        let all = [
            ("DELAY", "2"),
            ("TIMER_DELAY_SEC", "7"),
            ("TIMER_DELAY_MS", "30"),
            ("TIMER_DELIVER_MS", "1000009"),
        ];
        let times = [0, 1, 2, 3].map(|first| asked(&all[first..]).unwrap().unwrap() - NOW);
        assert_eq!(times, [5_000, 7_000, 30, 9]);
    }

    #[test]
    fn no_delay_and_a_time_long_past_need_no_timer() {
        for pair in [("DELAY", "-1"), ("TIMER_DELAY_SEC", "0"), ("TIMER_DELIVER_MS", "999000")] {
            assert_eq!(asked(&[pair]), Ok(None));
        }
        assert_eq!(asked(&[("TIMER_DELIVER_MS", "999001")]), Ok(Some(999_001)));
    }

    #[test]
    fn huge_numbers_do_not_wrap_into_the_past() {
        let huge = i64::MAX.to_string();
        assert_eq!(asked(&[("TIMER_DELAY_SEC", &huge)]), Ok(Some(i64::MAX)));
        assert_eq!(asked(&[("DELAY", &huge)]), Ok(Some(NOW + 7_200_000)));
    }

    #[test]
    fn a_delay_that_is_no_number_is_named() {
        let error = asked(&[("TIMER_DELAY_MS", "soon")]).unwrap_err();
        assert_eq!(error.to_string(), "property TIMER_DELAY_MS is \"soon\", not a whole number");
    }
}
