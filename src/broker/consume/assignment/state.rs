//! Whether each group pulls or pops each topic, as the log has it.

use crate::broker::catalog::Catalog;
use crate::broker::state::{
    Applied, Committed, Events, KindInfo, Replicated, Scope, decode_payload, encode_payload,
};
use crate::model::{RunningMillis, TopicId};
use crate::store::{EntryKind, Envelope, Snapshot};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) const MODE: EntryKind = EntryKind { number: 14, version: 1 };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Pull,
    /// A member also pops the queues of the next `shared_with` members; with 0, of all.
    Pop { shared_with: u32 },
}

/// Holds only what differs from the default.
#[derive(Default)]
pub(in crate::broker) struct Modes(pub(super) BTreeMap<(TopicId, Arc<str>), Mode>);

impl Replicated for Modes {
    const KINDS: &'static [KindInfo] = &[KindInfo {
        kind: MODE,
        name: "mode",
        describe: |payload| Some(json!({ "group": decode_payload::<&str>(payload).ok()? })),
    }];

    #[inline]
    fn apply(&mut self, Committed { entry, .. }: &Committed<'_>, _: &mut Events) -> Applied {
        if entry.kind() == MODE {
            match decode_payload::<(&str, Mode)>(entry.payload())? {
                (group, Mode::Pull) => self.0.remove(&(entry.topic(), group.into())),
                (group, mode) => self.0.insert((entry.topic(), group.into()), mode),
            };
        }
        Ok(())
    }

    fn snapshot(&self, _: &Catalog, _: RunningMillis) -> Snapshot {
        let all = self.0.clone();
        Box::new(move |out| {
            all.iter().try_for_each(|((topic, group), mode)| {
                out.put(Envelope::new(MODE, *topic), &encode_payload(&(group, mode)))
            })
        })
    }

    fn remove(&mut self, scope: Scope<'_>, _: &mut Events) {
        self.0.retain(|(topic, group), _| !scope.covers(*topic, group));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::shard::testing::TestShard;

    #[test]
    fn a_mode_outlives_a_restart_and_goes_with_its_groups_progress() {
        let (shard, pop) = (TestShard::new(&[]), Mode::Pop { shared_with: 2 });
        let mode = || shard.finish(shard.broker.mode(shard.topic().id, "billing")).unwrap();
        shard.finish(shard.broker.set_mode(&shard.topic(), "billing", pop)).unwrap();
        shard.restart();
        assert_eq!(mode(), pop);

        shard.finish(shard.broker.delete_group("billing", true)).unwrap();
        assert_eq!(mode(), Mode::Pull);
    }
}
