//! What must hold between the members at every moment, whatever the scenario.

use crate::simulation::MemoryDisk;
use crate::simulation::follower::{Items, items_of};
use crate::simulation::process::SealWatcher;
use ringmq::broker::State;
use ringmq::disk::Disk;
use ringmq::model::{LogPosition, TopicId};
use ringmq::replica::wire::{Body, Message, RaftKind};
use ringmq::replica::{DurableState, MemberId};
use ringmq::store::{Layout, Sealed};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Default)]
pub(super) struct Checks {
    /// By set and term.
    leaders: BTreeMap<(u64, u32), MemberId>,
    /// By the segment's base: its bytes, and each topic's state at its seal.
    segments: BTreeMap<LogPosition, Vec<u8>>,
    states: BTreeMap<(LogPosition, TopicId), Items>,
    pub comparisons: u64,
    /// The highest term in which a leader has served.
    pub serving_term: u32,
}

impl Checks {
    pub fn check_sent(
        &mut self,
        Message { head, .. }: &Message,
        disk: &MemoryDisk,
        layout: &Layout,
    ) {
        let Body::Raft(message) = &head.body else { return };
        if matches!(message.kind, RaftKind::Append | RaftKind::Heartbeat) {
            let leader = *self.leaders.entry((head.set_id, message.term)).or_insert(head.from);
            assert_eq!(leader, head.from, "term {} has two leaders", message.term);
        }
        if message.kind == RaftKind::VoteResponse && !message.reject {
            let saved = DurableState::read(disk, layout).unwrap().unwrap();
            let is_saved =
                saved.term > message.term || (saved.term, saved.vote) == (message.term, head.to);
            assert!(is_saved, "a vote in term {} was given before it was saved", message.term);
        }
    }
}

/// Compares one member with all that have come to the same seal before it.
pub(super) struct MemberWatcher {
    pub checks: Rc<RefCell<Checks>>,
    pub disk: MemoryDisk,
    pub layout: Layout,
}

impl SealWatcher for MemberWatcher {
    fn compare(&mut self, state: &State, &Sealed { segment, link, frames_end, .. }: &Sealed) {
        let checks = &mut *self.checks.borrow_mut();
        let file = self.disk.open(&self.layout.segment(segment.base));
        let bytes = file.and_then(|file| file.read_at(0, segment.offset_of(frames_end)));
        // Only the start of the header's block is ever read.
        if let Some(bytes) = bytes.ok().filter(|_| state.layout().id.0 == 0) {
            let frames =
                [&segment.header(), &bytes[segment.offset_of(segment.first_frame())..]].concat();
            let known = checks.segments.entry(segment.base).or_insert_with(|| frames.clone());
            assert!(
                *known == frames,
                "the members' logs differ in the segment at {}",
                segment.base
            );
        }
        for items in items_of(state, link.running).chunk_by(|one, next| one.0 == next.0) {
            let known =
                checks.states.entry((segment.base, items[0].0)).or_insert_with(|| items.to_vec());
            assert_eq!(
                known, items,
                "the members' states differ after the segment at {}",
                segment.base
            );
        }
        checks.comparisons += 1;
    }
}
