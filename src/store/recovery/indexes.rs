//! Checks the index files of sealed segments, and rebuilds those that are missing.

use crate::disk::Disk;
use crate::store::commit_log::frame::FrameLink;
use crate::store::commit_log::segment::Segment;
use crate::store::consume_queue::QueueEnds;
use crate::store::indexing::IndexedPrefix;
use crate::store::view::IndexedSegment;
use crate::store::{Layout, StoreResult, table};

pub(super) struct Indexes<'a> {
    pub disk: &'a dyn Disk,
    pub layout: &'a Layout,
    pub min_offsets: &'a QueueEnds,
    /// The segments so far, from the start of the log.
    pub indexed: Vec<IndexedSegment>,
}

impl Indexes<'_> {
    /// Takes the sealed segments that follow those added before. A rebuild logs its progress.
    pub(super) fn add(&mut self, segments: &[Segment]) -> StoreResult<()> {
        let seals: Vec<_> =
            segments.iter().map(|segment| self.seal_of(segment)).collect::<Result<_, _>>()?;
        let missing = seals.iter().filter(|seal| seal.is_none()).count();
        let (mut rebuilt, mut told) = (0, None);
        for (&segment, seal) in segments.iter().zip(seals) {
            let seal = match seal {
                Some(seal) => seal,
                None => {
                    let percent = 100 * rebuilt / missing;
                    if told.replace(percent) != Some(percent) {
                        tracing::info!(
                            "rebuilding index/: {percent}% ({rebuilt} of {missing} segments)"
                        );
                    }
                    rebuilt += 1;
                    self.prefix().rebuild_next(segment)?
                }
            };
            self.indexed.push(IndexedSegment {
                segment,
                sealed_at: seal.time,
                seal: seal.position,
            });
        }
        if missing > 0 {
            tracing::info!("rebuilding index/: 100% ({missing} of {missing} segments)");
        }
        Ok(())
    }

    /// `None` unless both of the segment's files have a sound header.
    fn seal_of(&self, segment: &Segment) -> StoreResult<Option<FrameLink>> {
        let queues =
            table::read_header(self.disk, &self.layout.queue_index(segment.base), segment)?;
        let keys = table::read_header(self.disk, &self.layout.key_index(segment.base), segment)?;
        Ok(keys.and(queues).map(|header| header.seal))
    }

    pub(super) fn prefix(&self) -> IndexedPrefix<'_> {
        let Self { disk, layout, min_offsets, ref indexed } = *self;
        IndexedPrefix { disk, layout, min_offsets, indexed }
    }
}
