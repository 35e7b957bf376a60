//! Creates, changes and deletes a consumer group.

use super::{counted, say};
use crate::api::http::reply::{Answer, Failure};
use crate::api::http::request::Request;
use crate::broker::BrokerError;
use crate::broker::access::Action::{Create, Delete, Update};
use crate::broker::access::Resource;
use crate::broker::audit::{Action, Change};
use crate::broker::catalog::Group;
use crate::broker::membership::Role;
use crate::model::names;

fn change(action: Action, group: &str) -> Change {
    Change::new(action, format_args!("Group:{group}"))
}

/// A cluster's brokers share their groups, so this reaches them all.
async fn put(request: &Request, is_new: bool) -> Answer {
    let Request { broker, query, .. } = request;
    let name = query.required("group")?;
    request.check(&[Create, Update], Resource::Group(name))?;
    request.refuse_preview()?;
    let (retries, is_enabled) = (query.required_number("retries")?, query.flag("enabled")?);
    let version = broker.catalog().histories().version();
    let put = async {
        let configure = move |old: Option<&Group>| match (old, is_new) {
            (Some(_), true) => Err(BrokerError::BadParameter("that group exists already".into())),
            (None, false) => Err(BrokerError::NotFound("there is no such group".into())),
            _ => Ok(Group {
                retry_max_times: retries,
                consume_enable: is_enabled,
                ..old.cloned().unwrap_or_default()
            }),
        };
        broker.put_group(name, configure).await?;
        broker.ensure_retry_topic(&*broker.group(name).await?).await
    };
    let detail = format!("consumeEnable={is_enabled} retryMaxTimes={retries}");
    let outcome = request.audited(change(Action::PutGroup, name).with(detail), put).await;
    if let Some(cluster) = &request.cluster {
        cluster.spread_changes(broker, version).await;
    }
    outcome?;
    request.publish(&names::retry_topic(name)).await;
    say([format!("Saved group {name}.")])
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
    if request.cluster.is_some() {
        let cause =
            "other brokers may hold its retries and dead letters; use `ringmq group delete`";
        return Err(Failure::bad_request(cause));
    }
    let own = [names::retry_topic(&group), names::dead_letter_topic(&group)];
    let own = Vec::from_iter(own.iter().filter_map(|it| broker.catalog().find_topic(it).cloned()));
    own.iter().try_for_each(|topic| request.check(&[Delete], Resource::Topic(&topic.name)))?;
    if request.is_preview() {
        let dead_letters = broker.topic_stats(own).await?.iter().map(|it| it.dead_letters).sum();
        let members = broker.members(Role::Consumer, &group).await?.len() as u64;
        let loss = format!(
            "Group {group} will be deleted, with its offsets, its retries and {}. This cannot be undone.",
            counted(dead_letters, "waiting dead letter"),
        );
        let connected = format!("It has {} now.", counted(members, "connected member"));
        return say([loss, connected]);
    }
    // The group goes last, so that the action can be repeated if it fails halfway.
    let delete = async {
        for topic in &own {
            broker.delete_topic(&topic.name).await?;
        }
        broker.delete_group(&group, true).await
    };
    request.audited(change(Action::DeleteGroup, &group), delete).await?;
    say([format!("Deleted group {group}.")])
}
