//! Hands committed frames to the shards, and then their outcomes to those that appended them.

use super::group::{BatchOutcomes, WriteGroup};
use super::{CommitOutput, Committer, Dispatch, REPORT_EVERY_BYTES};
use crate::metrics::SendTimes;
use crate::model::{Now, ShardId};
use std::time::Duration;

fn release_outcomes(group: &mut WriteGroup, stored: Duration, outputs: &mut Vec<CommitOutput>) {
    let WriteGroup { formed_at: frame_started, sync_started, written_at, .. } = *group;
    outputs.extend(group.outcomes.drain(..).map(|BatchOutcomes { shard, appends, read_at }| {
        // On a lone broker the two are one moment.
        let times = |at| {
            let written = Some(at).filter(|&at| at < stored);
            SendTimes { read: read_at, frame_started, sync_started, written, stored }
        };
        CommitOutput::Outcomes(shard, appends, written_at.map(times))
    }));
}

impl Committer {
    /// For a group in which nothing is to be written. Outcomes keep their order, so it follows the
    /// groups before it.
    pub(super) fn answer_without_frame(&mut self) {
        if self.group.outcomes.is_empty() {
            return;
        }
        match (&mut self.member, self.pending.back_mut()) {
            // An earlier frame will not do: a majority may have had it before the request came.
            (Some(member), _) => {
                member.rounds_wanted += 1;
                self.group.round = Some(member.rounds_wanted);
                let unused = self.used_groups.pop().unwrap_or_default();
                self.pending.push_back(std::mem::replace(&mut self.group, unused));
            }
            (None, Some(last)) => last.outcomes.append(&mut self.group.outcomes),
            (None, None) => release_outcomes(&mut self.group, Duration::ZERO, &mut self.outputs),
        }
    }

    pub(super) fn release_oldest(&mut self, now: Now) {
        let mut group = self.pending.pop_front().expect("a group is pending");
        if group.round.is_none() {
            self.dispatch(&mut group);
        }
        release_outcomes(&mut group, now.uptime, &mut self.outputs);
        // A follower has many at once, and would keep them all.
        if self.used_groups.len() < 64 {
            self.used_groups.push(group);
        }
    }

    /// Wakes only the shards that have something to apply, and now and then all of them.
    fn dispatch(&mut self, group: &mut WriteGroup) {
        let (end, memory_mark, sealed) = (group.end, group.memory_mark, group.sealed);
        let wants_report =
            sealed.is_some() || memory_mark - self.last_report_mark >= REPORT_EVERY_BYTES;
        if wants_report {
            self.last_report_mark = memory_mark;
            self.unanswered_reports.iter_mut().for_each(|count| *count += 1);
        }
        for shard in (0..self.settings.shards).map(ShardId) {
            let theirs = group.chunks.iter().filter(|chunk| chunk.1.has(shard));
            let chunks: Vec<_> = theirs.map(|chunk| chunk.0.clone()).collect();
            if wants_report || !chunks.is_empty() {
                let dispatch = Dispatch { chunks, end, memory_mark, wants_report, sealed };
                self.outputs.push(CommitOutput::Dispatch(shard, dispatch));
            }
        }
        group.chunks.clear();
    }
}
