//! The entries that say where queues start and end.

use super::QueueKey;
use crate::disk::DiskResult;
use crate::model::{QueueId, QueueOffset, Tenure, TopicId};
use crate::store::{CommitInput, Entry, EntryKind, Envelope, SnapshotWriter};
use bytes::BytesMut;
use std::ops::Range;

/// This is far beyond any real queue, and low enough that sums of offsets cannot overflow.
pub const HIGHEST_OFFSET: QueueOffset = QueueOffset(1 << 62);
/// Small enough for the room that the smallest segment keeps for trims.
const QUEUES_PER_TRIM: usize = 64;
const QUEUES_PER_BOUNDS: usize = 1024;

/// The payload of a `TRIM` entry: the new first offsets of some of a topic's queues.
pub type FirstOffsets = Vec<(QueueId, QueueOffset)>;
pub type QueueBounds = Vec<(QueueKey, Range<QueueOffset>)>;

pub fn decode_trim(payload: &[u8]) -> Option<FirstOffsets> {
    postcard::from_bytes(payload).ok()
}

/// What logs these first offsets, in one or more entries.
pub fn trim_inputs(
    tenure: Tenure,
    topic: TopicId,
    firsts: &FirstOffsets,
) -> impl Iterator<Item = CommitInput> {
    firsts.chunks(QUEUES_PER_TRIM).map(move |part| {
        let payload = postcard::to_stdvec(part).expect("numbers always encode");
        let mut entry = BytesMut::new();
        Envelope::new(EntryKind::TRIM, topic).write_payload(&mut entry, &payload);
        CommitInput::Trim(tenure, entry)
    })
}

/// The bounds must be sorted.
pub fn write_bounds(out: &mut SnapshotWriter<'_>, bounds: &QueueBounds) -> DiskResult<()> {
    let topics = bounds.chunk_by(|one, next| one.0.topic == next.0.topic);
    topics.flat_map(|topic| topic.chunks(QUEUES_PER_BOUNDS)).try_for_each(|part| {
        let rows: Vec<_> = part.iter().map(|(key, range)| (key.queue, range)).collect();
        let payload = postcard::to_stdvec(&rows).expect("numbers always encode");
        out.put(Envelope::new(EntryKind::QUEUE_BOUNDS, part[0].0.topic), &payload)
    })
}

/// Empty for an entry of another kind, and `None` for a malformed one.
pub fn decode_bounds(entry: &Entry<'_>) -> Option<QueueBounds> {
    if entry.kind() != EntryKind::QUEUE_BOUNDS {
        return Some(Vec::new());
    }
    let rows: Vec<(QueueId, Range<QueueOffset>)> = postcard::from_bytes(entry.payload()).ok()?;
    let checked = |(queue, range): (QueueId, Range<QueueOffset>)| {
        let is_possible =
            queue.is_possible() && range.start <= range.end && range.end <= HIGHEST_OFFSET;
        is_possible.then_some((QueueKey { topic: entry.topic(), queue }, range))
    };
    rows.into_iter().map(checked).collect()
}
