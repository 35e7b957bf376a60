//! Pulls from a logic queue. Records keep their physical offsets, and the client adds the answer's
//! `offsetDelta`.

use super::StaticTopics;
use super::owners::link_request;
use crate::broker::BrokerResult;
use crate::broker::consume::filter::{Filter, SCAN_MESSAGES, TAG_KIND};
use crate::broker::consume::pull::{MAX_BYTES, MAX_MESSAGES, PullRequest, PullStatus, Pulled};
use crate::broker::static_topics::LogicQueue;
use crate::client::{self, ClientError, Incoming};
use crate::model::mapping::Link;
use crate::model::{LogicOffset, QueueOffset};
use crate::runtime::sleep;
use crate::wire::codes::pull_flag::HAS_SUBSCRIPTION;
use crate::wire::codes::{request, response};
use bytes::Bytes;
use std::time::Duration;

const WAIT_FOR_AGREEMENT: Duration = Duration::from_secs(1);

impl StaticTopics {
    /// The offsets in `pull` and in `Pulled` are logic ones. Also returns the first offset of the
    /// link that was read, which a client adds to the offset in each record.
    pub async fn pull(
        &self,
        mut queue: LogicQueue,
        pull: PullRequest,
    ) -> BrokerResult<(Pulled, LogicOffset)> {
        let (broker, from) = (&self.broker, LogicOffset(pull.from.0));
        let commit = pull.commit.map(|offset| LogicOffset(offset.0));
        let reset = broker
            .begin_logic_pull((pull.connection, pull.group.clone()), queue.clone(), from, commit)
            .await?;
        if from < queue.link().start() {
            queue = self.ensure_taken_over(queue).await?;
        }
        let (chain, own) = (queue.chain(), queue.link());
        let (start, index) = (chain.0[0].start(), chain.link_from(from));
        let link = &chain.0[index];
        let moved_to = reset.or((from < start).then_some(start));
        let physical = PullRequest { from: link.physical(from), commit: None, ..pull.clone() };

        let (status, records, next, range) = if let Some(next) = moved_to {
            (PullStatus::OffsetMoved, Vec::new(), next, broker.queue_range(queue.key()).await?)
        } else if let Some(following) = chain.0.get(index + 1) {
            let Pulled { status, records, next, .. } =
                self.pull_from_owner(&queue, link, physical).await?;
            let is_at_end = link.length.is_some_and(|length| next.0 >= length);
            let next = if is_at_end { following.start() } else { link.logic(next) };
            (status, records, next, broker.queue_range(queue.key()).await?)
        } else {
            let Pulled { status, records, next, range } = broker.pull(physical).await?;
            let mut next = own.logic(next);
            if status == PullStatus::NothingNew {
                // The wait also ends when the queue moves away, and the client must then find the
                // new leader.
                broker.refresh(&queue)?;
            } else if status == PullStatus::OffsetMoved && next == own.start() {
                // This is how a held pull learns that its group was reset to an earlier link.
                next =
                    broker.logic_offset(pull.group, &queue).await?.map_or(next, |at| at.min(next));
            }
            (status, records, next, range)
        };
        let oldest = if chain.earlier().is_empty() { own.logic(range.start) } else { start };
        let range = QueueOffset(oldest.0)..QueueOffset(own.logic(range.end).0);
        let pulled = Pulled { status, records, next: QueueOffset(next.0), range };
        Ok((pulled, link.start()))
    }

    /// The filter is applied here, since the earlier owner may not evaluate SQL.
    async fn pull_from_owner(
        &self,
        queue: &LogicQueue,
        link: &Link,
        pull: PullRequest,
    ) -> BrokerResult<Pulled> {
        let wanted = pull.max_messages.min(MAX_MESSAGES);
        let scanned = if matches!(pull.filter, Filter::All) { 0 } else { SCAN_MESSAGES };
        let query = link_request(request::PULL, &queue.topic, link)
            .field("consumerGroup", &pull.group)
            .field("queueOffset", pull.from)
            .field("maxMsgNums", wanted.max(scanned))
            .field("maxMsgBytes", pull.max_bytes.min(MAX_BYTES))
            .field("sysFlag", HAS_SUBSCRIPTION)
            .field("commitOffset", 0)
            .field("suspendTimeoutMillis", 0)
            .field("subscription", "*")
            .field("subVersion", 0)
            .field("expressionType", TAG_KIND);
        let mut pulled = self.ask(link, query, |answer| read_pulled(answer, pull.from)).await?;
        if pulled.status == PullStatus::Found {
            let is_waiting =
                pulled.keep_matching(&pull.filter, &self.broker.conflicting_filters(&pull), wanted);
            if is_waiting && pulled.next == pull.from {
                // Such a pull is not held, and the client would come back at once.
                sleep(pull.hold.min(WAIT_FOR_AGREEMENT)).await;
                self.broker.note_wait(&pull, QueueOffset(link.logic(pull.from).0));
                pulled.status = PullStatus::NothingNew;
            }
        }
        Ok(pulled)
    }
}

fn read_pulled(answer: Incoming, from: QueueOffset) -> Result<Pulled, ClientError> {
    let client::Pulled { next_offset, min_offset, max_offset, response } =
        client::Pulled::from_response(answer)?;
    let status = match response.code() {
        response::SUCCESS => PullStatus::Found,
        response::PULL_AGAIN => PullStatus::NoMatch,
        response::PULL_OFFSET_MOVED if from.0 <= max_offset => PullStatus::OffsetMoved,
        // The owner has fewer messages than it handed over. Pulling again at once would only spin.
        _ => return Err(ClientError::BadAnswer(format!("message: it ends at {max_offset}"))),
    };
    let sizes: Vec<_> = response.records()?.iter().map(|record| record.encoded_len()).collect();
    let mut body = Bytes::from(response.body);
    let records = sizes.into_iter().map(|size| body.split_to(size)).collect();
    let range = QueueOffset(min_offset)..QueueOffset(max_offset);
    Ok(Pulled { status, records, next: QueueOffset(next_offset), range })
}
