//! Refuses the clients that do not know logic queues. They would take the physical queues of a
//! route for logic ones, and so never read some queues and commit wrong offsets in others.

use crate::api::remoting::request::Request;
use crate::api::remoting::response::Response;
use crate::broker::BrokerError;
use crate::runtime::warn_rarely;
use crate::wire::bodies::ConsumerData;

/// `V5_0_0_SNAPSHOT` among RocketMQ's version numbers. Go and C++ clients give numbers of 4.x.
const FIRST_VERSION: i32 = 412;

impl Request {
    pub(super) fn check_knows_logic_queues(&self, topic: &str) -> Result<(), Response> {
        let language = self.header.language();
        if self.header.version >= FIRST_VERSION && !["GO", "CPP"].contains(&language) {
            return Ok(());
        }
        let cause = format!(
            "topic {topic:?} is static, and this {language} client does not know logic queues, so \
             it would miss messages; use the Java client 5.0 or later, or a plain topic"
        );
        warn_rarely!(peer = %self.session.peer, "refused a consumer: {cause}");
        Err(BrokerError::NoPermission(cause).into())
    }

    /// A client that does not know logic queues must not join a group that reads a static topic, or
    /// the other members would leave it a share of the queues.
    pub fn check_reads_static_topics(&self, consumer: &ConsumerData) -> Result<(), Response> {
        let is_static = |name: &&str| {
            self.broker.catalog().find_topic(name).is_some_and(|topic| topic.mapping.is_some())
        };
        let mut topics = consumer.subscription_data_set.iter().map(|it| it.topic.as_str());
        topics.find(is_static).map_or(Ok(()), |topic| self.check_knows_logic_queues(topic))
    }
}
