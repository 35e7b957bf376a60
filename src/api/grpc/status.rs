//! The codes of the broker's errors, and the checks of what several requests hold.

use crate::broker::consume::filter::{Filter, SQL_KIND, TAG_KIND};
use crate::broker::{Broker, BrokerError};
use crate::cluster::PeerError;
use crate::model::names;
use crate::store::Refusal;
use crate::wire::grpc::{Code, FilterExpression, FilterType, Resource, Status};

pub(super) type Answer<T> = Result<T, Status>;

pub(super) const STOPPING: &str = "the broker is stopping";
pub(super) const DRAINING: &str = "the replica set is changing; connect again";
/// RocketMQ's limit, which leaves room for the prefix of the group's dead-letter topic.
const GROUP_NAME_BYTES: usize = 120;
const RESERVED_GROUP_PREFIX: &str = "CID_RMQ_SYS_";

impl From<BrokerError> for Status {
    fn from(error: BrokerError) -> Self {
        use BrokerError as E;
        let code = match &error {
            E::BadName(_) | E::BadParameter(_) | E::BadMessage(_) => Code::BadRequest,
            E::BadFilter(_) => Code::IllegalFilter,
            E::NoTopic(_) | E::Refused(Refusal::NoTopic) => Code::TopicNotFound,
            E::NoGroup(_) => Code::GroupNotFound,
            E::NoPermission(_) | E::Refused(Refusal::NotWritable) => Code::Forbidden,
            E::StaleReceipt { .. } => Code::InvalidReceiptHandle,
            E::NotFound(_) => Code::NotFound,
            E::NotSupported(_) | E::Refused(Refusal::NotOnAllMembers) => Code::NotImplemented,
            E::Limit { .. } | E::OverLimit { .. } | E::Busy(_) => Code::TooManyRequests,
            E::Refused(Refusal::TooLarge { .. }) => Code::BodyTooLarge,
            _ => Code::InternalServerError,
        };
        Self::new(code, error.to_string())
    }
}

impl From<PeerError> for Status {
    fn from(error: PeerError) -> Self {
        let is_busy = matches!(error, PeerError::Busy(_));
        let code = if is_busy { Code::TooManyRequests } else { Code::InternalServerError };
        Self::new(code, error.to_string())
    }
}

pub(super) fn no_lite_topics() -> Status {
    Status::new(Code::NotImplemented, "lite topics are not implemented")
}

pub(super) fn check_not_lite(lite_topic: &Option<String>) -> Answer<()> {
    lite_topic.iter().find(|name| !name.is_empty()).map_or(Ok(()), |_| Err(no_lite_topics()))
}

/// The status of a request with several entries: theirs if they agree.
pub(super) fn overall<'a>(mut entries: impl Iterator<Item = &'a Status>) -> Status {
    let first = entries.next().cloned().unwrap_or_else(Status::ok);
    match entries.all(|entry| entry.code == first.code) {
        true => first,
        false => Status::new(Code::MultipleResults, "the entries have different outcomes"),
    }
}

fn name_of(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |resource| &resource.name)
}

pub(super) fn topic_name(topic: &Option<Resource>) -> Answer<&str> {
    let name = name_of(topic);
    check_topic_name(name).map(|()| name)
}

pub(super) fn check_topic_name(name: &str) -> Answer<()> {
    let cause = match names::check_topic(name) {
        Err(error) => error.to_string(),
        // It is there to be read, and permits no writing.
        Ok(()) if name == names::UNSETTLED_TOPIC => return Ok(()),
        Ok(()) if names::is_reserved_topic(name) => format!("the topic name {name:?} is reserved"),
        Ok(()) => return Ok(()),
    };
    Err(Status::new(Code::IllegalTopic, cause))
}

pub(super) fn group_name(group: &Option<Resource>) -> Answer<&str> {
    let (name, limit) = (name_of(group), GROUP_NAME_BYTES);
    let cause = match names::check_group(name) {
        _ if name.len() > limit => {
            names::NameError::TooLong { what: "group", length: name.len(), limit }.to_string()
        }
        Err(error) => error.to_string(),
        Ok(()) if name.starts_with(RESERVED_GROUP_PREFIX) => {
            format!("the group name {name:?} is reserved")
        }
        Ok(()) => return Ok(name),
    };
    Err(Status::new(Code::IllegalGroup, cause))
}

/// The filter, and the broker's name for its kind.
pub(super) fn filter(broker: &Broker, asked: &FilterExpression) -> Answer<(Filter, &'static str)> {
    let kind = match FilterType::try_from(asked.kind) {
        Ok(FilterType::Unspecified | FilterType::Tag) => TAG_KIND,
        Ok(FilterType::Sql) => SQL_KIND,
        Err(_) => {
            let cause = format!("the filter's type {} is neither TAG nor SQL", asked.kind);
            return Err(Status::new(Code::IllegalFilter, cause));
        }
    };
    Ok((broker.filter(kind, &asked.expression)?, kind))
}
