//! How far groups have read topics. The console's pages for topics and for groups both show it.

use crate::broker::access::{Principal, Resource};
use crate::broker::admin::inspect::READ;
use crate::broker::admin::lag::is_tools_group;
use crate::broker::admin::stats::TopicStats;
use serde::Serialize;
use std::cmp::Reverse;
use std::sync::Arc;

const ROWS_SHOWN: usize = 200;

/// The progress of one group in one topic.
#[derive(Serialize)]
pub(super) struct GroupProgress {
    pub topic: Arc<str>,
    pub group: Arc<str>,
    out_per_second: f64,
    lag: Option<u64>,
    in_flight: Option<u64>,
    /// The bytes that the group holds past the topic's retention.
    overdue: u64,
    is_refused: bool,
}

impl GroupProgress {
    pub fn all_of(stats: &TopicStats) -> impl Iterator<Item = Self> {
        stats.groups.iter().map(|reader| Self {
            topic: stats.topic.name.clone(),
            group: reader.group.clone(),
            out_per_second: reader.out_per_second,
            lag: reader.lag.map(|lag| lag.total()),
            in_flight: reader.lag.map(|lag| lag.in_flight),
            overdue: reader.overdue,
            is_refused: stats.is_refused,
        })
    }

    /// The rows that are kept are sorted by name, so that they do not jump about between refreshes.
    pub fn keep_furthest_behind(all: &mut Vec<Self>) {
        all.sort_by_key(|progress| Reverse((progress.overdue, progress.lag)));
        all.truncate(ROWS_SHOWN);
        all.sort_by_key(|it| (it.topic.starts_with('%'), it.topic.clone(), it.group.clone()));
    }
}

/// The groups of the broker's own tools are not the user's, so no list has them.
pub(super) fn is_listed(group: &str, caller: &Principal) -> bool {
    !is_tools_group(group) && caller.may(READ, Resource::Group(group))
}

/// Leaves only the topics and groups that the caller may read.
pub(super) fn keep_readable(all_stats: &mut Vec<TopicStats>, caller: &Principal) {
    all_stats.retain_mut(|stats| {
        stats.groups.retain(|it| is_listed(&it.group, caller));
        caller.may_see_lag_in(&stats.topic.name)
    });
}
