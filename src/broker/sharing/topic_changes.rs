//! Creations and deletions of topics that wait for a broker that is down.

use super::history::History;
use super::table::{Key, Kind};
use crate::broker::catalog::{Catalog, CatalogEntry, TopicConfig};
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::{QueueOffset, names};
use serde_json::{Value, json};
use std::sync::Arc;

/// If both fields are set, the topic was deleted and then made again.
const DELETE: &str = "delete";
const CREATE: &str = "create";
/// No name of a broker or of a topic holds it.
const SEPARATOR: char = '/';

impl Catalog {
    pub(super) fn topic_changes_for(
        &self,
        broker: &str,
    ) -> impl Iterator<Item = (&Key, &Arc<History>)> {
        self.histories().existing(Kind::TopicChange, format!("{broker}{SEPARATOR}"))
    }

    pub fn count_topic_changes_for(&self, broker: &str) -> usize {
        self.topic_changes_for(broker).count()
    }
}

impl Broker {
    /// Has another broker create a topic, or with `None` delete it, as soon as it hears of this.
    pub async fn defer_topic_change(
        &self,
        broker: &str,
        topic: &str,
        config: Option<TopicConfig>,
    ) -> BrokerResult<()> {
        names::check_topic(topic)?;
        if !self.catalog().is_ringmq_broker(broker) {
            let cause =
                format!("the cluster knows no ringmq broker {:?}", format!("{broker:.100}"));
            return Err(BrokerError::NotFound(cause));
        }
        let fields = match config {
            Some(config) => {
                config.check_as_new(topic)?;
                [(CREATE.into(), json!(config))].into()
            }
            None => [(DELETE.into(), json!(true)), (CREATE.into(), Value::Null)].into(),
        };
        let key = Key::new(Kind::TopicChange, &format!("{broker}{SEPARATOR}{topic}"));
        self.edit_history(key, |old, now| old.with_fields(fields, now)).await
    }

    /// Carries out those that wait for this broker. Doing one again, after a crash, does no harm.
    pub async fn make_deferred_topic_changes(&self) -> BrokerResult<()> {
        let own = &self.settings().broker_name;
        let changes: Vec<_> =
            self.catalog().topic_changes_for(own).map(|it| (it.0.clone(), it.1.clone())).collect();
        for (key, change) in changes {
            let topic = &key.name[own.len() + 1..];
            match self.make_topic_change(topic, &change).await {
                Ok(()) => tracing::info!(topic, "made a change that had waited for this broker"),
                Err(error @ (BrokerError::NotLeading | BrokerError::Refused(_))) => {
                    return Err(error);
                }
                Err(error) => tracing::warn!(topic, "dropping a change that had waited: {error}"),
            }
            // Its stamp is as low as can be, so it cancels no change that is still on its way here.
            self.edit_history(key, move |old, _| old.merged(&change.deleted_at(0, false), false))
                .await?;
        }
        Ok(())
    }

    async fn has_stored_since(&self, topic: &str, time: i64) -> BrokerResult<bool> {
        let Some(topic) = self.catalog().find_topic(topic).cloned() else { return Ok(false) };
        for (id, state) in
            (0..).zip(self.queue_states(topic.id, topic.config.queues(), None).await?)
        {
            if let Some(last) = state.range.end.0.checked_sub(1)
                && self.store_time(topic.queue(id)?, QueueOffset(last)).await? >= Some(time)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn make_topic_change(&self, topic: &str, change: &History) -> BrokerResult<()> {
        let mut fields = change.fields().unwrap_or_default();
        let remade_at = change.changed_at(CREATE).filter(|_| fields.contains_key(CREATE));
        if let Some(decided_at) = change.changed_at(DELETE).filter(|_| fields.contains_key(DELETE))
        {
            // A broker that was only cut off takes the new topic's messages into the old one.
            if let Some(time) = remade_at
                && self.has_stored_since(topic, time.cast_signed()).await?
            {
                let cause = "the topic has been sent to since it was deleted and made again";
                return Err(BrokerError::BadParameter(cause.into()));
            }
            let name = topic.to_owned();
            self.change_catalog(move |catalog| {
                // A newer topic of that name is not the one that was meant.
                let is_older = |made: i64| made < decided_at.cast_signed();
                let meant =
                    catalog.find_topic(&name).filter(|it| it.created_at.is_none_or(is_older));
                Ok(meant.map(|topic| CatalogEntry::TopicDeleted(topic.id)))
            })
            .await?;
        }
        let Some(config) = fields.remove(CREATE) else { return Ok(()) };
        let config: TopicConfig = serde_json::from_value(config)
            .map_err(|error| BrokerError::BadParameter(error.to_string()))?;
        self.put_topic(topic, |old| Ok(old.cloned().unwrap_or(config))).await
    }
}
