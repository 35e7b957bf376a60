//! `ringmq group reset` moves a group's offsets.

use super::progress::logic_progress;
use super::settings_of;
use crate::cli::cluster::Cluster;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output;
use crate::cli::position::Position;
use crate::cli::reading::{Queue, Selection};
use crate::cli::static_topic::{Contents, Layout};
use crate::cli::table::Format;
use crate::client::Request;
use crate::model::LogicOffset;
use serde_json::json;
use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct Reset {
    group: String,
    #[arg(short, long)]
    topic: String,
    /// start, end, an offset, an age such as 2h, or a time such as 2030-01-31T09:30:00Z
    #[arg(long, value_name = "WHERE")]
    to: Position,
    #[command(flatten)]
    selection: Selection,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Reset {
    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let (group, topic) = (&self.group, &self.topic);
        settings_of(cluster, group)?;
        let queues = self.selection.queues(cluster, topic)?;
        let mut brokers: Vec<_> = queues.iter().map(|queue| &*queue.node).collect();
        brokers.dedup();
        let old = logic_progress(cluster, group, Some(topic), brokers.into_iter())?.into_iter();
        let old: BTreeMap<_, _> =
            old.map(|(at, old)| ((at.broker_name, at.queue_id), old.consumer_offset)).collect();

        // All are worked out first, so that an offset that one queue lacks moves none.
        let targets = queues.iter().map(|queue| self.target(cluster, queue));
        let targets = targets.collect::<Outcome<Vec<_>>>()?;
        let layout = Layout::find(cluster, topic)?;
        let contents = layout.as_ref().map(|layout| Contents::read(cluster, layout)).transpose()?;
        let mut rows = Vec::new();
        for (Queue { node, id, .. }, (offset, end)) in queues.iter().zip(targets) {
            if !self.dry_run {
                cluster.call(node, &Request::reset_offset(group, topic, *id, offset))?;
            }
            let chain = layout.as_ref().and_then(|layout| layout.chains.get(id));
            let lag = contents
                .as_ref()
                .zip(chain)
                .map(|(all, chain)| all.count(chain, LogicOffset(offset)));
            rows.push(json!({
                "broker": node.name,
                "queue": id,
                "old_offset": old.get(&(node.name.clone(), id.cast_signed())),
                "new_offset": offset,
                "lag": lag.unwrap_or(end.saturating_sub(offset)),
            }));
        }
        format.list(&rows, &["broker", "queue", "old_offset", "new_offset", "lag"])?;
        if self.dry_run {
            output::note("ringmq: this was a dry run; nothing was changed");
        }
        Ok(())
    }

    /// The new offset, and the queue's end.
    fn target(&self, cluster: &mut Cluster, queue: &Queue) -> Outcome<(u64, u64)> {
        let mut find = |position| queue.offset_of(cluster, &self.topic, position);
        let (offset, start, end) = (find(self.to)?, find(Position::Start)?, find(Position::End)?);
        if matches!(self.to, Position::Offset(_)) && !(start..=end).contains(&offset) {
            return Err(Failure::new(format!(
                "offset {offset} is outside {queue}, which runs from {start} to {end}; \
                 choose another, or one --queue"
            )));
        }
        Ok((offset.max(start), end))
    }
}
