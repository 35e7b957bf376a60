//! The topic attributes that change what a send does. The broker stores any others unread.

use super::TopicConfig;
use crate::broker::{BrokerError, BrokerResult};
use crate::model::{MessageType, limits};
use std::time::Duration;

const MESSAGE_TYPE: &str = "message.type";
/// RocketMQ's two names for a topic that is not of one type.
const ANY_TYPE: [&str; 2] = ["MIXED", "UNSPECIFIED"];
const DEDUP_WINDOW: &str = "dedup.window";

impl TopicConfig {
    /// `None` if the topic takes every type.
    pub fn message_type(&self) -> Option<MessageType> {
        MessageType::named(self.attributes.get(MESSAGE_TYPE)?)
    }

    /// `None` if the topic keeps repeated sends.
    pub fn dedup_window(&self) -> Option<Duration> {
        let window = humantime::parse_duration(self.attributes.get(DEDUP_WINDOW)?).ok()?;
        (Duration::from_secs(1)..=limits::DEDUP_WINDOW).contains(&window).then_some(window)
    }

    pub(super) fn check_attributes(&self) -> BrokerResult<()> {
        for (name, value) in &self.attributes {
            let expected = match name.as_str() {
                MESSAGE_TYPE if self.message_type().is_none() && !ANY_TYPE.contains(&&**value) => {
                    "NORMAL, FIFO, DELAY, TRANSACTION or MIXED".into()
                }
                DEDUP_WINDOW if self.dedup_window().is_none() => {
                    let limit = humantime::format_duration(limits::DEDUP_WINDOW);
                    format!("a time from 1s to {limit}, such as 60s")
                }
                _ => continue,
            };
            return Err(BrokerError::BadParameter(format!(
                "the attribute {name} is {value:?}; it must be {expected}"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(name: &str, value: &str) -> Result<(), String> {
        let attributes = [(name.into(), value.into())].into();
        let config = TopicConfig { attributes, ..TopicConfig::with_queues(1) };
        config.check(false).map_err(|error| error.to_string())
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        let windows = ["", "60", "0s", "-1s", "25h", "99999999999999999999s"];
        let types = ["", "fifo", "SIDEWAYS"].map(|value| (MESSAGE_TYPE, value));
        for (name, value) in windows.map(|value| (DEDUP_WINDOW, value)).into_iter().chain(types) {
            assert!(check(name, value).unwrap_err().contains(&format!("{name} is {value:?}")));
        }
    }

    #[test]
    fn good_values_and_unknown_attributes_are_taken() {
        let good = [(DEDUP_WINDOW, "24h"), (MESSAGE_TYPE, "MIXED"), (MESSAGE_TYPE, "FIFO")];
        for (name, value) in good.into_iter().chain([("owner", "billing")]) {
            assert_eq!(check(name, value), Ok(()));
        }
    }
}
