//! The attributes of topics and groups: what they mean, and which ones a change may set.
//!
//! An attribute that would do nothing is refused. One that a definition already holds is kept.

use super::definitions::{Attributes, Group, Topic, TopicConfig};
use crate::broker::{BrokerError, BrokerResult};
use crate::model::{MessageType, UnixMillis, limits};
use crate::store::TopicRetention;
use bytesize::ByteSize;
use std::time::Duration;

const MESSAGE_TYPE: &str = "message.type";
/// RocketMQ's two names for a topic that is not of one type.
const ANY_TYPE: [&str; 2] = ["MIXED", "UNSPECIFIED"];
const DEDUP_WINDOW: &str = "dedup.window";
const RETENTION_TIME: &str = "retention.time";
const RETENTION_SIZE: &str = "retention.size";
/// RocketMQ's, in hours. With -1 or 0 the broker's retention holds.
const RESERVE_TIME: &str = "reserve.time";
const CLEANUP_POLICY: &str = "cleanup.policy";
const COMPACTION: &str = "COMPACTION";
const FILTER_CONFLICT: &str = "filter.conflict";
const NEWEST: &str = "NEWEST";
const NAMESPACE_MODE: &str = "namespace.mode";
const SHARED: &str = "SHARED";
const NAMESPACE_MODES: Values = Values::OneOf(&["SEPARATE", SHARED]);
const NO_LITE_TOPICS: &str = "ringmq has no lite topics";

/// What an attribute may be set to.
enum Values {
    /// `check_attributes` checks the value.
    Parsed,
    OneOf(&'static [&'static str]),
    /// A test, and what passes it.
    Tested(fn(&str) -> bool, &'static str),
    /// An attribute of RocketMQ that ringmq lacks. `same` is the value, if any, that means what
    /// ringmq does anyway.
    Unserved {
        same: Option<&'static str>,
        cause: &'static str,
    },
}

const fn only(value: &'static str, cause: &'static str) -> Values {
    Values::Unserved { same: Some(value), cause }
}

const OF_TOPICS: [(&str, Values); 9] = [
    (MESSAGE_TYPE, Values::Parsed),
    (DEDUP_WINDOW, Values::Parsed),
    (NAMESPACE_MODE, NAMESPACE_MODES),
    (
        RETENTION_TIME,
        Values::Tested(|it| retention_time(it).is_some(), "a time of 1s or more, such as 30d"),
    ),
    (
        RETENTION_SIZE,
        Values::Tested(|it| retention_size(it).is_some(), "a size above zero, such as 10GiB"),
    ),
    (CLEANUP_POLICY, Values::OneOf(&["DELETE", COMPACTION])),
    ("queue.type", only("SimpleCQ", "ringmq has one type of queue, which takes batches too")),
    (
        RESERVE_TIME,
        Values::Tested(
            |it| it.parse::<i64>().is_ok_and(|hours| hours >= -1),
            "a number of hours, or -1",
        ),
    ),
    ("lite.topic.expiration", only("-1", NO_LITE_TOPICS)),
];

const OF_GROUPS: [(&str, Values); 10] = [
    (FILTER_CONFLICT, Values::OneOf(&["WAIT", NEWEST])),
    (NAMESPACE_MODE, NAMESPACE_MODES),
    ("priority.factor", only("0", "ringmq has no priority messages")),
    ("lite.bind.topic", Values::Unserved { same: None, cause: NO_LITE_TOPICS }),
    ("lite.sub.wildcard", Values::Unserved { same: None, cause: NO_LITE_TOPICS }),
    ("lite.sub.model", only("Shared", NO_LITE_TOPICS)),
    ("lite.sub.reset.offset.exclusive", only("false", NO_LITE_TOPICS)),
    ("lite.sub.reset.offset.unsubscribe", only("false", NO_LITE_TOPICS)),
    ("lite.sub.client.quota", only("2000", NO_LITE_TOPICS)),
    ("lite.sub.client.max.event.cnt", only("400", NO_LITE_TOPICS)),
];

/// The least Jaro-Winkler similarity at which a name is suggested.
const CLOSE_ENOUGH: f64 = 0.8;

fn retention_time(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok().filter(|time| time.as_secs() > 0)
}

fn retention_size(text: &str) -> Option<u64> {
    text.parse::<ByteSize>().ok().map(|size| size.0).filter(|&bytes| bytes > 0)
}

fn suggestion(name: &str, known: &[(&str, Values)]) -> String {
    let name = name.to_ascii_lowercase();
    let scored = known.iter().map(|(known, _)| (strsim::jaro_winkler(&name, known), known));
    match scored.filter(|found| found.0 >= CLOSE_ENOUGH).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, nearest)) => format!("did you mean {nearest}?"),
        None => {
            let served = known.iter().filter(|it| !matches!(it.1, Values::Unserved { .. }));
            format!("the attributes are {}", Vec::from_iter(served.map(|it| it.0)).join(", "))
        }
    }
}

/// Why the attribute cannot be set to this value, if it cannot.
fn objection(name: &str, value: &str, known: &[(&str, Values)]) -> Option<String> {
    match known.iter().find(|known| known.0 == name).map(|known| &known.1) {
        None => Some(format!("ringmq has no such attribute; {}", suggestion(name, known))),
        Some(Values::OneOf(all)) if !all.contains(&value) => {
            Some(format!("it must be {}", all.join(" or ")))
        }
        Some(Values::Tested(is_valid, expected)) if !is_valid(value) => {
            Some(format!("it must be {expected}"))
        }
        Some(Values::Unserved { same, cause }) if *same != Some(value) => Some((*cause).into()),
        Some(_) => None,
    }
}

fn check_new(
    new: &Attributes,
    old: Option<&Attributes>,
    known: &[(&str, Values)],
) -> BrokerResult<()> {
    let mut changed = new.iter().filter(|it| old.and_then(|old| old.get(it.0)) != Some(it.1));
    let refusal = changed.find_map(|(name, value)| {
        let cause = objection(name, value, known)?;
        Some(format!("the attribute {} is {value:?}, but {cause}", name.escape_debug()))
    });
    refusal.map_or(Ok(()), |cause| Err(BrokerError::BadParameter(cause)))
}

impl Topic {
    /// The attribute, of groups too, that says whether gRPC namespaces share the name.
    pub const NAMESPACE_MODE: &str = NAMESPACE_MODE;
    pub const SHARED: &str = SHARED;

    /// Why a topic cannot be given this attribute, if it cannot.
    pub fn objection_to(name: &str, value: &str) -> Option<String> {
        objection(name, value, &OF_TOPICS)
    }

    /// What has no creation time is from a version in which namespaces kept nothing apart.
    pub fn is_shared_with(attributes: &Attributes, created_at: Option<UnixMillis>) -> bool {
        attributes.get(NAMESPACE_MODE).map_or(created_at.is_none(), |mode| mode == SHARED)
    }

    /// Whether gRPC clients of every namespace reach it under its bare name.
    pub fn is_shared_by_namespaces(&self) -> bool {
        Self::is_shared_with(&self.config.attributes, self.created_at)
    }
}

impl Group {
    /// Why a group cannot be given this attribute, if it cannot.
    pub fn objection_to(name: &str, value: &str) -> Option<String> {
        objection(name, value, &OF_GROUPS)
    }

    /// Whether gRPC clients of every namespace reach it under its bare name.
    pub fn is_shared_by_namespaces(&self) -> bool {
        Topic::is_shared_with(&self.attributes, self.created_at)
    }

    /// Whether the newest filter holds for all members when their filters differ.
    pub fn takes_newest_filter(&self) -> bool {
        self.attributes.get(FILTER_CONFLICT).is_some_and(|choice| choice == NEWEST)
    }

    pub(super) fn check_new_attributes(&self, old: Option<&Group>) -> BrokerResult<()> {
        check_new(&self.attributes, old.map(|old| &old.attributes), &OF_GROUPS)
    }
}

impl TopicConfig {
    pub const RETENTION_TIME: &str = RETENTION_TIME;
    pub const RETENTION_SIZE: &str = RETENTION_SIZE;
    pub const CLEANUP_POLICY: &str = CLEANUP_POLICY;
    pub const MESSAGE_TYPE: &str = MESSAGE_TYPE;
    pub const DEDUP_WINDOW: &str = DEDUP_WINDOW;

    /// The topic's own retention time, under either of its names.
    pub fn retention_time_text(&self) -> Option<String> {
        let hours = format!("{}h", self.retention().age?.as_secs() / 3600);
        Some(self.attributes.get(RETENTION_TIME).cloned().unwrap_or(hours))
    }

    /// `None` removes the attribute.
    pub fn set_attribute(&mut self, name: &str, value: Option<&str>) {
        if name == RETENTION_TIME {
            // It is RocketMQ's name for the same setting, and would contradict the new value.
            self.attributes.remove(RESERVE_TIME);
        }
        match value {
            Some(value) => self.attributes.insert(name.into(), value.into()),
            None => self.attributes.remove(name),
        };
    }

    #[inline]
    pub fn is_compacted(&self) -> bool {
        self.attributes.get(CLEANUP_POLICY).is_some_and(|policy| policy == COMPACTION)
    }

    /// The age under ringmq's name for it, and under RocketMQ's.
    fn ages(&self) -> [Option<Duration>; 2] {
        let hours = self.attributes.get(RESERVE_TIME).and_then(|hours| hours.parse::<u64>().ok());
        [
            self.attributes.get(RETENTION_TIME).and_then(|time| retention_time(time)),
            hours
                .filter(|&hours| hours > 0)
                .map(|hours| Duration::from_secs(hours.saturating_mul(3600))),
        ]
    }

    pub fn retention(&self) -> TopicRetention {
        TopicRetention {
            age: self.ages().into_iter().flatten().max(),
            bytes: self.attributes.get(RETENTION_SIZE).and_then(|size| retention_size(size)),
            is_compacted: self.is_compacted(),
        }
    }

    /// `None` if the topic takes every type.
    pub fn message_type(&self) -> Option<MessageType> {
        MessageType::named(self.attributes.get(MESSAGE_TYPE)?)
    }

    /// `None` if the topic keeps repeated sends.
    pub fn dedup_window(&self) -> Option<Duration> {
        let window = humantime::parse_duration(self.attributes.get(DEDUP_WINDOW)?).ok()?;
        (Duration::from_secs(1)..=limits::DEDUP_WINDOW).contains(&window).then_some(window)
    }

    pub(super) fn check_new_attributes(&self, old: Option<&TopicConfig>) -> BrokerResult<()> {
        check_new(&self.attributes, old.map(|old| &old.attributes), &OF_TOPICS)
    }

    pub(super) fn check_attributes(&self) -> BrokerResult<()> {
        if matches!(self.ages(), [Some(ours), Some(theirs)] if ours != theirs) {
            return Err(BrokerError::BadParameter(format!(
                "the attributes {RETENTION_TIME} and {RESERVE_TIME} give different times; remove one of them"
            )));
        }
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

    fn topic_with(name: &str, value: &str) -> TopicConfig {
        let attributes = [(name.into(), value.into())].into();
        TopicConfig { attributes, ..TopicConfig::with_queues(1) }
    }

    fn check(name: &str, value: &str) -> Result<(), String> {
        let config = topic_with(name, value);
        config.check(false).and(config.check_new_attributes(None)).map_err(|it| it.to_string())
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        let windows = ["", "60", "0s", "-1s", "25h", "99999999999999999999s"];
        let types = ["", "fifo", "SIDEWAYS"].map(|value| (MESSAGE_TYPE, value));
        let others = [
            ("cleanup.policy", "compact"),
            ("queue.type", "BatchCQ"),
            ("reserve.time", "24h"),
            (NAMESPACE_MODE, "shared"),
        ];
        let windows = windows.map(|value| (DEDUP_WINDOW, value));
        for (name, value) in windows.into_iter().chain(types).chain(others) {
            assert!(check(name, value).unwrap_err().contains(&format!("{name} is {value:?}")));
        }
    }

    #[test]
    fn good_values_and_those_that_mean_what_is_done_anyway_are_taken() {
        let good = [(DEDUP_WINDOW, "24h"), (MESSAGE_TYPE, "MIXED"), (MESSAGE_TYPE, "FIFO")];
        let same = [("cleanup.policy", "DELETE"), ("queue.type", "SimpleCQ")];
        for (name, value) in good.into_iter().chain(same) {
            assert_eq!(check(name, value), Ok(()));
        }
    }

    #[test]
    fn an_unknown_name_is_refused_with_the_nearest_real_one() {
        assert!(check("dedup.windw", "60s").unwrap_err().ends_with("did you mean dedup.window?"));
        assert!(check("owner", "shop").unwrap_err().contains("are message.type, dedup.window"));
        let attributes = [("filter.conflicts".into(), NEWEST.into())].into();
        let refusal = Group { attributes, ..Group::default() }.check_new_attributes(None);
        assert!(refusal.unwrap_err().to_string().ends_with("did you mean filter.conflict?"));
    }

    #[test]
    fn an_unknown_attribute_that_a_topic_holds_may_stay_but_not_change() {
        let old = topic_with("owner", "shop");
        let wider = TopicConfig { read_queues: 8, ..old.clone() };
        assert!(wider.check_new_attributes(Some(&old)).is_ok());
        assert!(topic_with("owner", "billing").check_new_attributes(Some(&old)).is_err());
    }
}
