//! Creating, changing and deleting topics and groups.

use super::definitions::{Group, Topic, TopicConfig};
use super::state::{Catalog, CatalogEntry};
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::mapping::Mapping;
use crate::model::{TopicId, limits, names};
use futures_channel::oneshot;
use std::sync::Arc;

/// `None` when there is nothing to change.
pub(in crate::broker) type Decision = BrokerResult<Option<CatalogEntry>>;

fn check_topic_name(name: &str) -> BrokerResult<()> {
    names::check_topic(name)?;
    match names::is_reserved_topic(name) {
        true => Err(BrokerError::NoPermission(format!("the topic name {name:?} is reserved"))),
        false => Ok(()),
    }
}

impl TopicConfig {
    /// Whether a broker that lacks the topic would create it so, its limits aside.
    pub fn check_as_new(&self, name: &str) -> BrokerResult<()> {
        check_topic_name(name)?;
        self.check_queues_are_readable()?;
        Catalog::default().decide_topic(name.into(), self.clone(), None).map(drop)
    }
}

impl Group {
    /// Whether a broker that lacks the group would create it so, its limits aside.
    pub fn check_as_new(&self) -> BrokerResult<()> {
        names::check_group(&self.group_name)?;
        Catalog::default().decide_group(self.clone()).map(drop)
    }
}

impl Catalog {
    pub(super) fn decide_topic(
        &self,
        name: Arc<str>,
        config: TopicConfig,
        mapping: Option<Arc<Mapping>>,
    ) -> Decision {
        config.check(mapping.is_some())?;
        let old = self.find_topic(&name);
        config.check_new_attributes(old.map(|old| &old.config))?;
        if old.is_some_and(|old| old.config == config && old.mapping == mapping) {
            return Ok(None);
        }
        let id = old.map(|old| old.id.0).or(self.last_topic_id.0.checked_add(1));
        let Some(id) = id.filter(|_| old.is_some() || self.topics().len() < limits::TOPICS) else {
            return Err(BrokerError::Limit { what: "topics", limit: limits::TOPICS });
        };
        let other_queues = self.queue_count - old.map_or(0, |old| old.config.queues() as usize);
        if other_queues + config.queues() as usize > limits::QUEUES {
            return Err(BrokerError::Limit { what: "queues", limit: limits::QUEUES });
        }
        let other_links = self.link_count - old.map_or(0, |old| old.link_count());
        let created_at = old.and_then(|old| old.created_at);
        let topic = Topic { id: TopicId(id), name, config, mapping, created_at };
        if other_links + topic.link_count() > limits::LINKS {
            return Err(BrokerError::Limit {
                what: "links of static topics",
                limit: limits::LINKS,
            });
        }
        Ok(Some(CatalogEntry::Topic(Arc::new(topic))))
    }

    fn decide_group(&self, group: Group) -> Decision {
        group.check()?;
        let old = self.find_group(&group.group_name);
        let (bytes, limit) = (group.group_name.len(), limits::NEW_GROUP_NAME_BYTES);
        if old.is_none() && bytes > limit {
            return Err(BrokerError::BadParameter(format!(
                "the group name is {bytes} bytes long, and the limit is {limit}: clients cannot \
                 read the retry topic of a longer one, so its failed messages could not come again"
            )));
        }
        group.check_new_attributes(old.map(Arc::as_ref))?;
        let created_at = old.and_then(|old| old.created_at);
        let group = Group { created_at, ..group };
        match old {
            Some(old) if **old == group => Ok(None),
            None if self.groups().len() >= limits::GROUPS => {
                Err(BrokerError::Limit { what: "groups", limit: limits::GROUPS })
            }
            _ => Ok(Some(CatalogEntry::Group(Arc::new(group)))),
        }
    }
}

impl Broker {
    /// Creates or changes a topic. `configure` is given the present configuration, if any.
    pub async fn put_topic(
        &self,
        name: &str,
        configure: impl FnOnce(Option<&TopicConfig>) -> BrokerResult<TopicConfig> + Send + 'static,
    ) -> BrokerResult<()> {
        check_topic_name(name)?;
        let name = Arc::<str>::from(name);
        let (sender, mut shrinking) = oneshot::channel();
        self.change_catalog(move |catalog| {
            let old = catalog.find_topic(&name);
            let config = configure(old.map(|old| &old.config))?;
            let counts = |config: &TopicConfig| (config.read_queues, config.write_queues);
            if old.is_none_or(|old| counts(&old.config) != counts(&config)) {
                old.map(|old| old.check_plain("changing the count of queues")).transpose()?;
                config.check_queues_are_readable()?;
            }
            let is_shrinking = old.is_some_and(|old| config.read_queues < old.config.read_queues);
            let mapping = old.and_then(|old| old.mapping.clone());
            match catalog.decide_topic(name, config, mapping)? {
                // Only the topic's own shard knows what the queues hold.
                Some(CatalogEntry::Topic(new)) if is_shrinking => {
                    drop(sender.send((old.cloned(), new)));
                    Ok(None)
                }
                decision => Ok(decision),
            }
        })
        .await?;
        match shrinking.try_recv() {
            Ok(Some((Some(old), new))) => self.remove_queues(old, new).await,
            _ => Ok(()),
        }
    }

    /// Creates the topic unless it exists, whatever `--auto-create` says.
    pub async fn ensure_topic(&self, name: &str, queues: u32) -> BrokerResult<Arc<Topic>> {
        if self.catalog().find_topic(name).is_none() {
            if !self.settings().provides_topic(name) {
                self.catalog().check_takes_messages(name)?;
            }
            let configure = move |old: Option<&TopicConfig>| {
                Ok(old.cloned().unwrap_or(TopicConfig::with_queues(queues)))
            };
            self.put_topic(name, configure).await?;
        }
        self.catalog().topic(name)
    }

    /// Deleting what does not exist succeeds: tools delete on the broker, then on the name server.
    pub async fn delete_topic(&self, name: &str) -> BrokerResult<()> {
        names::check_topic(name)?;
        let name = name.to_owned();
        self.change_catalog(move |catalog| {
            Ok(catalog.find_topic(&name).map(|topic| CatalogEntry::TopicDeleted(topic.id)))
        })
        .await
    }

    /// Creates or changes a group. `configure` is given the present one, if any.
    pub async fn put_group(
        &self,
        name: &str,
        configure: impl FnOnce(Option<&Group>) -> BrokerResult<Group> + Send + 'static,
    ) -> BrokerResult<()> {
        names::check_group(name)?;
        let group_name = Arc::<str>::from(name);
        self.change_catalog(move |catalog| {
            let group = configure(catalog.find_group(&group_name).map(|old| &**old))?;
            catalog.decide_group(Group { group_name, ..group })
        })
        .await
    }

    /// The group, created first if `--auto-create` allows it.
    pub async fn group(&self, name: &str) -> BrokerResult<Arc<Group>> {
        let find = || self.catalog().find_group(name).cloned();
        if let Some(group) = find() {
            return Ok(group);
        }
        names::check_group(name)?;
        if self.settings().auto_create_groups || names::TOOL_GROUPS.contains(&name) {
            self.put_group(name, |old| Ok(old.cloned().unwrap_or_default())).await?;
        }
        find().ok_or_else(|| BrokerError::NoGroup(name.into()))
    }

    /// Push consumers subscribe to it, and tools find a group's broker through its route. A group
    /// whose name is too long for a topic has none.
    pub async fn ensure_retry_topic(&self, group: &Group) -> BrokerResult<()> {
        let name = names::retry_topic(&group.group_name);
        if names::check_topic(&name).is_ok() {
            self.ensure_topic(&name, group.retry_queue_nums.max(1)).await?;
        }
        Ok(())
    }

    pub async fn delete_group(&self, name: &str, with_progress: bool) -> BrokerResult<()> {
        names::check_group(name)?;
        self.delete_replay_topics(name).await?;
        let name = name.into();
        self.change_catalog(move |_| Ok(Some(CatalogEntry::GroupDeleted { name, with_progress })))
            .await?;
        self.wait_for_all_appends().await
    }
}
