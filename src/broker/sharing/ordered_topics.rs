//! The name server's keys, in which tools record how many queues of an ordered topic each broker has.

use super::history::History;
use super::table::{Key, Kind};
use crate::broker::catalog::Catalog;
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::names;

const VALUE: &str = "value";
const VALUE_BYTES: usize = 8 << 10;

fn value_of(history: &History) -> Option<String> {
    Some(history.fields()?.get(VALUE)?.as_str()?.into())
}

impl Catalog {
    pub fn ordered_topic_key(&self, topic: &str) -> Option<String> {
        value_of(self.histories().get(&Key::new(Kind::OrderedTopic, topic))?)
    }

    pub fn ordered_topic_keys(&self) -> impl Iterator<Item = (&str, String)> {
        let all = self.histories().existing(Kind::OrderedTopic, String::new());
        all.filter_map(|(key, history)| Some((&*key.name, value_of(history)?)))
    }
}

impl Broker {
    /// `None` deletes it.
    pub async fn put_ordered_topic_key(
        &self,
        topic: &str,
        value: Option<&str>,
    ) -> BrokerResult<()> {
        names::check_topic(topic)?;
        if value.is_some_and(|value| value.len() > VALUE_BYTES) {
            return Err(BrokerError::BadParameter(format!(
                "a value has at most {VALUE_BYTES} bytes"
            )));
        }
        let fields = value.map(|value| [(VALUE.into(), value.into())].into());
        self.edit_history(Key::new(Kind::OrderedTopic, topic), |old, now| match fields {
            Some(fields) => old.changed_to(&fields, now),
            None if old.exists() => old.deleted_at(now, false),
            None => old.clone(),
        })
        .await
    }
}
