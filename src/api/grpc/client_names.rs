//! Gives a client in a namespace its own names for topics and groups back.

use crate::model::names;
use crate::wire::grpc::{Message, Resource};
use std::collections::BTreeMap;

/// Maps the broker's name for a topic or group to the client's, where the two differ.
#[derive(Clone, Default)]
pub(super) struct ClientNames(BTreeMap<String, Resource>);

impl ClientNames {
    pub fn restore(&self, resource: &mut Resource) {
        if let Some(theirs) = self.0.get(&resource.name) {
            resource.clone_from(theirs);
        }
    }

    pub fn restore_in(&self, message: &mut Message) {
        let Some(topic) = &mut message.topic else { return };
        let Some(theirs) = self.0.get(&topic.name) else { return };
        let system = message.system_properties.as_mut();
        if let Some(origin) = system.and_then(|system| system.dead_letter_queue.as_mut()) {
            let (ours, bare) = (split_prefix(&topic.name).1, split_prefix(&theirs.name).1);
            let added = ours.strip_suffix(bare).unwrap_or_default();
            origin.topic = origin.topic.strip_prefix(added).unwrap_or(&origin.topic).to_owned();
        }
        topic.clone_from(theirs);
    }

    /// Records that the client said `asked` for what the broker calls `full_name`.
    pub fn insert(&mut self, full_name: String, asked: Resource) {
        self.0.insert(full_name, asked);
    }

    pub fn add(&mut self, more: &Self) {
        self.0.extend(more.0.clone());
    }
}

/// Splits a retry or dead-letter topic into its prefix and its group. Other names have no prefix.
pub(super) fn split_prefix(name: &str) -> (&str, &str) {
    let prefixes = [names::RETRY_PREFIX, names::DEAD_LETTER_PREFIX].into_iter();
    let mut found = prefixes.filter_map(|prefix| Some((prefix, name.strip_prefix(prefix)?)));
    found.next().unwrap_or(("", name))
}
