//! Decides changes to the catalog, on one shard.
//!
//! One change is in the log at a time, so each is decided on a catalog that holds all before it.

use super::changes::Decision;
use super::definitions::TopicConfig;
use super::state::{Catalog, CatalogEntry};
use crate::broker::{Broker, BrokerResult, Context, NewEntry, Reply, Service};
use crate::model::{ShardId, UnixMillis};
use crate::store::{Origin, TopicChange};
use crate::wire::bodies::PERM_READ;
use std::collections::VecDeque;
use std::sync::Arc;

const DECIDING_SHARD: ShardId = ShardId(0);

type Decide = Box<dyn FnOnce(&Catalog, UnixMillis) -> BrokerResult<Vec<CatalogEntry>> + Send>;

#[derive(Default)]
pub(in crate::broker) struct CatalogChanges {
    waiting: VecDeque<(Decide, Reply<()>)>,
    is_one_in_flight: bool,
}

impl Service for CatalogChanges {
    fn start(_: &mut Context<'_>) -> Self {
        Self::default()
    }
}

impl CatalogChanges {
    fn submit(&mut self, cx: &mut Context<'_>, decide: Decide, reply: Reply<()>) {
        self.waiting.push_back((decide, reply));
        self.decide_next(cx);
    }

    fn decide_next(&mut self, cx: &mut Context<'_>) {
        while !self.is_one_in_flight
            && let Some((decide, reply)) = self.waiting.pop_front()
        {
            match decide(cx.catalog, cx.now.wall) {
                Ok(entries) if !entries.is_empty() => self.log(cx, &entries, reply),
                unchanged => reply.send(cx, unchanged.map(drop)),
            }
        }
    }

    /// A change of a topic comes alone.
    fn log(&mut self, cx: &mut Context<'_>, entries: &[CatalogEntry], reply: Reply<()>) {
        let change = match entries {
            [CatalogEntry::Topic(topic)] => Some(topic.as_change()),
            [CatalogEntry::TopicDeleted(id)] => {
                Some(TopicChange { topic: *id, shape: None, fenced: Vec::new() })
            }
            _ => None,
        };
        self.is_one_in_flight = true;
        let encoded: Vec<_> = entries.iter().map(|it| (it.envelope(), it.encode())).collect();
        let entries: Vec<_> = encoded.iter().map(|it| NewEntry::Payload(it.0, &it.1)).collect();
        cx.append_with_change(Origin::Broker, change, &entries, |services, cx, outcome| {
            services.catalog_changes.is_one_in_flight = false;
            reply.send(cx, outcome.map(drop).map_err(Into::into));
            services.catalog_changes.decide_next(cx);
        });
    }
}

/// Gives what `decide` creates its time, and what it changes its history.
fn own_change(decide: impl FnOnce(&Catalog) -> Decision + Send + 'static) -> Decide {
    Box::new(|catalog, now| {
        let Some(mut entry) = decide(catalog)? else { return Ok(Vec::new()) };
        match &mut entry {
            CatalogEntry::Topic(topic) if catalog.topic_by_id(topic.id).is_none() => {
                Arc::make_mut(topic).created_at = Some(now)
            }
            CatalogEntry::Group(group) if catalog.find_group(&group.group_name).is_none() => {
                Arc::make_mut(group).created_at = Some(now)
            }
            _ => {}
        }
        catalog.with_history(entry, now.max(0).cast_unsigned())
    })
}

/// Starts to create a topic that only the broker writes to, unless it exists.
pub(in crate::broker) fn create_read_only_topic(cx: &mut Context<'_>, name: &'static str) {
    let config = TopicConfig { perm: PERM_READ, ..TopicConfig::with_queues(1) };
    let decide = move |catalog: &Catalog| match catalog.find_topic(name) {
        Some(_) => Ok(None),
        None => catalog.decide_topic(name.into(), config, None),
    };
    cx.tell(DECIDING_SHARD, |services, cx| {
        let (unheard, _) = Reply::new(DECIDING_SHARD);
        services.catalog_changes.submit(cx, own_change(decide), unheard);
    });
}

impl Broker {
    /// When this returns, every core that a client may ask next knows the change.
    pub(in crate::broker) async fn change_catalog(
        &self,
        decide: impl FnOnce(&Catalog) -> Decision + Send + 'static,
    ) -> BrokerResult<()> {
        self.submit_change(own_change(decide)).await
    }

    /// `change_catalog`, for entries that have their histories already. `decide` is given the time.
    pub(in crate::broker) async fn change_histories(
        &self,
        decide: impl FnOnce(&Catalog, u64) -> BrokerResult<Vec<CatalogEntry>> + Send + 'static,
    ) -> BrokerResult<()> {
        self.submit_change(Box::new(|catalog, now| decide(catalog, now.max(0).cast_unsigned())))
            .await
    }

    async fn submit_change(&self, decide: Decide) -> BrokerResult<()> {
        self.ask(DECIDING_SHARD, |services, cx, reply| {
            services.catalog_changes.submit(cx, decide, reply)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::shard::testing::TestShard;
    use std::pin::pin;

    #[test]
    fn changes_that_overlap_are_decided_one_after_the_other() {
        let shard = TestShard::new(&[]);
        let add_queue = || {
            shard.broker.put_topic("stock", |old| {
                Ok(TopicConfig::with_queues(old.map_or(0, TopicConfig::queues) + 1))
            })
        };
        let (mut first, mut second) = (pin!(add_queue()), pin!(add_queue()));
        assert!(
            shard.poll(first.as_mut()).is_pending() && shard.poll(second.as_mut()).is_pending()
        );

        assert_eq!((shard.finish(first), shard.finish(second)), (Ok(()), Ok(())));
        shard.restart();
        let topic = shard.broker.catalog().topic("stock").unwrap();
        assert_eq!((topic.config.queues(), topic.created_at), (2, Some(shard.broker.now().wall)));
    }
}
