//! Administration of topics.

use super::request::Request;
use super::response::{Answer, Response, offset_table};
use crate::broker::catalog::{Attributes, Catalog, Topic, TopicConfig, change_attributes};
use crate::broker::{BrokerError, BrokerResult};
use crate::model::{QueueOffset, names};
use crate::wire::mapping::MappingDetail;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

/// Returns a function that applies the request to the topic's present configuration.
pub(super) fn configure(
    request: &Request,
) -> Result<impl FnOnce(Option<&TopicConfig>) -> BrokerResult<TopicConfig> + use<>, Response> {
    let config = TopicConfig {
        read_queues: request.required("readQueueNums")?,
        write_queues: request.required("writeQueueNums")?,
        perm: request.required("perm")?,
        is_ordered: request.optional("order")?.unwrap_or(false),
        sys_flag: request.optional("topicSysFlag")?.unwrap_or(0),
        attributes: Default::default(),
    };
    let changes = request.header.field("attributes").unwrap_or("").to_owned();
    Ok(move |old: Option<&TopicConfig>| {
        let mut attributes = old.map(|old| old.attributes.clone()).unwrap_or_default();
        let changes = changes.split(',').filter(|change| !change.is_empty());
        change_attributes(
            &mut attributes,
            changes.map(|change| change.split_once('=').unwrap_or((change, ""))),
        )?;
        Ok(TopicConfig { attributes, ..config })
    })
}

pub(super) async fn update(request: Request) -> Answer {
    request.broker.put_topic(request.text("topic")?, configure(&request)?).await?;
    request.publish(request.text("topic")?).await;
    Ok(Response::success())
}

/// One of the topics that `mqadmin updateTopicList` reads from its file.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListedTopic {
    pub topic_name: String,
    read_queue_nums: u32,
    write_queue_nums: u32,
    perm: u32,
    #[serde(default)]
    topic_sys_flag: i32,
    #[serde(default)]
    order: bool,
    #[serde(default)]
    attributes: Attributes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TopicList {
    pub topic_config_list: Vec<ListedTopic>,
}

impl ListedTopic {
    fn applied_to(&self, old: Option<&TopicConfig>) -> BrokerResult<TopicConfig> {
        let attributes = with_changes(old.map(|old| &old.attributes), &self.attributes)?;
        let (read_queues, write_queues) = (self.read_queue_nums, self.write_queue_nums);
        let (perm, is_ordered, sys_flag) = (self.perm, self.order, self.topic_sys_flag);
        Ok(TopicConfig { read_queues, write_queues, perm, is_ordered, sys_flag, attributes })
    }
}

/// A tool that writes back what it read sends the present attributes without a sign.
pub(super) fn with_changes(
    old: Option<&Attributes>,
    sent: &Attributes,
) -> BrokerResult<Attributes> {
    let mut attributes = old.cloned().unwrap_or_default();
    let changes =
        sent.iter().filter(|(name, value)| old.and_then(|old| old.get(*name)) != Some(*value));
    change_attributes(&mut attributes, changes.map(|(name, value)| (&**name, &**value)))?;
    Ok(attributes)
}

/// Names the item of a list that a failure is about.
pub(super) fn about(name: &str, error: BrokerError) -> BrokerError {
    match error {
        BrokerError::BadParameter(cause) => {
            BrokerError::BadParameter(format!("{name:.255}: {cause}"))
        }
        other => other,
    }
}

/// A list in which a new topic is wrong changes nothing.
pub(super) async fn update_all(request: Request) -> Answer {
    let (broker, topics) = (&request.broker, request.json::<TopicList>()?.topic_config_list);
    for topic in topics.iter().filter(|it| broker.catalog().find_topic(&it.topic_name).is_none()) {
        let checked = topic.applied_to(None).and_then(|new| new.check_as_new(&topic.topic_name));
        checked.map_err(|error| about(&topic.topic_name, error))?;
    }
    for topic in topics {
        let name = topic.topic_name.clone();
        let put = broker.put_topic(&name, move |old| topic.applied_to(old));
        put.await.map_err(|error| about(&name, error))?;
    }
    if let Some(cluster) = &request.cluster {
        cluster.publish_all().await;
    }
    Ok(Response::success())
}

/// Is a request that names a cluster meant for this one?
fn is_for_our_cluster(request: &Request, field: &str) -> bool {
    request
        .header
        .field(field)
        .is_none_or(|name| name.is_empty() || name == request.broker.settings().cluster)
}

pub(super) async fn delete(request: Request) -> Answer {
    if is_for_our_cluster(&request, "clusterName") {
        request.broker.delete_topic(request.text("topic")?).await?;
        request.publish(request.text("topic")?).await;
    }
    Ok(Response::success())
}

pub(super) async fn names(request: Request) -> Answer {
    let catalog = request.broker.catalog();
    let is_ours = is_for_our_cluster(&request, "cluster");
    let names: Vec<_> = catalog.topics().filter(|_| is_ours).map(|topic| &topic.name).collect();
    Ok(Response::json(&json!({ "topicList": names })))
}

/// Lists the names that have a route but are not topics. The address in the answer makes a tool go
/// on to ask this broker for `system_names`.
pub(super) async fn cluster_and_broker_names(request: Request) -> Answer {
    let (settings, address) = (request.broker.settings(), &request.session.broker_address);
    let others = request.registry().map(|it| it.tables().brokers()).unwrap_or_default();
    let others = others.cluster_addr_table.keys().chain(others.broker_addr_table.keys());
    let names = BTreeSet::from_iter(others.chain([&settings.cluster, &settings.broker_name]));
    Ok(Response::json(&json!({ "topicList": names, "brokerAddr": address })))
}

pub(super) async fn system_names(request: Request) -> Answer {
    let (catalog, settings) = (request.broker.catalog(), request.broker.settings());
    let is_system = |name: &&str| settings.provides_topic(name) || names::is_reserved_topic(name);
    let names: Vec<_> = catalog.topics().map(|topic| &*topic.name).filter(is_system).collect();
    Ok(Response::json(&json!({ "topicList": names })))
}

fn describe(topic: &Topic) -> Value {
    json!({
        "topicName": topic.name,
        "readQueueNums": topic.config.read_queues,
        "writeQueueNums": topic.config.write_queues,
        "perm": topic.config.perm,
        "topicFilterType": "SINGLE_TAG",
        "topicSysFlag": topic.config.sys_flag,
        "order": topic.config.is_ordered,
        "attributes": topic.config.attributes,
        "createdAt": topic.created_at,
    })
}

fn mapping_detail(topic: &Topic) -> Option<Value> {
    Some(json!(MappingDetail::new(&topic.name, topic.mapping.as_ref()?)))
}

/// A tool that reads a list in pages starts again if this changes between them.
pub(super) fn data_version(catalog: &Catalog) -> Value {
    json!({ "counter": catalog.version(), "stateVersion": 0, "timestamp": 0 })
}

pub(super) async fn config(request: Request) -> Answer {
    let topic = request.topic()?;
    let mut body = describe(&topic);
    if request.header.field("lo") == Some("true")
        && let Some(detail) = mapping_detail(&topic)
    {
        body["mappingDetail"] = detail;
    }
    Ok(Response::json(&body))
}

/// The part of a list that a tool asks for. RocketMQ 5.5's admin client stops asking when one item
/// is left, so a page that would leave just one takes it too.
pub(super) fn page_of<T>(
    all: impl ExactSizeIterator<Item = T>,
    (first, count): (usize, usize),
) -> impl Iterator<Item = T> {
    let left_over = all.len().saturating_sub(first).saturating_sub(count);
    all.skip(first).take(count + usize::from(left_over == 1))
}

pub(super) async fn all_configs(request: Request) -> Answer {
    let asked = request.page("topicSeq", "maxTopicNum")?;
    let catalog = request.broker.catalog();
    let page: Vec<_> = page_of(catalog.topics(), asked).collect();
    let table: Map<_, _> =
        page.iter().map(|topic| (topic.name.to_string(), describe(topic))).collect();
    let mappings: Map<_, _> = page
        .iter()
        .filter_map(|topic| Some((topic.name.to_string(), mapping_detail(topic)?)))
        .collect();
    let body = json!({
        "topicConfigTable": table,
        "topicQueueMappingDetailMap": mappings,
        "dataVersion": data_version(&catalog),
    });
    Ok(Response::json(&body).number("totalTopicNum", catalog.topics().len()))
}

impl Request {
    /// The store time of the message before `offset`; 0 if there is none.
    pub async fn time_before(
        &self,
        topic: &Topic,
        queue: i32,
        offset: QueueOffset,
    ) -> Result<i64, Response> {
        let Some(last) = offset.0.checked_sub(1) else { return Ok(0) };
        Ok(self
            .broker
            .store_time(topic.queue(queue.into())?, QueueOffset(last))
            .await?
            .unwrap_or(0))
    }
}

pub(super) async fn stats(request: Request) -> Answer {
    let topic = request.topic()?;
    let mut rows = Vec::new();
    for (queue, state) in
        (0..).zip(request.broker.queue_states(topic.id, topic.config.queues(), None).await?)
    {
        let stats = json!({
            "minOffset": state.range.start,
            "maxOffset": state.range.end,
            "lastUpdateTimestamp": request.time_before(&topic, queue, state.range.end).await?,
        });
        rows.push((request.message_queue(&topic.name, queue), stats));
    }
    let rate = request.broker.topic_traffic(topic.id).await?.incoming.minute.per_second;
    Ok(Response::text_body(offset_table(rows, Some(("topicPutTps", rate)))))
}

pub(super) async fn groups(request: Request) -> Answer {
    let topic = request.topic()?;
    let mut names = BTreeSet::from_iter(request.broker.groups_with_offsets(topic.id).await?);
    let catalog = request.broker.catalog();
    let subscribers = catalog.subscribers(&topic.name);
    names.extend(subscribers.filter(|group| catalog.find_group(group).is_some()).cloned());
    Ok(Response::json(&json!({ "groupList": names })))
}
