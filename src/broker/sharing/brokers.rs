//! The brokers that a cluster remembers, also while they are down.

use super::history::History;
use super::table::{Key, Kind};
use crate::broker::catalog::Catalog;
use crate::broker::{Broker, BrokerResult};
use crate::wire::sharing::KnownBroker;
use serde_json::{Value, json};

fn read(key: &Key, history: &History) -> Option<KnownBroker> {
    let fields = Value::Object(history.fields()?.into_iter().collect());
    Some(KnownBroker { name: key.name.to_string(), ..serde_json::from_value(fields).ok()? })
}

impl Catalog {
    /// In the order of their names.
    pub fn known_brokers(&self) -> impl Iterator<Item = KnownBroker> {
        self.histories()
            .existing(Kind::Broker, String::new())
            .filter_map(|(key, history)| read(key, history))
    }

    pub fn known_broker(&self, name: &str) -> Option<KnownBroker> {
        let key = Key::new(Kind::Broker, name);
        read(&key, self.histories().get(&key)?)
    }

    /// Whether the cluster knows the broker as one of ringmq's.
    pub fn is_ringmq_broker(&self, name: &str) -> bool {
        self.known_broker(name).is_some_and(|known| known.is_ringmq)
    }

    /// Whether the cluster knows the broker, or has been told to forget it.
    pub fn has_heard_of(&self, broker: &str) -> bool {
        self.histories().get(&Key::new(Kind::Broker, broker)).is_some()
    }
}

impl Broker {
    /// A false flag is left as it is: it may be the guess of another broker than the one named.
    pub async fn remember_broker(&self, known: KnownBroker) -> BrokerResult<()> {
        let mut fields = vec![("members", json!(known.members))];
        if known.is_ringmq {
            fields.extend([("isRingmq", json!(true)), ("sharesUsers", json!(known.shares_users))]);
        }
        let fields = fields.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let key = Key::new(Kind::Broker, &known.name);
        self.edit_history(key, |old, now| old.with_fields(fields, now)).await
    }

    /// The changes of topics that wait for it go too.
    pub async fn forget_broker(&self, name: &str) -> BrokerResult<()> {
        let mut keys: Vec<_> =
            self.catalog().topic_changes_for(name).map(|it| it.0.clone()).collect();
        keys.push(Key::new(Kind::Broker, name));
        for key in keys {
            self.edit_history(key, |old, now| old.deleted_at(now, false)).await?;
        }
        Ok(())
    }
}
