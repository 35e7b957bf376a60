//! Finds the records that one message has left in the log.

use super::READ;
use crate::broker::access::{Principal, Resource};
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
/// A caller who may read more topics than this has to name one, if others crowd out the key.
const TOPICS_SEARCHED_ALONE: usize = 64;
const TOPICS_PER_TURN: usize = 512;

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

    /// The group whose retry, replay or dead-letter topic holds it.
    pub fn group(&self) -> Option<&str> {
        let name = &self.topic.name;
        names::group_of_retries(name).or(name.strip_prefix(names::DEAD_LETTER_PREFIX))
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

    pub(super) async fn found_by_offset_id(&self, id: &str) -> BrokerResult<Option<FoundRecord>> {
        let Some(position) = offset_id::position_of(id) else { return Ok(None) };
        // A unique key looks the same, and may end in a position by chance.
        Ok(self.found_at(position).await?.filter(|found| {
            offset_id::text(found.record().store_host, position).eq_ignore_ascii_case(id)
        }))
    }

    /// Adds those of the newest records with the key that are wanted. Returns whether it stopped
    /// short of older ones.
    async fn search(
        &self,
        key: &str,
        topic: TopicId,
        is_wanted: impl Fn(&FoundRecord) -> bool,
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
            for stored in found.into_iter().filter_map(|it| self.found(it)).filter(&is_wanted) {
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
        caller: &Principal,
    ) -> BrokerResult<(Vec<FoundRecord>, bool)> {
        if let Some(found) = self.found_by_offset_id(id).await? {
            let is_wanted = topic.is_none_or(|topic| topic.id == found.topic.id);
            return Ok((Vec::from_iter(is_wanted.then_some(found)), false));
        }
        let (hits, is_cut) = self.find_key(id, topic, caller).await?;
        // Clients write ids in upper-case hexadecimal, and logs and people often change the case.
        let upper = id.to_ascii_uppercase();
        if hits.is_empty() && upper != id && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let (mut hits, is_upper_cut) = self.find_key(&upper, topic, caller).await?;
            hits.retain(|hit| hit.record().property(UNIQUE_KEY) == Some(&upper));
            return Ok((hits, is_cut || is_upper_cut));
        }
        Ok((hits, is_cut))
    }

    async fn find_key(
        &self,
        key: &str,
        topic: Option<&Topic>,
        caller: &Principal,
    ) -> BrokerResult<(Vec<FoundRecord>, bool)> {
        let is_wanted = |hit: &FoundRecord| match topic {
            Some(topic) => hit.topic.id == topic.id,
            None if !caller.may(READ, Resource::Topic(&hit.topic.name)) => false,
            // A trace message has the keys of the messages that it reports on.
            None => {
                &*hit.topic.name != names::TRACE_TOPIC
                    || hit.record().property(UNIQUE_KEY) == Some(key)
            }
        };
        let mut hits = FoundRecords::new();
        let mut is_cut = self.search(key, TopicId::EVERY_SHARD, is_wanted, &mut hits).await?;
        // Other topics' messages may have crowded out the wanted ones.
        let alone = match topic {
            Some(topic) if is_cut => Some(vec![topic.id]),
            None if is_cut && hits.len() < super::REPORTS => self.few_readable_topics(caller).await,
            _ => None,
        };
        if let Some(topics) = alone {
            is_cut = false;
            for topic in topics {
                is_cut |= self.search(key, topic, is_wanted, &mut hits).await?;
            }
        }
        Ok((hits.into_values().collect(), is_cut))
    }

    /// `None` if they are too many to search one by one.
    async fn few_readable_topics(&self, caller: &Principal) -> Option<Vec<TopicId>> {
        let mut readable = Vec::new();
        for some in self.all_topics().await.chunks(TOPICS_PER_TURN) {
            let allowed = some.iter().filter(|it| caller.may(READ, Resource::Topic(&it.name)));
            readable.extend(allowed.map(|topic| topic.id));
            if readable.len() > TOPICS_SEARCHED_ALONE {
                return None;
            }
            self.next_turn().await;
        }
        Some(readable)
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
        let is_cut = self.search(key, TopicId::EVERY_SHARD, |_| true, &mut with_key).await?;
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
