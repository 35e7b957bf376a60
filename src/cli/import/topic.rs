//! What a topic of another cluster becomes here.

use crate::cli::cluster::Node;
use crate::cli::topic::{MESSAGE_TYPE, Settings};
use crate::wire::bodies::{PERM_INHERIT, PERM_READ, PERM_WRITE};

const TYPES: [&str; 6] = ["NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED", "UNSPECIFIED"];

/// The settings, with notes on what has changed on the way; or why there are none.
pub fn carried(sources: &[(Node, Settings)]) -> Result<(Settings, Vec<String>), String> {
    // Of equals, the first.
    let widest = sources.iter().rev().max_by_key(|(_, settings)| settings.read_queue_nums);
    let (broker, settings) = widest.ok_or("no broker has it")?;
    let (mut new, mut notes) = (settings.clone(), Vec::new());
    if sources.iter().any(|(_, other)| other != settings) {
        notes.push(format!("its brokers disagree; these are {}'s settings", broker.name));
    }
    new.perm &= PERM_READ | PERM_WRITE | PERM_INHERIT;
    for (name, value) in &settings.attributes {
        match (name.as_str(), value.as_str()) {
            ("cleanup.policy", "COMPACTION") => return Err("ringmq does not compact topics".into()),
            (MESSAGE_TYPE, kind) if !TYPES.contains(&kind) => {
                return Err(format!("ringmq has no topics of type {kind}"));
            }
            (MESSAGE_TYPE | "dedup.window", _) => continue,
            ("cleanup.policy", _) | ("queue.type", "SimpleCQ") | ("reserve.time", "-1") => {}
            ("reserve.time", _) => {
                notes.push(format!("{name}={value} is dropped: --retention holds for all topics"));
            }
            ("queue.type", _) => {
                notes.push(format!("{name}={value} is dropped: queues are of one type"))
            }
            _ => {
                notes.push(format!("{name}={value} is kept, but has no effect"));
                continue;
            }
        }
        new.attributes.remove(name);
    }
    if new.order {
        notes.push("the name server's list of its ordered queues is left as it is".into());
    }
    if new.order || new.attributes.get(MESSAGE_TYPE).is_some_and(|kind| kind == "FIFO") {
        notes.push("keys change queues when its brokers change".into());
    }
    Ok((new, notes))
}
