//! A second `State`, fed only the sealed segments on the disk.
//!
//! It owns every topic, and lives through all of the broker's restarts. At every seal, each shard's
//! snapshot must be the same as its share of this one's. So the broker's state depends on nothing
//! but the log: not on a service, the clock, the number of shards or the checkpoint it came from.

use super::MemoryDisk;
use super::process::SealWatcher;
use ringmq::broker::admin::describe::describe;
use ringmq::broker::{ShardLayout, State};
use ringmq::disk::Disk;
use ringmq::model::{LogPosition, RunningMillis, ShardId, TopicId};
use ringmq::store::commit_log::scan::Scanner;
use ringmq::store::commit_log::segment::Segment;
use ringmq::store::{Entry, Layout, Sealed, encode_snapshots};
use std::collections::BTreeMap;

const ALONE: ShardLayout = ShardLayout { id: ShardId(0), shards: 1, owners: 1 };

/// A snapshot's entries, sorted, each with its topic and its kind's number.
pub(super) type Items = Vec<(TopicId, u8, Vec<u8>)>;

pub(super) struct Follower {
    disk: MemoryDisk,
    layout: Layout,
    state: State,
    next_segment: LogPosition,
    /// By the end of the segment.
    snapshots: BTreeMap<LogPosition, Items>,
    pub(super) comparisons: u64,
}

pub(super) fn items_of(state: &State, time: RunningMillis) -> Items {
    let (entries, mut items) = (encode_snapshots(&state.snapshots(time)).unwrap(), Items::new());
    for (_, entry) in Entry::all(&entries, LogPosition(0)) {
        let item = |payload| (entry.topic(), entry.kind().number, payload);
        // Where a block of timers ends depends on the order in which they came.
        match describe(&entry, false).get("timers").and_then(|timers| timers.as_array()) {
            Some(timers) => items.extend(timers.iter().map(|it| item(it.to_string().into()))),
            None => items.push(item(entry.payload().into())),
        }
    }
    items.sort_unstable();
    items
}

impl Follower {
    pub(super) fn new(disk: MemoryDisk, layout: Layout) -> Self {
        let (next_segment, snapshots) = Default::default();
        Self { disk, layout, state: State::new(ALONE), next_segment, snapshots, comparisons: 0 }
    }

    /// Applies the segments below `end`, which must be sealed.
    pub(super) fn read_until(&mut self, end: LogPosition) {
        while self.next_segment < end {
            // A copy has none of the faults that the broker is to meet.
            let file = self.disk.copy().open(&self.layout.segment(self.next_segment)).unwrap();
            let segment = Segment::read_header(&*file, self.next_segment).unwrap().unwrap();
            let mut scanner = Scanner::new(&*file, segment, None);
            while let Some(frame) = scanner.next_frame().unwrap() {
                for (position, entry) in Entry::all(&frame.entries, frame.entries_position()) {
                    self.state
                        .apply(position, frame.header.running, &entry, &mut Vec::new())
                        .unwrap();
                }
            }
            assert!(scanner.is_sealed);
            self.snapshots
                .insert(segment.end(), items_of(&self.state, scanner.link.unwrap().running));
            self.next_segment = segment.end();
        }
    }
}

impl SealWatcher for Follower {
    fn compare(&mut self, state: &State, sealed: &Sealed) {
        self.read_until(sealed.segment.end());
        let mut expected = self.snapshots[&sealed.segment.end()].clone();
        // The catalog's entries name topic 0, and the first shard writes them.
        expected.retain(|item| state.layout().owns(item.0));
        assert_eq!(
            items_of(state, sealed.link.running),
            expected,
            "the state differs from the log's"
        );
        self.comparisons += 1;
    }
}
