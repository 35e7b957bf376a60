//! Finds the records that one message has left in the log.

use crate::broker::apply::kinds;
use crate::broker::catalog::Topic;
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::{LogPosition, ShardId, TopicId, UnixMillis, names};
use crate::store::{EntryKind, KeyQuery};
use crate::wire::offset_id;
use crate::wire::properties::{DUE_AT, ORIGIN_MESSAGE_ID, UNIQUE_KEY};
use crate::wire::record::{Record, sys_flag};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::sync::Arc;

const RECORDS_PER_SEARCH: usize = 512;
const BYTES_PER_SEARCH: usize = 16 << 20;

/// One record of a message.
#[derive(Clone)]
pub(super) struct Trace {
    pub topic: Arc<Topic>,
    pub position: LogPosition,
    pub kind: EntryKind,
    /// It is a timer or a half message that still waits.
    pub is_open: bool,
    pub due: Option<UnixMillis>,
    half_position: LogPosition,
    pub bytes: Bytes,
}

impl Trace {
    pub fn record(&self) -> Record<'_> {
        Record::decode(&self.bytes).expect("a trace is made only of a record that decodes")
    }

    /// The group whose retry or dead-letter topic holds it.
    pub fn group(&self) -> Option<&str> {
        let prefixes = [names::RETRY_PREFIX, names::DEAD_LETTER_PREFIX];
        prefixes.into_iter().find_map(|prefix| self.topic.name.strip_prefix(prefix))
    }

    pub fn is_copy(&self) -> bool {
        self.group().is_some() || &*self.topic.name == names::UNSETTLED_TOPIC
    }

    /// Whether this is what a timer or a half message became.
    pub fn ends(&self, earlier: &Self) -> bool {
        self.kind == EntryKind::MESSAGE
            && self.position > earlier.position
            && match earlier.kind {
                kinds::HALF => self.half_position == earlier.position,
                kinds::TIMER => !earlier.is_open && self.due == earlier.due,
                _ => false,
            }
    }
}

type Traces = BTreeMap<LogPosition, Trace>;

impl Broker {
    /// The kind is a guess for a record with a due time. A deleted topic's records are left out.
    fn trace(&self, bytes: Bytes) -> Option<Trace> {
        let record = Record::decode(&bytes)?;
        let topic = self.catalog().find_topic(record.topic)?.clone();
        let is_half = record.sys_flag & sys_flag::TRANSACTION_MASK == sys_flag::PREPARED;
        let kind = if is_half { kinds::HALF } else { EntryKind::MESSAGE };
        let due = record.property(DUE_AT).and_then(|due| due.parse().ok());
        let (position, half_position) = (record.stamp.position, record.half_position);
        Some(Trace { topic, position, kind, is_open: false, due, half_position, bytes })
    }

    async fn trace_at(&self, position: LogPosition) -> BrokerResult<Option<Trace>> {
        match self.record_at(position).await {
            Ok(found) => Ok(self.trace(found.record).map(|it| Trace { kind: found.kind, ..it })),
            Err(BrokerError::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn trace_by_offset_id(&self, id: &str) -> BrokerResult<Option<Trace>> {
        let Some(position) = offset_id::position_of(id) else { return Ok(None) };
        // A unique key looks the same, and may end in a position by chance.
        Ok(self.trace_at(position).await?.filter(|found| {
            offset_id::text(found.record().store_host, position).eq_ignore_ascii_case(id)
        }))
    }

    /// Adds the newest records with the key. Returns whether it stopped short of older ones.
    async fn search(&self, key: &str, topic: TopicId, into: &mut Traces) -> BrokerResult<bool> {
        let (max_messages, max_bytes) = (RECORDS_PER_SEARCH, BYTES_PER_SEARCH);
        let stored = 0..=UnixMillis::MAX;
        let query = KeyQuery { topic, key: key.into(), stored, max_messages, max_bytes };
        let is_asked =
            |shard: &ShardId| topic == TopicId::EVERY_SHARD || *shard == self.owner_of(topic);
        let mut is_cut = false;
        for shard in (0..self.shard_count()).map(ShardId).filter(is_asked) {
            let query = query.clone();
            let found =
                self.read_on(shard, move |it| it.store.find_by_key(query.clone(), None)).await?;
            is_cut |= found.len() >= max_messages
                || found.iter().map(Bytes::len).sum::<usize>() >= max_bytes;
            for trace in found.into_iter().filter_map(|record| self.trace(record)) {
                into.entry(trace.position).or_insert(trace);
            }
            while into.values().map(|trace| trace.bytes.len()).sum::<usize>() > 2 * max_bytes {
                is_cut |= into.pop_first().is_some();
            }
        }
        Ok(is_cut)
    }

    /// The records that the id names, oldest first, and whether older ones were left out.
    pub(super) async fn find_hits(
        &self,
        id: &str,
        topic: Option<&Topic>,
    ) -> BrokerResult<(Vec<Trace>, bool)> {
        let (mut hits, mut is_cut) = (Traces::new(), false);
        if let Some(found) = self.trace_by_offset_id(id).await? {
            hits.insert(found.position, found);
        } else {
            is_cut = self.search(id, TopicId::EVERY_SHARD, &mut hits).await?;
        }
        if let Some(topic) = topic.filter(|_| is_cut) {
            is_cut = self.search(id, topic.id, &mut hits).await?;
        }
        // A trace message has the keys of the messages that it reports on.
        let is_wanted = |hit: &Trace| match topic {
            Some(topic) => hit.topic.id == topic.id,
            None => {
                &*hit.topic.name != names::TRACE_TOPIC
                    || hit.record().property(UNIQUE_KEY) == Some(id)
            }
        };
        Ok((hits.into_values().filter(is_wanted).collect(), is_cut))
    }

    /// Every record of the hit's message, oldest first.
    pub(super) async fn traces_of(&self, hit: Trace) -> BrokerResult<Vec<Trace>> {
        let key = hit.record().property(UNIQUE_KEY).map(String::from);
        let mut found = Traces::from([(hit.position, hit)]);
        self.search_unique(key.as_deref(), &mut found).await?;
        let mut traces = Vec::new();
        self.confirm(&found, &mut traces).await?;
        let is_ended = |trace: &Trace| traces.iter().any(|later| later.ends(trace));
        if traces.iter().any(|it| it.kind != EntryKind::MESSAGE && !it.is_open && !is_ended(it)) {
            // Its wait may have ended since the search, and then it was not taken back.
            self.search_unique(key.as_deref(), &mut found).await?;
            self.confirm(&found, &mut traces).await?;
        }
        traces.sort_unstable_by_key(|trace| trace.position);
        Ok(traces)
    }

    async fn search_unique(&self, key: Option<&str>, found: &mut Traces) -> BrokerResult<()> {
        let Some(key) = key else { return Ok(()) };
        let mut with_key = Traces::new();
        let is_cut = self.search(key, TopicId::EVERY_SHARD, &mut with_key).await?;
        with_key.retain(|_, trace| trace.record().property(UNIQUE_KEY) == Some(key));
        found.append(&mut with_key);
        // Many large retries can crowd out the message itself.
        let origin = found.values().find_map(|it| it.record().property(ORIGIN_MESSAGE_ID));
        if let Some(origin) = origin.filter(|_| is_cut).map(String::from) {
            found.extend(self.trace_by_offset_id(&origin).await?.map(|it| (it.position, it)));
        }
        Ok(())
    }

    /// Adds those of `found` that are new, each with its true kind and state.
    async fn confirm(&self, found: &Traces, traces: &mut Vec<Trace>) -> BrokerResult<()> {
        for guess in found.values() {
            if traces.iter().any(|known| known.position == guess.position) {
                continue;
            }
            // Only the entry tells a timer from its release, and a topic from a deleted namesake.
            let Some(mut trace) = self.trace_at(guess.position).await? else { continue };
            trace.bytes = guess.bytes.clone();
            if trace.kind != EntryKind::MESSAGE {
                let (owner, asked) = (self.owner_of(trace.topic.id), trace.clone());
                trace.is_open = self.query(owner, move |shard| Ok(shard.is_open(&asked))).await?;
            }
            traces.push(trace);
            self.next_turn().await;
        }
        Ok(())
    }
}
