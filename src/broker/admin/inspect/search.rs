//! Finds the records that one message has left in the log.

use crate::broker::catalog::Topic;
use crate::broker::produce::timers::TIMER;
use crate::broker::produce::transactions::HALF;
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
pub(super) struct FoundRecord {
    pub topic: Arc<Topic>,
    pub position: LogPosition,
    pub kind: EntryKind,
    /// It is a timer or a half message that still waits.
    pub is_open: bool,
    pub due: Option<UnixMillis>,
    half_position: LogPosition,
    pub bytes: Bytes,
}

impl FoundRecord {
    pub fn record(&self) -> Record<'_> {
        Record::decode(&self.bytes).expect("it is made only of a record that decodes")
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
                HALF => self.half_position == earlier.position,
                TIMER => !earlier.is_open && self.due == earlier.due,
                _ => false,
            }
    }
}

type FoundRecords = BTreeMap<LogPosition, FoundRecord>;

impl Broker {
    /// The kind is a guess for a record with a due time. A deleted topic's records are left out.
    fn found(&self, bytes: Bytes) -> Option<FoundRecord> {
        let record = Record::decode(&bytes)?;
        let topic = self.catalog().find_topic(record.topic)?.clone();
        let is_half = record.sys_flag & sys_flag::TRANSACTION_MASK == sys_flag::PREPARED;
        let kind = if is_half { HALF } else { EntryKind::MESSAGE };
        let due = record.property(DUE_AT).and_then(|due| due.parse().ok());
        let (position, half_position) = (record.stamp.position, record.half_position);
        Some(FoundRecord { topic, position, kind, is_open: false, due, half_position, bytes })
    }

    async fn found_at(&self, position: LogPosition) -> BrokerResult<Option<FoundRecord>> {
        match self.record_at(position).await {
            Ok(found) => {
                Ok(self.found(found.record).map(|it| FoundRecord { kind: found.kind, ..it }))
            }
            Err(BrokerError::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn found_by_offset_id(&self, id: &str) -> BrokerResult<Option<FoundRecord>> {
        let Some(position) = offset_id::position_of(id) else { return Ok(None) };
        // A unique key looks the same, and may end in a position by chance.
        Ok(self.found_at(position).await?.filter(|found| {
            offset_id::text(found.record().store_host, position).eq_ignore_ascii_case(id)
        }))
    }

    /// Adds the newest records with the key. Returns whether it stopped short of older ones.
    async fn search(
        &self,
        key: &str,
        topic: TopicId,
        into: &mut FoundRecords,
    ) -> BrokerResult<bool> {
        let (max_messages, max_bytes) = (RECORDS_PER_SEARCH, BYTES_PER_SEARCH);
        let query = KeyQuery {
            topic,
            key: key.into(),
            stored: 0..=UnixMillis::MAX,
            max_messages,
            max_bytes,
        };
        let is_asked =
            |shard: &ShardId| topic == TopicId::EVERY_SHARD || *shard == self.owner_of(topic);
        let mut is_cut = false;
        for shard in self.layout().all().filter(is_asked) {
            let query = query.clone();
            let found = self.read_on(shard, move |_, cx| cx.store.find_by_key(query, None)).await?;
            is_cut |= found.len() >= max_messages
                || found.iter().map(Bytes::len).sum::<usize>() >= max_bytes;
            for stored in found.into_iter().filter_map(|record| self.found(record)) {
                into.entry(stored.position).or_insert(stored);
            }
            while into.values().map(|stored| stored.bytes.len()).sum::<usize>() > 2 * max_bytes {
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
    ) -> BrokerResult<(Vec<FoundRecord>, bool)> {
        let (mut hits, mut is_cut) = (FoundRecords::new(), false);
        if let Some(found) = self.found_by_offset_id(id).await? {
            hits.insert(found.position, found);
        } else {
            is_cut = self.search(id, TopicId::EVERY_SHARD, &mut hits).await?;
        }
        if let Some(topic) = topic.filter(|_| is_cut) {
            is_cut = self.search(id, topic.id, &mut hits).await?;
        }
        // A trace message has the keys of the messages that it reports on.
        let is_wanted = |hit: &FoundRecord| match topic {
            Some(topic) => hit.topic.id == topic.id,
            None => {
                &*hit.topic.name != names::TRACE_TOPIC
                    || hit.record().property(UNIQUE_KEY) == Some(id)
            }
        };
        Ok((hits.into_values().filter(is_wanted).collect(), is_cut))
    }

    /// Every record of the hit's message, oldest first.
    pub(super) async fn records_of(&self, hit: FoundRecord) -> BrokerResult<Vec<FoundRecord>> {
        let key = hit.record().property(UNIQUE_KEY).map(String::from);
        let mut found = FoundRecords::from([(hit.position, hit)]);
        self.search_unique(key.as_deref(), &mut found).await?;
        let mut records = Vec::new();
        self.confirm(&found, &mut records).await?;
        let is_ended = |stored: &FoundRecord| records.iter().any(|later| later.ends(stored));
        if records.iter().any(|it| it.kind != EntryKind::MESSAGE && !it.is_open && !is_ended(it)) {
            // Its wait may have ended since the search, and then it was not taken back.
            self.search_unique(key.as_deref(), &mut found).await?;
            self.confirm(&found, &mut records).await?;
        }
        records.sort_unstable_by_key(|stored| stored.position);
        Ok(records)
    }

    async fn search_unique(&self, key: Option<&str>, found: &mut FoundRecords) -> BrokerResult<()> {
        let Some(key) = key else { return Ok(()) };
        let mut with_key = FoundRecords::new();
        let is_cut = self.search(key, TopicId::EVERY_SHARD, &mut with_key).await?;
        with_key.retain(|_, stored| stored.record().property(UNIQUE_KEY) == Some(key));
        found.append(&mut with_key);
        // Many large retries can crowd out the message itself.
        let origin = found.values().find_map(|it| it.record().property(ORIGIN_MESSAGE_ID));
        if let Some(origin) = origin.filter(|_| is_cut).map(String::from) {
            found.extend(self.found_by_offset_id(&origin).await?.map(|it| (it.position, it)));
        }
        Ok(())
    }

    /// Adds those of `found` that are new, each with its true kind and state.
    async fn confirm(
        &self,
        found: &FoundRecords,
        records: &mut Vec<FoundRecord>,
    ) -> BrokerResult<()> {
        for guess in found.values() {
            if records.iter().any(|known| known.position == guess.position) {
                continue;
            }
            // Only the entry tells a timer from its release, and a topic from a deleted namesake.
            let Some(mut stored) = self.found_at(guess.position).await? else { continue };
            stored.bytes = guess.bytes.clone();
            if stored.kind != EntryKind::MESSAGE {
                let (owner, asked) = (self.owner_of(stored.topic.id), stored.clone());
                stored.is_open = self
                    .query(owner, move |services, cx| Ok(super::is_open(services, cx, &asked)))
                    .await?;
            }
            records.push(stored);
            self.next_turn().await;
        }
        Ok(())
    }
}
