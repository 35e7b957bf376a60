//! Lets the topics whose timers are due take turns, so that one topic's backlog makes no other's late.

use super::block::Timer;
use crate::model::{TopicId, UnixMillis};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const JOINING_AT_ONCE: usize = 1024;

/// Each topic's *head* is the timer of it that comes next.
#[derive(Default)]
pub(super) struct Turns {
    heads: BTreeMap<TopicId, Timer>,
    /// The heads of the topics that are not in line.
    by_time: BTreeSet<(Timer, TopicId)>,
    line: VecDeque<TopicId>,
    in_line: BTreeSet<TopicId>,
}

impl Turns {
    pub fn head(&self, topic: TopicId) -> Option<Timer> {
        self.heads.get(&topic).copied()
    }

    /// A topic that is in line keeps its place.
    pub fn set_head(&mut self, topic: TopicId, head: Option<Timer>) {
        let old = match head {
            Some(head) => self.heads.insert(topic, head),
            None => self.heads.remove(&topic),
        };
        if !self.in_line.contains(&topic) {
            old.map(|old| self.by_time.remove(&(old, topic)));
            self.by_time.extend(head.map(|head| (head, topic)));
        }
    }

    /// When there is a turn to take: at once, if a topic is in line.
    pub fn next_due(&self) -> Option<UnixMillis> {
        match self.line.is_empty() {
            true => self.by_time.first().map(|first| first.0.due),
            false => Some(UnixMillis::MIN),
        }
    }

    pub fn first_due(&self) -> Option<UnixMillis> {
        let in_line = self.line.iter().filter_map(|&topic| self.head(topic));
        in_line.chain(self.by_time.first().map(|first| first.0)).map(|head| head.due).min()
    }

    /// How many topics wait for a turn, counting those whose heads are due by `time`.
    pub fn line_up(&mut self, time: UnixMillis) -> usize {
        for _ in 0..JOINING_AT_ONCE {
            let Some(&(_, topic)) = self.by_time.first().filter(|it| it.0.due <= time) else {
                break;
            };
            self.by_time.pop_first();
            self.in_line.insert(topic);
            self.line.push_back(topic);
        }
        self.line.len()
    }

    /// The first topic in line whose head is due by `time`. It joins at the back with the next `line_up`.
    pub fn take_turn(&mut self, time: UnixMillis) -> Option<(TopicId, Timer)> {
        while let Some(topic) = self.line.pop_front() {
            self.in_line.remove(&topic);
            let Some(head) = self.head(topic) else { continue };
            self.by_time.insert((head, topic));
            if head.due <= time {
                return Some((topic, head));
            }
        }
        None
    }
}
