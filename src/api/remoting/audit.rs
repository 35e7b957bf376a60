//! Says what each request changes, for the audit trail, and serves the trail.
//!
//! A record holds only the fields that are named here, so that no signature or secret gets into it.

use super::pull;
use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::broker::audit::{Action, Actor, Change, Outcome};
use crate::model::{QueueOffset, UnixMillis, names};
use crate::wire::audit::AuditRecord;
use crate::wire::backup;
use crate::wire::codes::request as code;
use crate::wire::quotas::Quota;
use crate::wire::signature::ACCESS_KEY;
use crate::wire::users::{AclInfo, KEEP_OLD_SECRET, UserInfo};
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;

/// Of a body that is parsed as any JSON, and may then take many times its size.
const MOST_BODY_BYTES: usize = 1 << 20;
const TOPIC_FIELDS: &[&str] =
    &["readQueueNums", "writeQueueNums", "perm", "order", "attributes", "brokerName"];
const GROUP_MEMBERS: &[&str] =
    &["consumeEnable", "consumeMessageOrderly", "retryMaxTimes", "groupRetryPolicy", "attributes"];

fn join(words: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(words).join(" ")
}

fn members(body: &Value, names: &[&str]) -> String {
    join(names.iter().filter_map(|name| Some(format!("{name}={}", body.get(name)?))))
}

#[derive(Deserialize)]
struct Named {
    #[serde(alias = "topicName", alias = "groupName")]
    name: String,
}

#[derive(Default, Deserialize)]
struct List {
    #[serde(alias = "topicConfigList", alias = "groupConfigList")]
    items: Vec<Named>,
}

fn names_of(items: Vec<Named>) -> String {
    join(items.into_iter().map(|item| item.name))
}

fn describe_user(request: &Request) -> String {
    let UserInfo { password, user_type, user_status, .. } = request.json().unwrap_or_default();
    let secret = password.filter(|it| !it.is_empty()).map(|_| "secret=(new)".into());
    let user_type = user_type.map(|word| format!("userType={word:.16}"));
    let user_status = user_status.map(|word| format!("userStatus={word:.16}"));
    let kept = request.header.field(KEEP_OLD_SECRET).map(|it| format!("{KEEP_OLD_SECRET}={it}"));
    join([secret, user_type, user_status, kept].into_iter().flatten())
}

fn describe_rules(request: &Request) -> String {
    let mut rules = Vec::new();
    for policy in request.json::<AclInfo>().unwrap_or_default().policies {
        let kind = policy.policy_type.unwrap_or("Custom".into());
        for rule in policy.entries {
            let sources = rule.source_ips.filter(|all| !all.is_empty());
            let from = sources.map(|all| format!(" from {}", all.join(","))).unwrap_or_default();
            let actions = rule.actions.join(",");
            rules.push(format!("{} {actions} on {}{from} ({kind})", rule.decision, rule.resource));
        }
    }
    rules.join("; ")
}

/// `None` for a request that changes nothing, or whose operation makes its own record.
fn change_of(request: &Request) -> Option<Change> {
    use Action::*;
    let field = |name| request.header.field(name).unwrap_or("");
    let fields = |names: &[&'static str]| {
        let given = names.iter().filter(|name| !field(name).is_empty());
        join(given.map(|name| format!("{name}={}", field(name))))
    };
    let body = || request.json::<Value>().unwrap_or_default();
    let listed = || names_of(request.json::<List>().unwrap_or_default().items);
    let on = |action, kind: &str, name: &str| Change::new(action, format_args!("{kind}:{name}"));
    let topic = |action| on(action, "Topic", field("topic"));
    let user = |action| on(action, "User", field("username"));
    let subject = |action| Change::new(action, field("subject"));
    let broker = |action| Change::new(action, &request.broker.settings().broker_name);
    let group_in_body = |action, member: &str, shown| {
        let body = body();
        on(action, "Group", body[member].as_str().unwrap_or("")).with(members(&body, shown))
    };
    Some(match request.header.code {
        code::UPDATE_TOPIC | code::UPDATE_STATIC_TOPIC | code::DEFER_TOPIC_CREATION => {
            topic(PutTopic).with(fields(TOPIC_FIELDS))
        }
        code::UPDATE_TOPICS => Change::new(PutTopic, "a list").with(listed()),
        code::DELETE_TOPIC | code::DEFER_TOPIC_DELETION => {
            topic(DeleteTopic).with(fields(&["clusterName", "brokerName"]))
        }
        code::DELETE_TOPIC_ROUTE => topic(DeleteRoute),
        code::PUT_KEY => on(PutOrderKey, "Topic", field("key")),
        code::DELETE_KEY => on(DeleteOrderKey, "Topic", field("key")),

        code::UPDATE_GROUP => group_in_body(PutGroup, "groupName", GROUP_MEMBERS),
        code::UPDATE_GROUPS => Change::new(PutGroup, "a list").with(listed()),
        code::DELETE_GROUP => on(DeleteGroup, "Group", field("groupName")),
        code::RESET_OFFSET => on(ResetOffsets, "Group", field("group")).with(fields(&[
            "topic",
            "queueId",
            "offset",
            "timestamp",
        ])),
        code::SET_REQUEST_MODE => {
            group_in_body(SetMode, "consumerGroup", &["topic", "mode", "popShareQueueNum"])
        }
        code::RELEASE_HOLD => {
            on(ReleaseHold, "Group", field("consumerGroup")).with(fields(&["topic"]))
        }
        code::CONSUME_DIRECTLY => {
            on(Resend, "Group", field("consumerGroup")).with(fields(&["msgId", "clientId"]))
        }
        code::MARK_DEAD_LETTERS => topic(MarkDeadLetters).with(members(&body(), &["letters"])),

        code::CREATE_USER => user(CreateUser).with(describe_user(request)),
        code::UPDATE_USER => user(UpdateUser).with(describe_user(request)),
        code::DELETE_USER => user(DeleteUser),
        code::CREATE_ACL | code::UPDATE_ACL => subject(PutRules).with(describe_rules(request)),
        code::DELETE_ACL => subject(DeleteRules).with(fields(&["resource", "policyType"])),
        code::SET_QUOTA => subject(SetQuota).with(members(&body(), &Quota::FIELDS)),
        code::DELETE_QUOTA => subject(DeleteQuota),

        code::CLEAN_EXPIRED_QUEUES | code::CLEAN_UNUSED_TOPICS | code::DELETE_EXPIRED_LOG => {
            broker(Clean)
        }
        code::BACKUP if field("step") == backup::LIST => broker(Backup),
        code::SET_DRAINING => broker(Drain).with(fields(&["draining"])),
        code::WIPE_WRITE_PERM => {
            Change::new(ChangeWritePermission, field("brokerName")).with("off")
        }
        code::ADD_WRITE_PERM => Change::new(ChangeWritePermission, field("brokerName")).with("on"),
        code::FORGET_BROKER => Change::new(ForgetBroker, field("brokerName")),
        code::IMPOSE_DEFINITIONS => {
            broker(Impose).with(names_of(request.json().unwrap_or_default()))
        }
        code::CHANGE_SET => broker(ChangeSet).with(fields(&["action", "member"])),
        _ => return None,
    })
}

impl Request {
    /// Only for a request whose access has been checked.
    pub fn actor(&self) -> Actor {
        Actor::new(self.user(), self.session.peer)
    }
}

/// Serves a request, and records what it changes. `is_signed` says that its signature was checked.
pub(super) async fn around(
    request: Request,
    is_signed: bool,
    handler: impl AsyncFnOnce(Request) -> Answer,
) -> Answer {
    let is_parsed_whole = matches!(
        request.header.code,
        code::UPDATE_GROUP | code::SET_REQUEST_MODE | code::MARK_DEAD_LETTERS | code::SET_QUOTA
    );
    if is_parsed_whole && request.body.len() > MOST_BODY_BYTES {
        return Err(BrokerError::BadParameter("this request's body is over 1 MiB".into()).into());
    }
    let Some(change) = change_of(&request) else { return handler(request).await };
    let user = request.header.field(ACCESS_KEY).filter(|_| is_signed);
    let (broker, actor) = (request.broker.clone(), Actor::new(user, request.session.peer));
    broker.audited(&actor, change, handler(request)).await
}

/// The offsets of the replay's group mark dead letters. A tool moves them once for each letter.
pub(super) async fn commit_offset(request: Request) -> Answer {
    match request.header.field("consumerGroup") == Some(names::REPLAY_GROUP) {
        true => Box::pin(commit_mark(request)).await,
        false => pull::commit_offset(request).await,
    }
}

async fn commit_mark(request: Request) -> Answer {
    let (broker, actor, topic) = (request.broker.clone(), request.actor(), request.topic()?);
    let (key, new) = (request.queue()?, QueueOffset(request.required("commitOffset")?));
    let old = broker.committed_offset(names::REPLAY_GROUP.into(), key).await?.0.unwrap_or_default();
    let answer = pull::commit_offset(request).await?;
    if old != new {
        let change = Change::new(Action::MarkDeadLetters, format_args!("Topic:{}", topic.name));
        let change = change.with(format_args!("a run from offset {old} of queue {}", key.queue));
        broker.audit_first_of_repeats(&actor, change, Outcome::Done);
    }
    Ok(answer)
}

/// The newest `most` records that match, oldest first.
pub(super) async fn trail(request: Request) -> Answer {
    let since = request.optional("since")?.unwrap_or(UnixMillis::MIN);
    let field = |name| request.header.field(name).filter(|value| !value.is_empty());
    let matches = |record: &Arc<AuditRecord>| {
        record.at >= since
            && field("by").is_none_or(|user| record.user.as_deref() == Some(user))
            && field("action").is_none_or(|start| record.action.starts_with(start))
            && field("subject").is_none_or(|part| record.subject.contains(part))
    };
    let mut records = request.broker.audit_trail().await?;
    records.retain(matches);
    let most = request.optional("most")?.unwrap_or(usize::MAX);
    Ok(Response::json(&&records[records.len().saturating_sub(most)..]))
}
