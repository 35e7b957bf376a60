//! Creates, changes and deletes a consumer group, on all brokers.

use super::others::{Other, Others};
use super::topics::{brokers_of, count_stored};
use super::{counted, say};
use crate::api::http::reply::{Answer, Failure};
use crate::api::http::request::Request;
use crate::broker::BrokerError;
use crate::broker::access::Action::{Create, Delete, Update};
use crate::broker::access::Resource;
use crate::broker::audit::{Action, Change};
use crate::broker::catalog::Group;
use crate::broker::membership::Role;
use crate::client;
use crate::config::retry_policy;
use crate::model::names;

const SETTINGS: [&str; 4] = ["enabled", "retries", "ordered", "retry_policy"];

pub(super) fn change(action: Action, group: &str) -> Change {
    Change::new(action, format_args!("Group:{group}"))
}

/// It keeps the settings that are not named. A cluster's ringmq brokers share their groups.
async fn put(request: &Request, is_new: bool) -> Answer {
    let Request { broker, query, .. } = request;
    let name = query.required("group")?;
    request.check(&[Create, Update], Resource::Group(name))?;
    request.refuse_preview()?;
    let (retries, is_enabled) = (query.number::<u16>("retries")?, query.flag("enabled")?);
    let (is_ordered, policy) = (query.flag("ordered")?, query.get("retry_policy"));
    let policy = policy.map(retry_policy::parse).transpose().map_err(Failure::bad_request)?;
    let configure = move |old: Option<&Group>| {
        let old = match (old, is_new) {
            (Some(_), true) => Err(BrokerError::BadParameter("that group exists already".into())),
            (None, false) => Err(BrokerError::NotFound("there is no such group".into())),
            _ => Ok(old.cloned().unwrap_or_default()),
        }?;
        Ok(Group {
            retry_max_times: retries.map_or(old.retry_max_times, i32::from),
            consume_enable: is_enabled.unwrap_or(old.consume_enable),
            consume_message_orderly: is_ordered.unwrap_or(old.consume_message_orderly),
            group_retry_policy: policy.unwrap_or(old.group_retry_policy),
            ..old
        })
    };
    let put = async {
        broker.put_group(name, configure).await?;
        broker.ensure_retry_topic(&*broker.group(name).await?).await
    };
    let named = SETTINGS.iter().filter_map(|it| Some(format!("{it}={}", query.get(it)?)));
    let change = change(Action::PutGroup, name).with(Vec::from_iter(named).join(" "));
    request.audited(change, async { Ok(request.share(put).await?) }).await?;
    request.publish(&names::retry_topic(name)).await;
    let others = Others::of(request).await;
    let apart =
        others.up.iter().filter(|it| !others.is_ringmq(&it.name)).map(|Other { name, .. }| {
            format!("Broker {name} keeps groups of its own, which `ringmq group` changes.")
        });
    say([format!("Saved group {name}.")].into_iter().chain(apart).chain(others.notes(true)))
}

pub(in crate::api::http) async fn create(request: Request) -> Answer {
    put(&request, true).await
}

pub(in crate::api::http) async fn update(request: Request) -> Answer {
    put(&request, false).await
}

pub(in crate::api::http) async fn delete(request: Request) -> Answer {
    request.check(&[Delete], Resource::Group(request.query.required("group")?))?;
    let (group, broker) = (request.known_group()?, &request.broker);
    let (mut others, mut topics) = (Others::of(&request).await, Vec::new());
    // A group's name may be too long for these.
    for name in [names::retry_topic(&group), names::dead_letter_topic(&group)] {
        if names::check_topic(&name).is_ok() {
            request.check(&[Delete], Resource::Topic(&name))?;
            topics.push((brokers_of(others.holders(&name).await?), name));
        }
    }
    if request.is_preview() {
        return say(describe_loss(&request, &others, &group, &topics).await?);
    }
    // The group goes last, so that the action can be repeated if it fails halfway.
    let delete = async {
        for (holders, topic) in &topics {
            others.delete_topic(topic, holders).await?;
        }
        for other in &others.up {
            others.change(other, client::Request::delete_group(&group)).await?;
        }
        Ok(request.share(broker.delete_group(&group, true)).await?)
    };
    others.audited(change(Action::DeleteGroup, &group), delete).await?;
    let done = format!("Deleted group {group}{}.", others.places(&others.up));
    say([done].into_iter().chain(others.notes(true)))
}

async fn describe_loss(
    Request { broker, .. }: &Request,
    others: &Others<'_>,
    group: &str,
    topics: &[(Vec<Other>, String)],
) -> Result<Vec<String>, Failure> {
    let letters = match topics.iter().find(|it| it.1.starts_with(names::DEAD_LETTER_PREFIX)) {
        Some((holders, name)) => count_stored(broker, others, holders, name).await?,
        None => 0,
    };
    let members = broker.members(Role::Consumer, group).await?.len() as u64;
    let loss = format!(
        "Group {group} will be deleted{}, with its offsets, its retries and {}. This cannot be undone.",
        others.places(&others.up),
        counted(letters, "stored dead letter"),
    );
    let connected = format!("It has {} now.", counted(members, "connected member"));
    Ok([loss, connected].into_iter().chain(others.notes(true)).collect())
}
