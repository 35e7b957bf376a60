//! Which changes to a static topic's mapping are taken.
//!
//! An open link never changes its place or its first offset, and a queue's leader only moves forward, so
//! that a tool with an old picture cannot lift a fence.

use super::definitions::{Topic, TopicConfig};
use crate::broker::static_topics::is_measured;
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::mapping::{Chain, Link, Mapping};
use crate::model::{QueueId, UnixMillis, limits, names};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Leaves room for sums within the `long` that clients read.
const HIGHEST_OFFSET: u64 = 1 << 61;

type Checked = Result<(), String>;

fn require(holds: bool, fault: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(fault()) }
}

fn check_name(what: &str, name: &str) -> Checked {
    let limit = limits::BROKER_NAME_IN_LINK_BYTES;
    require((1..=limit).contains(&name.len()), || format!("a {what} has 1 to {limit} bytes"))
}

fn check_chain(chain: &Chain) -> Checked {
    let limit = limits::LINKS_PER_CHAIN;
    require(!chain.0.is_empty(), || "a chain needs links".into())?;
    require(chain.0.len() <= limit, || format!("a chain has at most {limit} links"))?;
    for link in &chain.0 {
        check_name("broker's name", &link.broker)?;
        let highest = link.start().0.max(link.length.unwrap_or(0));
        require(highest <= HIGHEST_OFFSET, || format!("an offset is above {HIGHEST_OFFSET}"))?;
    }
    let is_placed =
        chain.0[0].first.is_some() && chain.earlier().iter().all(|it| it.first.is_some());
    require(is_placed, || "only a link that ends a longer chain may lack a logicOffset".into())?;
    chain.0.windows(2).try_for_each(|pair| {
        let end = pair[0].start().0 + pair[0].length.unwrap_or(0);
        let rises = pair[0].generation < pair[1].generation
            && pair[1].first.is_none_or(|first| end < first.0);
        require(rises, || "generations and offsets must rise from link to link".into())
    })
}

fn check(mapping: &Mapping, config: &TopicConfig) -> Checked {
    check_name("scope", &mapping.scope)?;
    let limit = limits::LOGIC_QUEUES;
    require((1..=limit).contains(&mapping.queues), || {
        format!("a static topic has 1 to {limit} logic queues, not {}", mapping.queues)
    })?;
    let limit = limits::LINKS_PER_TOPIC;
    require(mapping.links().count() <= limit, || {
        format!("a topic has at most {limit} links here")
    })?;
    require(config.read_queues == config.write_queues, || {
        "a static topic has as many read queues as write queues".into()
    })?;
    for (&id, chain) in &mapping.chains {
        require(id < mapping.queues, || format!("there is no logic queue {id}"))?;
        check_chain(chain).map_err(|fault| format!("logic queue {id}: {fault}"))?;
    }
    let mut used = BTreeSet::new();
    for Link { queue, .. } in mapping.links().filter(|link| link.broker == mapping.broker) {
        require(queue.0 < config.queues(), || format!("there is no physical queue {queue}"))?;
        require(used.insert(queue), || format!("two links share the physical queue {queue}"))?;
    }
    Ok(())
}

impl Topic {
    /// What the code that reads a stored mapping relies on. No limit is checked, since a later
    /// version may have lowered it.
    pub(super) fn has_usable_mapping(&self) -> bool {
        self.mapping.as_ref().is_none_or(|mapping| {
            let mut own = mapping.links().filter(|link| link.broker == mapping.broker);
            mapping.chains.values().all(|chain| !chain.0.is_empty())
                && own.all(|link| link.queue.0 < self.config.queues())
        })
    }
}

/// Checks that `new` follows from `old`, and gives it what this broker has learnt meanwhile.
fn follow_chain(old: &Chain, new: &mut Chain, here: &str, has_same_epoch: bool) -> Checked {
    let (old_leader, new_leader) = (old.last().generation, new.last().generation);
    require(new_leader >= old_leader, || "it has moved on since".into())?;
    require(new_leader == old_leader || !has_same_epoch, || "a move needs a new epoch".into())?;
    let known = |link: &Link| old.0.iter().find(|it| it.generation == link.generation);
    // What was dropped stays dropped.
    new.0.retain(|link| link.generation > old_leader || known(link).is_some());
    for link in &mut new.0 {
        let Some(known) = known(link) else { continue };
        // A move that was begun here has been overtaken by one to another broker.
        if known.first.is_none()
            && link.first.is_some()
            && ![here, &known.broker].contains(&&*link.broker)
        {
            continue;
        }
        // A link that has not been opened may still get another physical queue.
        let is_in_place = known.first.is_none()
            || (known.queue == link.queue && link.first.is_none_or(|_| link.first == known.first));
        require(known.broker == link.broker && is_in_place, || {
            format!("the link of generation {} cannot change", link.generation)
        })?;
        link.first = known.first.or(link.first);
        link.length = known.length.or(link.length);
        link.opened_at = known.opened_at.or(link.opened_at);
    }
    Ok(())
}

fn follow(old: &Mapping, new: &mut Mapping) -> Checked {
    require(new.epoch >= old.epoch, || format!("epoch {} is below {}", new.epoch, old.epoch))?;
    require(new.scope == old.scope, || "the scope cannot change".into())?;
    require(new.queues >= old.queues, || "the count of logic queues cannot fall".into())?;
    let has_same_epoch = new.epoch == old.epoch;
    old.chains.iter().try_for_each(|(id, chain)| {
        match new.chains.get_mut(id) {
            Some(new) => follow_chain(chain, new, &old.broker, has_same_epoch),
            None => require(!has_same_epoch, || "it is missing, with the same epoch".into()),
        }
        .map_err(|fault| format!("logic queue {id}: {fault}"))
    })
}

/// Notes the queues that the broker begins to lead.
fn open_links(old: Option<&Mapping>, new: &mut Mapping, now: UnixMillis) {
    let led_before: BTreeSet<QueueId> =
        old.into_iter().flat_map(Mapping::led).map(|(_, chain)| chain.last().queue).collect();
    new.awaiting_offsets = old.map(|old| old.awaiting_offsets.clone()).unwrap_or_default();
    for chain in new.chains.values_mut().filter(|chain| chain.is_led_by(&new.broker)) {
        let queue = chain.last().queue;
        if chain.earlier().is_empty() {
            new.awaiting_offsets.remove(&queue);
        } else if !led_before.contains(&queue) {
            new.awaiting_offsets.insert(queue);
            // Apache RocketMQ notes no such time for its own links.
            for link in &mut chain.0[1..] {
                link.opened_at.get_or_insert(now);
            }
        } else if !is_measured(chain) {
            // A forced mapping has wiped a length, and only a takeover fetches it.
            new.awaiting_offsets.insert(queue);
        }
    }
}

fn decide(
    old: Option<&Topic>,
    config: &TopicConfig,
    mut new: Mapping,
    is_forced: bool,
    now: UnixMillis,
) -> Result<Mapping, String> {
    let old_mapping = old.and_then(|old| old.mapping.as_deref());
    if let Some(old) = old {
        let mapping = old_mapping.ok_or("a plain topic of this name exists")?;
        require(config.queues() >= old.config.queues(), || {
            "the count of physical queues cannot fall".into()
        })?;
        if !is_forced {
            follow(mapping, &mut new)?;
        }
        for (&id, chain) in &mapping.chains {
            new.chains.entry(id).or_insert_with(|| chain.clone());
        }
    }
    check(&new, config)?;
    open_links(old_mapping, &mut new, now);
    Ok(new)
}

impl Broker {
    /// Creates or changes a static topic. When this returns, no queue that the broker has stopped
    /// leading gains another message. `is_forced` skips the comparison with the present mapping.
    pub async fn put_static_topic(
        &self,
        name: &str,
        configure: impl FnOnce(Option<&TopicConfig>) -> BrokerResult<TopicConfig> + Send + 'static,
        mapping: Mapping,
        is_forced: bool,
    ) -> BrokerResult<()> {
        names::check_topic(name)?;
        let (settings, now) = (self.settings(), self.now().wall);
        if names::is_reserved_topic(name)
            || names::takes_failed_messages(name)
            || settings.provides_topic(name)
        {
            return Err(BrokerError::NoPermission(format!("topic {name:?} cannot be static")));
        }
        if mapping.broker != settings.broker_name {
            return Err(BrokerError::BadParameter(format!(
                "the mapping is for broker {:.127}, and this is {}",
                mapping.broker, settings.broker_name
            )));
        }
        let name = Arc::<str>::from(name);
        self.change_catalog(move |catalog| {
            let old = catalog.find_topic(&name).map(|old| &**old);
            let config = configure(old.map(|old| &old.config))?;
            let mapping = decide(old, &config, mapping, is_forced, now).map_err(|fault| {
                BrokerError::BadParameter(format!("the mapping of {name:?} is refused: {fault}"))
            })?;
            catalog.decide_topic(name, config, Some(Arc::new(mapping)))
        })
        .await
    }

    /// Stores what the broker itself has learnt of a topic's links.
    pub(in crate::broker) async fn amend_mapping(
        &self,
        topic: &Topic,
        amend: impl FnOnce(&mut Mapping) + Send + 'static,
    ) -> BrokerResult<()> {
        let id = topic.id;
        self.change_catalog(move |catalog| {
            let Some(topic) = catalog.topic_by_id(id) else { return Ok(None) };
            let Some(mut mapping) = topic.mapping.as_deref().cloned() else { return Ok(None) };
            amend(&mut mapping);
            check(&mapping, &topic.config).map_err(BrokerError::BadParameter)?;
            catalog.decide_topic(topic.name.clone(), topic.config.clone(), Some(Arc::new(mapping)))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_stored_mapping_needs_links_and_their_physical_queues() {
        let link = |broker, queue| json!({ "generation": 0, "broker": broker, "queue": queue, "first": 0 });
        let chains =
            [json!([link("a", 0)]), json!([link("b", 1)]), json!([link("a", 1)]), json!([])];
        let is_usable = chains.map(|chain| {
            let mapping = json!({
                "broker": "a", "scope": "s", "epoch": 1, "queues": 1,
                "chains": { "0": chain }, "awaiting_offsets": [],
            });
            let config = TopicConfig::with_queues(1);
            let topic = json!({ "id": 1, "name": "ledger", "config": config, "mapping": mapping });
            serde_json::from_value::<Topic>(topic).unwrap().has_usable_mapping()
        });
        assert_eq!(is_usable, [true, true, false, false]);
    }
}
