//! Topics, for the console.

use super::listing::{Column, Listing};
use super::progress::{GroupProgress, keep_readable};
use super::reply::{Answer, Content};
use super::request::Request;
use crate::broker::admin::stats::TopicStats;
use serde::Serialize;
use serde_json::json;
use std::sync::Arc;

const QUEUES_SHOWN: u32 = 256;

#[derive(Serialize)]
struct Row {
    name: Arc<str>,
    queues: u32,
    stored: u64,
    in_per_second: f64,
    out_per_second: f64,
    groups: usize,
    /// The lag of the group that is furthest behind.
    lag: u64,
    /// The bytes that groups hold past its retention.
    overdue: u64,
    is_refused: bool,
}

const COLUMNS: &[Column<Row>] = &[
    ("queues", |row| row.queues.into()),
    ("stored", |row| row.stored as f64),
    ("in_per_second", |row| row.in_per_second),
    ("out_per_second", |row| row.out_per_second),
    ("groups", |row| row.groups as f64),
    ("lag", |row| row.lag as f64),
    ("overdue", |row| row.overdue as f64),
];

impl Row {
    fn of(stats: &TopicStats) -> Self {
        let groups = || stats.groups.iter();
        Self {
            name: stats.topic.name.clone(),
            queues: stats.topic.config.queues(),
            stored: stats.stored,
            in_per_second: stats.incoming.recent.per_second,
            out_per_second: groups().fold(0.0, |sum, it| sum + it.out_per_second),
            groups: stats.groups.len(),
            lag: groups().filter_map(|group| Some(group.lag?.total())).max().unwrap_or(0),
            overdue: stats.overdue,
            is_refused: stats.is_refused,
        }
    }
}

pub(super) async fn list(Request { broker, state, caller, query, .. }: Request) -> Answer {
    let listing = Listing::of(&query, COLUMNS)?;
    let mut all_stats = broker.topic_stats(broker.all_topics().await).await?;
    let finish = move || {
        keep_readable(&mut all_stats, &caller);
        Content::json(&listing.page(all_stats.iter().map(Row::of).collect(), |row| &row.name))
    };
    state.blocking_pool.run(finish).await
}

pub(super) async fn show(request: Request) -> Answer {
    let topic = request.topic()?;
    let Request { broker, state, caller, .. } = request;
    let mut all_stats = broker.topic_stats(vec![topic.clone()]).await?;
    let states =
        broker.queue_states(topic.id, topic.config.queues().min(QUEUES_SHOWN), None).await?;
    let finish = move || {
        keep_readable(&mut all_stats, &caller);
        let ranges: Vec<_> = states.iter().map(|it| [it.range.start, it.range.end]).collect();
        let mut progress_rows: Vec<_> = all_stats.iter().flat_map(GroupProgress::all_of).collect();
        GroupProgress::keep_furthest_behind(&mut progress_rows);
        Content::json(&json!({
            "summary": all_stats.first().map(Row::of),
            "config": topic.config,
            "retention_time": topic.config.retention_time_text(),
            "queues": ranges,
            "groups": progress_rows,
        }))
    };
    state.blocking_pool.run(finish).await
}
