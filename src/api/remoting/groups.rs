//! Administration of consumer groups.

use super::request::Request;
use super::response::{Answer, Response};
use super::topics::{data_version, page_of};
use crate::broker::catalog::{Group, change_attributes};
use crate::model::names;
use serde_json::json;
use std::collections::BTreeMap;

pub(super) async fn update(request: Request) -> Answer {
    let group: Group = request.json()?;
    let name = group.group_name.clone();
    let configure = move |old: Option<&Group>| {
        let mut attributes = old.map(|old| old.attributes.clone()).unwrap_or_default();
        // A tool that writes back what it read sends the present attributes without a sign.
        let is_change = |(name, value): &(&String, &String)| attributes.get(*name) != Some(*value);
        let changes: Vec<_> = group.attributes.iter().filter(is_change).collect();
        change_attributes(
            &mut attributes,
            changes.into_iter().map(|(name, value)| (name.as_str(), value.as_str())),
        )?;
        Ok(Group { attributes, ..group })
    };
    request.broker.put_group(&name, configure).await?;
    request.broker.ensure_retry_topic(&*request.broker.group(&name).await?).await?;
    request.publish(&names::retry_topic(&name)).await;
    Ok(Response::success())
}

pub(super) async fn delete(request: Request) -> Answer {
    // The second name is Java 4.9's.
    let with_progress =
        request.optional("cleanOffset")?.or(request.optional("removeOffset")?).unwrap_or(false);
    request.broker.delete_group(request.text("groupName")?, with_progress).await?;
    Ok(Response::success())
}

pub(super) async fn config(request: Request) -> Answer {
    Ok(Response::json(&request.broker.group(request.text("group")?).await?))
}

pub(super) async fn all_configs(request: Request) -> Answer {
    let asked = request.page("groupSeq", "maxGroupNum")?;
    let catalog = request.broker.catalog();
    // RocketMQ Dashboard shows no groups at all if a broker lists none. The tools' group is on
    // every broker, although it is stored only at its first use.
    let of_tools = Group { group_name: names::TOOL_GROUPS[0].into(), ..Group::default() };
    let (page, total): (Vec<&Group>, _) = match catalog.groups().len() {
        0 => (page_of(std::iter::once(&of_tools), asked).collect(), 1),
        total => (page_of(catalog.groups(), asked).map(|group| &**group).collect(), total),
    };
    let table: BTreeMap<_, _> = page.into_iter().map(|group| (&group.group_name, group)).collect();
    let body = json!({ "subscriptionGroupTable": table, "dataVersion": data_version(&catalog) });
    Ok(Response::json(&body).number("totalGroupNum", total))
}
