//! Decides what a broker's requests change in the name server's tables. It takes the time as an
//! argument, and runs on one thread.

use super::tables::Tables;
use crate::broker::{BrokerError, BrokerResult};
use crate::cluster::listing::Listed;
use crate::model::limits;
use crate::wire::bodies::BrokerData;
use crate::wire::registration::{DataVersion, TopicTables};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

const NAME_BYTES: usize = 255;
/// RocketMQ's tools allow more logic queues than ringmq's.
const MAPPED_QUEUES: usize = 16_384;
/// This many of a mapping's queues take about the memory of one topic.
const MAPPED_QUEUES_PER_TOPIC: usize = 8;

/// Who makes a request, as it says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registrant {
    pub cluster: String,
    pub name: String,
    pub address: String,
    pub connection: u64,
    pub is_signed: bool,
}

#[derive(PartialEq, Eq)]
pub struct Registration {
    pub id: u64,
    /// Where a slave of RocketMQ copies from.
    pub ha_address: String,
    /// The silence after which it is dropped.
    pub timeout: Duration,
    /// Of the body.
    pub digest: u128,
}

struct Member {
    who: Registrant,
    registration: Registration,
    version: DataVersion,
    expires: Instant,
    /// Its topics in the tables are as its last registration has left them.
    is_untouched: bool,
}

#[derive(Default)]
pub struct Registrations {
    pub(super) tables: Tables,
    /// By address.
    members: BTreeMap<String, Member>,
    /// By broker.
    topics: BTreeMap<Arc<str>, BTreeSet<Arc<str>>>,
    weight: usize,
    /// Their topics are still in the tables. Routes leave them out meanwhile.
    departed: BTreeSet<Arc<str>>,
}

fn weight_of(listed: &Listed) -> usize {
    1 + listed.mapping.as_ref().map_or(0, |it| 2 + it.curr_id_map.len() / MAPPED_QUEUES_PER_TOPIC)
}

/// These names go into routes, and from there to terminals and logs.
fn check_text(what: &str, text: &str) -> BrokerResult<()> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic());
    match (1..=NAME_BYTES).contains(&text.len()) && is_plain {
        true => Ok(()),
        false => Err(BrokerError::BadParameter(format!(
            "{what} must have 1 to {NAME_BYTES} ASCII characters and no space, not {:?}",
            format!("{text:.80}")
        ))),
    }
}

fn read_topics(tables: TopicTables<'_>) -> BrokerResult<Vec<(Arc<str>, Listed)>> {
    let (mut mappings, mut topics) = (tables.topic_queue_mapping_info_map, Vec::new());
    for (name, row) in tables.topic_config_table {
        check_text("a topic's name", &name)?;
        let mapping = mappings.remove(&name).map(|mapping| Box::new(mapping.into_owned()));
        if let Some(mapping) = &mapping {
            let texts = [&mapping.topic, &mapping.scope, &mapping.bname];
            texts.into_iter().try_for_each(|text| check_text("a name in a mapping", text))?;
            if mapping.curr_id_map.len() > MAPPED_QUEUES {
                return Err(BrokerError::Limit {
                    what: "queues in a mapping",
                    limit: MAPPED_QUEUES,
                });
            }
        }
        let (read_queues, write_queues) = (row.read_queue_nums, row.write_queue_nums);
        let (perm, sys_flag) = (row.perm, row.topic_sys_flag);
        topics.push((name.into(), Listed { read_queues, write_queues, perm, sys_flag, mapping }));
    }
    Ok(topics)
}

impl Registrations {
    /// A broker that has signed keeps its name and its address from one that has not.
    fn check_may_change(&self, who: &Registrant) -> BrokerResult<()> {
        let namesakes = self.tables.broker(&who.name).into_iter();
        let addresses = namesakes.flat_map(|it| it.broker_addrs.values()).chain([&who.address]);
        let is_signed =
            |address: &String| self.members.get(address).is_some_and(|it| it.who.is_signed);
        match !who.is_signed && addresses.into_iter().any(is_signed) {
            true => Err(BrokerError::NoPermission(
                "a broker that has signed has this name or this address".into(),
            )),
            false => Ok(()),
        }
    }

    /// Masters repeat their registration every 30 s. Returns whether this is such a repeat, which then
    /// needs no parsing.
    pub fn renew(&mut self, who: &Registrant, registration: &Registration, now: Instant) -> bool {
        let is_same = |it: &&mut Member| {
            it.is_untouched && it.who == *who && it.registration == *registration
        };
        let member = self.members.get_mut(&who.address).filter(|_| registration.id == 0);
        member.filter(is_same).map(|member| member.expires = now + registration.timeout).is_some()
    }

    /// For a change that no registration has made.
    fn touch_topic(&mut self, broker: &Arc<str>, topic: &str, listed: Listed) {
        let master = self.tables.broker(broker).and_then(BrokerData::master);
        if let Some(member) = master.and_then(|address| self.members.get_mut(address)) {
            member.is_untouched = false;
        }
        self.put_topic(broker, topic.into(), listed);
    }

    /// Returns the address of the broker's master, and that from which a slave copies.
    pub fn register(
        &mut self,
        who: Registrant,
        registration: Registration,
        tables: TopicTables<'_>,
        now: Instant,
    ) -> BrokerResult<Option<(String, String)>> {
        check_text("clusterName", &who.cluster)?;
        check_text("brokerName", &who.name)?;
        check_text("brokerAddr", &who.address)?;
        if !registration.ha_address.is_empty() {
            check_text("haServerAddr", &registration.ha_address)?;
        }
        self.check_may_change(&who)?;
        let (version, topics) = (tables.data_version, read_topics(tables)?);
        let (name, id) = (Arc::<str>::from(&*who.name), registration.id.to_string());
        let known = self.tables.broker(&name);
        if let Some(other) = known.filter(|it| it.cluster != who.cluster) {
            let cause = format!("the cluster {} has a broker {name} already", other.cluster);
            return Err(BrokerError::BadParameter(cause));
        }
        let holder = known.and_then(|it| it.broker_addrs.get(&id)).cloned();
        let rival =
            holder.as_ref().filter(|it| **it != who.address).and_then(|it| self.members.get(it));
        if rival.is_some_and(|rival| rival.version.state_version > version.state_version) {
            // It is an old leader, and will be told at its next heartbeat that it is not registered.
            self.drop_member(&who.address);
            return Ok(None);
        }
        // RocketMQ sends a new topic alone, also to a name server that has not got the others.
        if holder.is_none() && topics.len() == 1 {
            return Err(BrokerError::NotFound(
                "a broker must first register all its topics".into(),
            ));
        }
        self.check_room(&who, &name, &topics)?;

        if self.members.get(&who.address).is_some_and(|old| old.who.name != who.name) {
            self.drop_member(&who.address);
        }
        self.remove_departed_topics();
        if let Some(holder) = holder {
            self.members.remove(&holder);
        }
        let mut broker = self.tables.broker(&name).cloned().unwrap_or_default();
        broker.broker_addrs.retain(|_, address| *address != who.address);
        broker.broker_addrs.insert(id, who.address.clone());
        let master = broker.master().filter(|_| registration.id != 0).map(String::from);
        let master = master
            .and_then(|at| Some((self.members.get(&at)?.registration.ha_address.clone(), at)));
        let broker =
            BrokerData { cluster: who.cluster.clone(), broker_name: who.name.clone(), ..broker };
        self.tables.brokers.insert(name.clone(), broker.into());
        let expires = now + registration.timeout;
        self.members.insert(
            who.address.clone(),
            Member { who, registration, version, expires, is_untouched: true },
        );
        // A slave's topics may be older than its master's. Without one, consumers can read the slave.
        if master.is_none() {
            topics.into_iter().for_each(|(topic, listed)| self.put_topic(&name, topic, listed));
        }
        Ok(master.map(|(ha_address, address)| (address, ha_address)))
    }

    fn check_room(
        &self,
        who: &Registrant,
        name: &Arc<str>,
        topics: &[(Arc<str>, Listed)],
    ) -> BrokerResult<()> {
        let limit = limits::REGISTERED_ADDRESSES;
        if self.members.len() >= limit && !self.members.contains_key(&who.address) {
            return Err(BrokerError::Limit { what: "registered addresses", limit });
        }
        let old = |topic: &Arc<str>| {
            self.tables.topics.get(&(topic.clone(), name.clone())).map_or(0, weight_of)
        };
        let growth = |(topic, listed): &(Arc<str>, Listed)| match listed.has_queues() {
            true => weight_of(listed).saturating_sub(old(topic)),
            false => 0,
        };
        let limit = limits::REGISTERED_TOPICS;
        match self.weight + topics.iter().map(growth).sum::<usize>() > limit {
            true => Err(BrokerError::Limit { what: "registered topics", limit }),
            false => Ok(()),
        }
    }

    /// One without queues is removed.
    fn put_topic(&mut self, broker: &Arc<str>, topic: Arc<str>, listed: Listed) {
        let key = (topic, broker.clone());
        let old = self.tables.topics.get(&key);
        if old == Some(&listed) || (old.is_none() && !listed.has_queues()) {
            return;
        }
        self.weight -= old.map_or(0, weight_of);
        let own = self.topics.entry(broker.clone()).or_default();
        if listed.has_queues() {
            self.weight += weight_of(&listed);
            own.insert(key.0.clone());
            self.tables.topics.insert(key, listed);
        } else {
            own.remove(&key.0);
            self.tables.topics.remove(&key);
        }
    }

    /// For RocketMQ's brokers, which may send a new topic in a request of its own.
    pub fn register_topic(
        &mut self,
        who: &Registrant,
        topic: &str,
        listed: Listed,
    ) -> BrokerResult<()> {
        check_text("a topic's name", topic)?;
        self.check_may_change(who)?;
        let name = self.tables.brokers.get_key_value(&*who.name).map(|found| found.0.clone());
        let name =
            name.ok_or_else(|| BrokerError::NotFound("the broker is not registered".into()))?;
        self.check_room(who, &name, &[(topic.into(), listed.clone())])?;
        self.touch_topic(&name, topic, listed);
        Ok(())
    }

    /// Returns the version that the broker has last registered, if it is registered.
    pub fn heartbeat(
        &mut self,
        who: &Registrant,
        now: Instant,
    ) -> BrokerResult<Option<DataVersion>> {
        self.check_may_change(who)?;
        let member = self.members.get_mut(&who.address).filter(|it| it.who.cluster == who.cluster);
        Ok(member.map(|member| {
            member.expires = now + member.registration.timeout;
            member.version
        }))
    }

    pub fn unregister(&mut self, who: &Registrant) -> BrokerResult<()> {
        self.check_may_change(who)?;
        if self.members.get(&who.address).is_some_and(|member| member.who.name == who.name) {
            self.drop_member(&who.address);
        }
        Ok(())
    }

    pub fn disconnect(&mut self, connection: u64) {
        self.drop_members("its connection has closed", |member| {
            member.who.connection == connection
        });
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.drop_members("it has fallen silent", |member| member.expires <= now);
    }

    /// For a time in which this process has not run, and so could hear nobody.
    pub(super) fn extend_all(&mut self, by: Duration) {
        self.members.values_mut().for_each(|member| member.expires += by);
    }

    fn drop_members(&mut self, cause: &str, is_gone: impl Fn(&Member) -> bool) {
        let gone = self.members.values().filter(|member| is_gone(member));
        for Registrant { name, address, .. } in gone.map(|it| it.who.clone()).collect::<Vec<_>>() {
            tracing::warn!(broker = name, address, "a broker leaves the routes: {cause}");
            self.drop_member(&address);
        }
    }

    fn drop_member(&mut self, address: &str) {
        let Some(Member { who, .. }) = self.members.remove(address) else { return };
        let Some((name, broker)) = self.tables.brokers.remove_with_key(&*who.name) else { return };
        let mut broker = Arc::unwrap_or_clone(broker);
        broker.broker_addrs.retain(|_, held| held != address);
        if broker.broker_addrs.is_empty() {
            self.tables.unwritable.remove(&name);
            self.departed.insert(name);
        } else {
            self.tables.brokers.insert(name, broker.into());
        }
    }

    /// This takes long for a large broker, so the tables are published before it.
    pub(super) fn remove_departed_topics(&mut self) {
        for broker in std::mem::take(&mut self.departed) {
            for topic in self.topics.remove(&broker).unwrap_or_default() {
                let removed = self.tables.topics.remove(&(topic, broker.clone()));
                self.weight -= removed.as_ref().map_or(0, weight_of);
            }
        }
    }

    /// On the brokers of one cluster, or of all.
    pub fn delete_route(&mut self, topic: &str, cluster: Option<&str>) {
        let is_meant = |name: &&Arc<str>| {
            self.tables
                .broker(name)
                .is_some_and(|it| cluster.is_none_or(|meant| meant == it.cluster))
        };
        let brokers = self.tables.entries_of(topic).map(|entry| entry.0).filter(is_meant);
        for broker in brokers.cloned().collect::<Vec<_>>() {
            self.touch_topic(&broker, topic, Listed::default());
        }
    }

    /// It holds until the broker leaves. Returns how many topics the broker has.
    pub fn set_writable(&mut self, broker: &str, is_writable: bool) -> usize {
        match is_writable {
            true => self.tables.unwritable.remove(broker),
            false => self.tables.unwritable.insert(broker.into()),
        };
        self.topics.get(broker).map_or(0, BTreeSet::len)
    }

    pub fn tables(&self) -> &Tables {
        &self.tables
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::registration::TopicRow;

    const TIMEOUT: Duration = Duration::from_secs(4);

    fn who(address: &str) -> Registrant {
        let (cluster, name, connection) = ("c".into(), "b".into(), address.len() as u64);
        Registrant { cluster, name, address: address.into(), connection, is_signed: true }
    }

    fn register(
        all: &mut Registrations,
        who: Registrant,
        [id, term]: [u64; 2],
        now: Instant,
    ) -> bool {
        let row = || TopicRow { read_queue_nums: 1 + id as u32, ..TopicRow::default() };
        let tables = TopicTables {
            data_version: DataVersion { state_version: term, ..DataVersion::default() },
            topic_config_table: [("t".into(), row()), ("u".into(), row())].into(),
            ..TopicTables::default()
        };
        all.register(who, registration(id, 0), tables, now).is_ok()
    }

    fn registration(id: u64, digest: u128) -> Registration {
        Registration { id, ha_address: String::new(), timeout: TIMEOUT, digest }
    }

    #[test]
    fn a_registration_is_a_repeat_only_if_it_would_change_no_route() {
        let (mut all, now) = (Registrations::default(), Instant::now());
        register(&mut all, who("x"), [0, 0], now);
        assert!(all.renew(&who("x"), &registration(0, 0), now + TIMEOUT / 2));
        all.expire(now + TIMEOUT);
        assert_eq!(shown(&all), "0=x 1");
        assert!(!all.renew(&who("x"), &registration(0, 1), now));
        all.delete_route("t", None);
        assert!(!all.renew(&who("x"), &registration(0, 0), now));
    }

    fn shown(all: &Registrations) -> String {
        let route = all.tables.route("t");
        let addresses = route.broker_datas.iter().flat_map(|it| &it.broker_addrs);
        let queues = route.queue_datas.iter().map(|it| it.read_queue_nums.to_string());
        Vec::from_iter(addresses.map(|(id, at)| format!("{id}={at}")).chain(queues)).join(" ")
    }

    #[test]
    fn a_newer_leader_takes_id_0_and_an_older_one_cannot_take_it_back() {
        let (mut all, now) = (Registrations::default(), Instant::now());
        register(&mut all, who("x"), [0, 2], now);
        register(&mut all, who("yy"), [2, 2], now);
        assert_eq!(shown(&all), "0=x 2=yy 1");
        register(&mut all, who("yy"), [0, 3], now);
        register(&mut all, who("x"), [0, 2], now);
        assert_eq!((shown(&all), all.heartbeat(&who("x"), now)), ("0=yy 1".into(), Ok(None)));

        assert!(!register(&mut all, Registrant { is_signed: false, ..who("zzz") }, [0, 9], now));
        all.disconnect(who("x").connection);
        assert_eq!(shown(&all), "0=yy 1");
    }

    #[test]
    fn a_broker_that_falls_silent_leaves_with_all_its_topics() {
        let (mut all, now) = (Registrations::default(), Instant::now());
        register(&mut all, who("x"), [0, 0], now);
        all.heartbeat(&who("x"), now + TIMEOUT / 2).unwrap();
        all.expire(now + TIMEOUT);
        assert_eq!(shown(&all), "0=x 1");
        all.expire(now + 2 * TIMEOUT);
        assert_eq!(shown(&all), "");
        all.remove_departed_topics();
        assert_eq!((all.weight, all.tables.topics.len(), all.topics.len()), (0, 0, 0));
    }
}
