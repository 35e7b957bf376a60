//! How many messages the links of a static topic hold.

use super::Layout;
use crate::cli::cluster::Cluster;
use crate::cli::failure::Outcome;
use crate::cli::table;
use crate::cli::topic::queue_stats;
use crate::model::mapping::{Chain, Link};
use crate::model::{LogicOffset, QueueOffset};
use crate::wire::bodies::QueueStats;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ops::Range;

/// By broker and physical queue.
pub struct Contents(BTreeMap<(String, i32), QueueStats>);

impl Contents {
    pub fn read(cluster: &mut Cluster, layout: &Layout) -> Outcome<Self> {
        let mut all = BTreeMap::new();
        for node in layout.nodes() {
            let queues = queue_stats(cluster, &node, &layout.topic)?.into_iter();
            all.extend(queues.map(|(queue, stats)| ((node.name.clone(), queue), stats)));
        }
        Ok(Self(all))
    }

    fn stats(&self, link: &Link) -> Option<&QueueStats> {
        self.0.get(&(link.broker.clone(), link.queue.0.cast_signed()))
    }

    /// The link's range of offsets. If its broker is down, the length recorded at its fence is
    /// used.
    fn range(&self, link: &Link) -> Range<LogicOffset> {
        let known = self.stats(link).map(|stats| (stats.min_offset, stats.max_offset));
        let (start, end) = known.unwrap_or((0, link.length.unwrap_or(0)));
        link.logic(QueueOffset(start))..link.logic(QueueOffset(end))
    }

    /// The link's messages from `from` on.
    pub fn count_in(&self, link: &Link, from: LogicOffset) -> u64 {
        let range = self.range(link);
        range.end.0.saturating_sub(from.max(range.start).0)
    }

    pub fn count(&self, chain: &Chain, from: LogicOffset) -> u64 {
        opened(chain).map(|link| self.count_in(link, from)).sum()
    }

    /// The offsets from the oldest message to the end. The range has gaps, so its length is not a
    /// count.
    pub fn span(&self, chain: &Chain) -> Range<LogicOffset> {
        let ranges = || opened(chain).map(|link| self.range(link));
        let end = ranges().last().unwrap_or_default().end;
        ranges().find(|range| !range.is_empty()).map_or(end, |range| range.start)..end
    }

    /// A row of `topic describe`.
    pub fn describe(&self, id: u32, chain: &Chain) -> Value {
        let times = opened(chain).filter_map(|link| Some(self.stats(link)?.last_update_timestamp));
        let (span, earlier) = (self.span(chain), chain.earlier().iter().map(|link| &link.broker));
        json!({
            "broker": chain.last().broker,
            "queue": id,
            "start": span.start,
            "end": span.end,
            "messages": self.count(chain, span.start),
            "last_stored_at": table::time(times.max().unwrap_or(0)),
            "earlier_brokers": earlier.collect::<Vec<_>>(),
        })
    }
}

fn opened(chain: &Chain) -> impl Iterator<Item = &Link> {
    chain.0.iter().filter(|link| link.first.is_some())
}
