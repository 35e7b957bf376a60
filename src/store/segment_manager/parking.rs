//! Before retention deletes a segment, copies its entries that still wait, such as timers, to a
//! parked file.
//!
//! A live query asks every shard which entries still wait, in the parked files and in the segment
//! that is about to go. Once the entry that ends a wait is synced, the wait cannot come back,
//! because each checkpoint either holds the outcome or replays it. So an outdated answer can only
//! keep too much, never too little.

use super::{ManagerOutput, SegmentManager};
use crate::model::{LogPosition, Now};
use crate::store::commit_log::segment::Segment;
use crate::store::parked::Parked;
use crate::store::{AckMode, LivePositions, Reader, StoreResult, ViewUpdate, log_bounds};
use std::sync::Arc;
use std::time::Duration;

/// How long a parked file may outlive its last waiting entry.
const LIVE_QUERY_INTERVAL: Duration = Duration::from_secs(30);

/// The progress of the query for waiting entries. A query covers the positions below `before`.
#[derive(Default)]
pub(super) enum LiveQuery {
    #[default]
    None,
    Asked {
        before: LogPosition,
        answers: Vec<Vec<LivePositions>>,
    },
    Taken {
        before: LogPosition,
        /// What waits and is not parked yet, in order.
        in_log: Vec<LogPosition>,
    },
}

impl LiveQuery {
    pub(super) fn add_answer(&mut self, answer: Vec<LivePositions>) {
        if let Self::Asked { answers, .. } = self {
            answers.push(answer);
        }
    }
}

impl SegmentManager {
    fn start_live_query(&mut self, before: LogPosition) {
        if !matches!(self.live_query, LiveQuery::Asked { .. }) {
            self.live_query = LiveQuery::Asked { before, answers: Vec::new() };
            let update =
                ViewUpdate { wants_live_below: Some(before), ..ViewUpdate::of(self.view.clone()) };
            self.outputs.push(ManagerOutput::EveryShard(update));
        }
    }

    /// Finishes a query that every shard has answered, or starts one that is due.
    pub(super) fn advance_live_query(&mut self, now: Now) -> StoreResult<bool> {
        let LiveQuery::Asked { before, answers } = &mut self.live_query else {
            if !self.view.parked.is_empty() && self.live_query_due <= now.uptime {
                self.start_live_query(self.view.start());
            }
            return Ok(false);
        };
        if answers.len() < self.settings.shards {
            return Ok(false);
        }
        // The answers leave out waits whose end is acknowledged, but with `--ack written` that end
        // may not be synced yet.
        if self.settings.ack == AckMode::Written {
            for segment in &self.view.recent {
                self.disk.open(&self.layout.segment(segment.base))?.sync()?;
            }
        }
        let (before, log_start) = (*before, self.view.start());
        let (mut in_log, mut is_used) = (Vec::new(), vec![false; self.view.parked.len()]);
        for position in answers.drain(..).flatten().flatten() {
            if (log_start..before).contains(&position) {
                in_log.push(position);
            } else if let Some(file) = self.view.parked_index_of(position) {
                is_used[file] = true;
            }
        }
        in_log.sort_unstable();
        in_log.dedup();
        self.live_query = LiveQuery::Taken { before, in_log };
        self.live_query_due = now.uptime + LIVE_QUERY_INTERVAL.min(self.settings.retention.age);
        self.delete_unused_parked(&is_used)?;
        Ok(true)
    }

    fn delete_unused_parked(&mut self, is_used: &[bool]) -> StoreResult<()> {
        if !is_used.contains(&false) {
            return Ok(());
        }
        let all = self.view.parked.clone();
        let files = |wanted| all.iter().zip(is_used).filter(move |file| *file.1 == wanted);
        let mut start = log_bounds::read_log_start(&*self.disk, &self.layout)?;
        start.parked = files(true).map(|file| *file.0).collect();
        log_bounds::write_log_start(&*self.disk, &self.layout, &start)?;
        self.view.parked = start.parked.into();
        self.publish_view();

        // From here on, recovery would finish the job.
        for (file, _) in files(false) {
            self.disk.remove(&self.layout.parked(file.segment.base))?;
        }
        Ok(self.disk.sync_dir(&self.layout.parked_dir())?)
    }

    /// Copies what waits in the oldest segment, and returns the parked files that there will be
    /// once it is gone. `None` while the shards are being asked.
    pub(super) fn park(&mut self, segment: Segment) -> StoreResult<Option<Arc<[Parked]>>> {
        let waiting = match &self.live_query {
            LiveQuery::Taken { before, in_log } if *before == segment.end() => in_log,
            _ => {
                self.start_live_query(segment.end());
                return Ok(None);
            }
        };
        if waiting.is_empty() {
            return Ok(Some(self.view.parked.clone()));
        }
        let mut reader = Reader::new(self.disk.clone(), self.layout.clone());
        let entries = waiting.iter().filter_map(|&position| {
            let entry = reader.entry_at(&self.view, position);
            let entry = entry.map_err(|error| error.blame_log_at(position)).transpose();
            if entry.is_none() {
                let path = self.layout.segment(segment.base);
                tracing::error!(?path, %position, "a waiting entry is damaged, and is not parked");
            }
            Some(entry?.map(|entry| (position, entry)))
        });
        let file = Parked::write(&*self.disk, &self.layout, segment, entries)?;
        Ok(Some(self.view.parked.iter().copied().chain([file]).collect()))
    }
}
