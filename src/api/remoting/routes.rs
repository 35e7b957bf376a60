//! The name server's part: where a topic's queues are.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::broker::catalog::TopicConfig;
use crate::model::limits::AUTO_CREATE_QUEUES;
use crate::model::names::AUTO_CREATE_TEMPLATE;
use crate::wire::bodies::{BrokerData, MASTER_ID, MessageQueue, PERM_INHERIT, QueueData, Route};
use serde_json::json;

impl Request {
    fn broker_data(&self) -> BrokerData {
        BrokerData {
            cluster: self.broker.settings().cluster.clone(),
            broker_name: self.broker.settings().broker_name.clone(),
            broker_addrs: [(MASTER_ID.into(), self.session.broker_address.clone())].into(),
            enable_acting_master: false,
        }
    }

    pub fn message_queue(&self, topic: &str, queue_id: i32) -> MessageQueue {
        MessageQueue {
            broker_name: self.broker.settings().broker_name.clone(),
            queue_id,
            topic: topic.into(),
        }
    }
}

pub(super) async fn route(request: Request) -> Answer {
    let (name, settings) = (request.text("topic")?, request.broker.settings());
    if settings.provides_topic(name) {
        request.broker.ensure_topic(name, 1).await?;
    }
    let stored = request.broker.catalog().find_topic(name).map(|topic| topic.config.clone());
    // Clients find a broker through these names before any topic of theirs exists.
    let is_signpost = name == settings.cluster
        || name == settings.broker_name
        || (name == AUTO_CREATE_TEMPLATE && settings.auto_create);
    let signpost = is_signpost.then(|| {
        let config = TopicConfig::with_queues(AUTO_CREATE_QUEUES);
        TopicConfig { perm: config.perm | PERM_INHERIT, ..config }
    });
    let config = stored.or(signpost).ok_or_else(|| BrokerError::NoTopic(name.into()))?;
    let queues = QueueData {
        broker_name: settings.broker_name.clone(),
        read_queue_nums: config.read_queues,
        write_queue_nums: config.write_queues,
        perm: config.perm,
        topic_sys_flag: config.sys_flag,
    };
    Ok(Response::json(&Route {
        broker_datas: vec![request.broker_data()],
        queue_datas: vec![queues],
        ..Route::default()
    }))
}

pub(super) async fn cluster(request: Request) -> Answer {
    let broker = request.broker_data();
    Ok(Response::json(&json!({
        "brokerAddrTable": { &broker.broker_name: broker },
        "clusterAddrTable": { &broker.cluster: [broker.broker_name] },
    })))
}
