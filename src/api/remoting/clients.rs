//! Heartbeats, and requests that list the connected clients.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::catalog::Subscription;
use crate::broker::consume::filter::TAG_KIND;
use crate::broker::membership::{Client, ClientKey, Consuming, Member, PeerIds, Requester, Role};
use crate::model::{TagFilter, tag_hash};
use crate::wire::bodies::{ConsumerData, Heartbeat};
use crate::wire::codes::response as code;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::sync::Arc;

// Each list is in the order of Java's ordinals, since the C++ client sends the ordinal, not the
// name.
const CONSUME_TYPES: &[&str] = &["CONSUME_ACTIVELY", "CONSUME_PASSIVELY", "CONSUME_POP"];
const MESSAGE_MODELS: &[&str] = &["BROADCASTING", "CLUSTERING"];
const STARTING_POINTS: &[&str] = &[
    "CONSUME_FROM_LAST_OFFSET",
    "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
    "CONSUME_FROM_MIN_OFFSET",
    "CONSUME_FROM_MAX_OFFSET",
    "CONSUME_FROM_FIRST_OFFSET",
    "CONSUME_FROM_TIMESTAMP",
];

fn enum_name(value: &Value, names: &[&'static str], default: usize) -> &'static str {
    let by_name = || {
        names
            .iter()
            .position(|name| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(name)))
    };
    let ordinal = value.as_u64().map(|ordinal| ordinal as usize).or_else(by_name);
    ordinal.and_then(|ordinal| names.get(ordinal)).unwrap_or(&names[default])
}

fn consuming(data: ConsumerData) -> Consuming {
    let subscriptions = data.subscription_data_set.into_iter().map(|data| {
        let kind =
            if data.expression_type.is_empty() { TAG_KIND.into() } else { data.expression_type };
        (data.topic, Subscription { kind, expression: data.sub_string, version: data.sub_version })
    });
    Consuming {
        consume_type: enum_name(&data.consume_type, CONSUME_TYPES, 1),
        message_model: enum_name(&data.message_model, MESSAGE_MODELS, 1),
        from_where: enum_name(&data.consume_from_where, STARTING_POINTS, 0),
        subscriptions: Arc::new(subscriptions.collect()),
    }
}

impl Request {
    pub fn requester(&self) -> Requester {
        Requester { connection: self.session.id, ip: self.session.peer.ip() }
    }

    pub fn client_key(&self, client_id: &str) -> ClientKey {
        ClientKey { id: client_id.into(), user: self.user().map(Into::into) }
    }
}

pub(super) async fn heartbeat(request: Request) -> Answer {
    let heartbeat: Heartbeat = request.json()?;
    request.session.is_known_to_shards.set(true);
    let client = Client {
        id: heartbeat.client_id.into(),
        connection: request.session.id,
        address: request.session.peer,
        language: request.header.language(),
        version: request.header.version,
        user: request.user().map(Into::into),
    };
    // One heartbeat carries all the groups of a process, so a refused one must not stop the rest.
    let mut outcome = Ok(());
    for producer in &heartbeat.producer_data_set {
        outcome = outcome
            .and(request.broker.join_as_producer(&producer.group_name, client.clone()).await);
    }
    let mut static_topic_check = Ok(());
    for consumer in heartbeat.consumer_data_set {
        if let Err(cause) = request.check_reads_static_topics(&consumer) {
            static_topic_check = Err(cause);
            continue;
        }
        let group = consumer.group_name.clone();
        outcome = outcome.and(
            request.broker.join_as_consumer(&group, client.clone(), consuming(consumer)).await,
        );
    }
    outcome?;
    static_topic_check.map(|()| Response::success())
}

pub(super) async fn unregister(request: Request) -> Answer {
    for (role, field) in [(Role::Producer, "producerGroup"), (Role::Consumer, "consumerGroup")] {
        if let Some(group) = request.header.field(field) {
            request
                .broker
                .leave(role, group, request.client_key(request.text("clientID")?))
                .await?;
        }
    }
    Ok(Response::success())
}

fn offline(code: i32, group: &str) -> Response {
    Response::new(code, format!("no client of group {group:?} is online"))
}

async fn members(
    request: &Request,
    role: Role,
    code_if_none: i32,
) -> Result<Vec<Member>, Response> {
    let group =
        request.text(if role == Role::Producer { "producerGroup" } else { "consumerGroup" })?;
    let members = request.broker.members(role, group).await?;
    if members.is_empty() {
        return Err(offline(code_if_none, group));
    }
    Ok(members)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MemberIds {
    consumer_id_list: PeerIds,
}

pub(super) async fn member_ids(request: Request) -> Answer {
    let group = request.text("consumerGroup")?;
    let ids = request.broker.peer_ids(group, request.requester()).await?;
    if ids.is_empty() {
        return Err(offline(code::ERROR, group));
    }
    Ok(Response::json(&MemberIds { consumer_id_list: ids }))
}

fn connections(members: &[Member]) -> Vec<Value> {
    let describe = |client: &Client| json!({ "clientId": client.id, "clientAddr": client.address, "language": client.language, "version": client.version });
    members.iter().map(|member| describe(&member.client)).collect()
}

pub(super) async fn producer_connections(request: Request) -> Answer {
    let members = members(&request, Role::Producer, code::ERROR).await?;
    Ok(Response::json(&json!({ "connectionSet": connections(&members) })))
}

pub(super) async fn all_producers(request: Request) -> Answer {
    let mut table = Map::new();
    for (group, _) in request.broker.member_counts(Role::Producer).await? {
        let (members, now) =
            (request.broker.members(Role::Producer, &group).await?, request.broker.now());
        let describe = |Member { client, last_heard, .. }: &Member| {
            json!({
                "clientId": client.id,
                "remoteIP": client.address,
                "language": client.language,
                "version": client.version,
                "lastUpdateTimestamp": now.wall - now.uptime.saturating_sub(*last_heard).as_millis() as i64,
            })
        };
        table.insert(group.to_string(), members.iter().map(describe).collect());
    }
    Ok(Response::json(&json!({ "data": table })))
}

fn describe_subscription(topic: &str, subscription: &Subscription) -> Value {
    let tags =
        TagFilter::parse(if subscription.kind == TAG_KIND { &subscription.expression } else { "" });
    json!({
        "topic": topic,
        "subString": subscription.expression,
        "expressionType": subscription.kind,
        "subVersion": subscription.version,
        "tagsSet": tags.tags().collect::<Vec<_>>(),
        "codeSet": tags.tags().map(tag_hash).collect::<Vec<_>>(),
        "classFilterMode": false,
    })
}

pub(super) async fn consumer_connections(request: Request) -> Answer {
    let members = members(&request, Role::Consumer, code::GROUP_OFFLINE).await?;
    let subscriptions = request
        .broker
        .catalog()
        .subscriptions(request.text("consumerGroup")?)
        .cloned()
        .unwrap_or_default();
    let table: Map<_, _> = subscriptions
        .iter()
        .map(|(topic, known)| (topic.clone(), describe_subscription(topic, known)))
        .collect();
    let consuming = &members[0].consuming;
    Ok(Response::json(&json!({
        "connectionSet": connections(&members),
        "subscriptionTable": table,
        "consumeType": consuming.consume_type,
        "messageModel": consuming.message_model,
        "consumeFromWhere": consuming.from_where,
    })))
}
