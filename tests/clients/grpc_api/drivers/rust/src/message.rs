//! A message as the tests write and read it.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rocketmq::model::message::{self, MessageBuilder, MessageView};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
pub struct Message {
    topic: String,
    body: String,
    tag: Option<String>,
    keys: Vec<String>,
    properties: HashMap<String, String>,
    group: Option<String>,
    deliver_at: Option<i64>,
    id: String,
    attempt: i32,
}

impl Message {
    pub fn build(self, is_half: bool) -> anyhow::Result<impl message::Message> {
        let mut builder = MessageBuilder::builder()
            .set_topic(self.topic)
            .set_body(STANDARD.decode(self.body)?)
            .set_keys(self.keys)
            .set_properties(self.properties);
        if let Some(tag) = self.tag {
            builder = builder.set_tag(tag);
        }
        if let Some(group) = self.group {
            builder = builder.set_message_group(group);
        }
        if let Some(seconds) = self.deliver_at {
            builder = builder.set_delivery_timestamp(seconds);
        }
        if is_half {
            builder = builder.enable_transaction();
        }
        Ok(builder.build()?)
    }
}

impl From<&MessageView> for Message {
    fn from(view: &MessageView) -> Self {
        Self {
            topic: view.topic().into(),
            body: STANDARD.encode(view.body()),
            tag: view.tag().map(Into::into),
            keys: view.keys().into(),
            properties: view.properties().clone(),
            group: view.message_group().map(Into::into),
            deliver_at: view.delivery_timestamp(),
            id: view.message_id().into(),
            attempt: view.delivery_attempt(),
        }
    }
}
