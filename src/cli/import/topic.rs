//! Converts the settings of a topic that is imported from another cluster.

use crate::broker::catalog::Attributes;
use crate::cli::cluster::Node;
use crate::cli::topic::{MESSAGE_TYPE, Settings, copying};
use crate::wire::bodies::{PERM_INHERIT, PERM_READ, PERM_WRITE};

const TYPES: [&str; 6] = ["NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED", "UNSPECIFIED"];

/// Leaves out the attributes that do nothing, and `namespace.mode`, which the operator may have
/// changed since an earlier import.
pub fn acts_differently(one: &Settings, other: &Settings) -> bool {
    let effective = |settings: &Settings| {
        let mut settings = Settings { created_at: None, ..settings.clone() };
        settings.attributes.retain(|name, _| [MESSAGE_TYPE, "dedup.window"].contains(&&**name));
        settings
    };
    effective(one) != effective(other) || one.retention() != other.retention()
}

pub fn keeps_order(is_ordered: bool, attributes: &Attributes) -> bool {
    is_ordered || attributes.get(MESSAGE_TYPE).is_some_and(|kind| kind == "FIFO")
}

/// Returns the converted settings with a note on each change, or why the topic cannot be imported.
pub fn convert(sources: &[(Node, Settings)]) -> Result<(Settings, Vec<String>), String> {
    // On a tie, the first broker wins.
    let widest = sources.iter().rev().max_by_key(|(_, settings)| settings.read_queue_nums);
    let (broker, settings) = widest.ok_or("no broker has it")?;
    let attribute = |name| settings.attributes.get(name).map(String::as_str);
    if let Some(kind) = attribute(MESSAGE_TYPE).filter(|kind| !TYPES.contains(kind)) {
        return Err(format!("ringmq has no topics of type {kind}"));
    }
    let (mut new, mut notes) = copying::topic_for_ringmq(settings);
    if sources.iter().any(|(_, other)| acts_differently(other, settings)) {
        notes.insert(0, format!("its brokers disagree; these are {}'s settings", broker.name));
    }
    new.perm &= PERM_READ | PERM_WRITE | PERM_INHERIT;
    if new.write_queue_nums > new.read_queue_nums {
        new.read_queue_nums = new.write_queue_nums;
        notes.push(format!("all its {} queues that take sends are readable", new.read_queue_nums));
    }
    if new.order {
        notes.push("the name server's list of its ordered queues is left as it is".into());
    }
    if keeps_order(new.order, &new.attributes) {
        notes.push("keys change queues when its brokers change".into());
    }
    Ok((new, notes))
}
