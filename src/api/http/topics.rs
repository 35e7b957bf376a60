//! Topics, for the console.

use super::listing::{Column, Listing};
use super::progress::{Reading, keep_readable};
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
    /// Of the group that is furthest behind.
    lag: u64,
}

const COLUMNS: &[Column<Row>] = &[
    ("queues", |row| row.queues.into()),
    ("stored", |row| row.stored as f64),
    ("in_per_second", |row| row.in_per_second),
    ("out_per_second", |row| row.out_per_second),
    ("groups", |row| row.groups as f64),
    ("lag", |row| row.lag as f64),
];

impl Row {
    fn of(survey: &TopicStats) -> Self {
        let groups = || survey.groups.iter();
        Self {
            name: survey.topic.name.clone(),
            queues: survey.topic.config.queues(),
            stored: survey.stored,
            in_per_second: survey.incoming.recent.per_second,
            out_per_second: groups().fold(0.0, |sum, it| sum + it.outgoing.recent.per_second),
            groups: survey.groups.len(),
            lag: groups().filter_map(|group| Some(group.lag?.total())).max().unwrap_or(0),
        }
    }
}

pub(super) async fn list(Request { broker, site, caller, query, .. }: Request) -> Answer {
    let listing = Listing::of(&query, COLUMNS)?;
    let mut surveys = broker.topic_stats(broker.all_topics().await).await?;
    let finish = move || {
        keep_readable(&mut surveys, &caller);
        Content::json(&listing.page(surveys.iter().map(Row::of).collect(), |row| &row.name))
    };
    site.back_room.run(finish).await
}

pub(super) async fn show(request: Request) -> Answer {
    let topic = request.topic()?;
    let Request { broker, site, caller, .. } = request;
    let mut surveys = broker.topic_stats(vec![topic.clone()]).await?;
    let states =
        broker.queue_states(topic.id, topic.config.queues().min(QUEUES_SHOWN), None).await?;
    let finish = move || {
        keep_readable(&mut surveys, &caller);
        let ranges: Vec<_> = states.iter().map(|it| [it.range.start, it.range.end]).collect();
        let mut readings: Vec<_> = surveys.iter().flat_map(Reading::all_of).collect();
        Reading::keep_furthest_behind(&mut readings);
        Content::json(&json!({
            "summary": surveys.first().map(Row::of),
            "config": topic.config,
            "queues": ranges,
            "groups": readings,
        }))
    };
    site.back_room.run(finish).await
}
