//! Administration of consumer groups.

use super::request::Request;
use super::response::{Answer, Response};
use super::topics::{about, data_version, page_of, with_changes};
use crate::broker::catalog::Group;
use crate::broker::{Broker, BrokerResult};
use crate::model::names;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;

/// What `mqadmin updateSubGroupList` reads from its file.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct GroupList {
    pub group_config_list: Vec<Group>,
}

fn applied(sent: Group, old: Option<&Group>) -> BrokerResult<Group> {
    Ok(Group {
        attributes: with_changes(old.map(|old| &old.attributes), &sent.attributes)?,
        ..sent
    })
}

async fn put(broker: &Broker, group: Group) -> BrokerResult<()> {
    let name = group.group_name.clone();
    broker.put_group(&name, |old| applied(group, old)).await?;
    broker.ensure_retry_topic(&*broker.group(&name).await?).await
}

pub(super) async fn update(request: Request) -> Answer {
    let group: Group = request.json()?;
    let retry_topic = names::retry_topic(&group.group_name);
    let answer = request.share(put(&request.broker, group)).await?;
    request.publish(&retry_topic).await;
    Ok(answer)
}

/// A list in which a new group is wrong changes nothing.
pub(super) async fn update_all(request: Request) -> Answer {
    let (broker, groups) = (&request.broker, request.json::<GroupList>()?.group_config_list);
    for group in groups.iter().filter(|it| broker.catalog().find_group(&it.group_name).is_none()) {
        let checked = applied(group.clone(), None).and_then(|new| new.check_as_new());
        checked.map_err(|error| about(&group.group_name, error))?;
    }
    let put_all = async {
        for group in groups {
            let name = group.group_name.clone();
            put(broker, group).await.map_err(|error| about(&name, error))?;
        }
        Ok(())
    };
    let answer = request.share(put_all).await?;
    if let Some(cluster) = &request.cluster {
        cluster.publish_all().await;
    }
    Ok(answer)
}

pub(super) async fn delete(request: Request) -> Answer {
    // The second name is Java 4.9's.
    let with_progress =
        request.optional("cleanOffset")?.or(request.optional("removeOffset")?).unwrap_or(false);
    request.share(request.broker.delete_group(request.text("groupName")?, with_progress)).await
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
