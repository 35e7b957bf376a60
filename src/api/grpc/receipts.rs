//! What a consumer does with a receipt handle: ack, change of invisibility, and dead-lettering.
//!
//! Push consumers repeat these until they succeed or the handle is called invalid, so that is the
//! answer whenever a handle can never work.

use super::budget::ChargeKind;
use super::call::Call;
use super::status::{self, Answer};
use crate::broker::consume::pop::Receipt;
use crate::model::{QueueId, QueueOffset, TopicId};
use crate::wire::grpc::{
    AckMessageRequest, AckMessageResponse, AckMessageResultEntry, ChangeInvisibleDurationRequest,
    ChangeInvisibleDurationResponse, Code, DeadLetterRequest, Resource, Status, Time,
};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const MOST_INVISIBLE: Duration = Duration::from_secs(12 * 3600);

/// The topic and group that handles belong to.
pub struct Scope {
    pub topic: TopicId,
    pub group: Arc<str>,
    /// A checksum that ends each handle, so that a handle of another group or topic acknowledges
    /// nothing.
    mark: u32,
    /// The scope of the dead letters that were replayed to the group, if there have been any.
    replayed: Option<Box<Scope>>,
}

fn invalid(cause: impl std::fmt::Display) -> Status {
    Status::new(Code::InvalidReceiptHandle, format!("receipt_handle is not valid: {cause}"))
}

impl Scope {
    pub fn new(topic: TopicId, group: Arc<str>) -> Self {
        let mut mark = crc32fast::Hasher::new_with_initial(topic.0);
        mark.update(group.as_bytes());
        Self { topic, group, mark: mark.finalize(), replayed: None }
    }

    /// The scope that a request names. It also notes that the client has settled a message.
    fn named(call: &Call, topic: &Option<Resource>, group: &Option<Resource>) -> Answer<Self> {
        if let Some(client) = call.known_client() {
            client.attempts.borrow_mut().note_settlement();
        }
        let (topic, group) = (status::topic_name(topic)?, status::group_name(group)?);
        let own =
            Self::new(call.broker().catalog().topic(topic).map_err(invalid)?.id, group.into());
        let replays = call.broker().replay_topic(group, topic);
        Ok(Self { replayed: replays.map(|it| Self::new(it.id, group.into()).into()), ..own })
    }

    /// `receipt`, with the topic that the message is stored in.
    fn find(&self, handle: &str) -> Answer<(TopicId, Receipt)> {
        let of_replay = self.replayed.as_ref().and_then(|scope| scope.find(handle).ok());
        of_replay.map_or_else(|| Ok((self.topic, self.receipt(handle)?)), Ok)
    }

    pub fn handle(&self, Receipt { queue, offset, popped_at }: Receipt) -> String {
        format!("{queue} {offset} {popped_at} {}", self.mark)
    }

    pub fn receipt(&self, handle: &str) -> Answer<Receipt> {
        let mut parts = handle.split(' ');
        let mut read = || {
            let queue = QueueId(parts.next()?.parse().ok()?);
            let offset = QueueOffset(parts.next()?.parse().ok()?);
            let receipt = Receipt { queue, offset, popped_at: parts.next()?.parse().ok()? };
            (parts.next()?.parse() == Ok(self.mark) && parts.next().is_none()).then_some(receipt)
        };
        read().ok_or_else(|| invalid("this broker gave no such handle for this topic and group"))
    }
}

pub(super) fn invisible_time(asked: Option<Time>, least: Duration) -> Answer<Duration> {
    let time = asked.unwrap_or_default().duration();
    time.filter(|time| (least..=MOST_INVISIBLE).contains(time)).ok_or_else(|| {
        let [least, most] = [least, MOST_INVISIBLE].map(humantime::format_duration);
        let cause = format!("invisible_duration must be from {least} to {most}");
        Status::new(Code::IllegalInvisibleTime, cause)
    })
}

pub(super) async fn ack(call: &Call, request: AckMessageRequest) -> Answer<AckMessageResponse> {
    const MOST_ENTRIES: usize = 4096;
    let scope = Scope::named(call, &request.topic, &request.group)?;
    if !(1..=MOST_ENTRIES).contains(&request.entries.len()) {
        return Err(Status::new(
            Code::BadRequest,
            format!("entries must hold 1 to {MOST_ENTRIES}"),
        ));
    }
    // For each topic, its receipts with the indexes of their entries.
    let (mut entries, mut receipts) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for entry in request.entries {
        let receipt = status::check_not_lite(&entry.lite_topic)
            .and_then(|()| scope.find(&entry.receipt_handle));
        let index = entries.len();
        let kept = receipt
            .map(|(topic, receipt)| receipts.entry(topic).or_default().push((index, receipt)));
        entries.push(AckMessageResultEntry {
            message_id: entry.message_id,
            receipt_handle: entry.receipt_handle,
            status: kept.err(),
        });
    }
    // Small entries make a large reply.
    let mut held = call.connection.budget.charge(ChargeKind::Request, 0);
    held.grow(entries.len() * 256)?;
    for (topic, of_topic) in receipts {
        let (indexes, receipts): (Vec<_>, _) = of_topic.into_iter().unzip();
        let outcomes = call.broker().ack(topic, scope.group.clone(), receipts).await?;
        for (index, outcome) in indexes.into_iter().zip(outcomes) {
            entries[index].status = Some(outcome.map_or_else(Into::into, |()| Status::ok()));
        }
    }
    let status = status::overall(entries.iter().filter_map(|entry| entry.status.as_ref()));
    if status.code() != Code::Ok {
        // A deposed leader does not know the handles that its successor has given out.
        call.broker().confirm_leadership().await?;
    }
    Ok(AckMessageResponse { status: Some(status), entries })
}

pub(super) async fn change_invisibility(
    call: &Call,
    request: ChangeInvisibleDurationRequest,
) -> Answer<ChangeInvisibleDurationResponse> {
    status::check_not_lite(&request.lite_topic)?;
    let scope = Scope::named(call, &request.topic, &request.group)?;
    let invisible = invisible_time(request.invisible_duration, Duration::ZERO)?;
    let (broker, (topic, receipt)) = (call.broker(), scope.find(&request.receipt_handle)?);
    let counts = request.suspend != Some(true);
    broker.change_invisibility(topic, scope.group, receipt, invisible, counts).await?;
    let (status, receipt_handle) = (Some(Status::ok()), request.receipt_handle);
    Ok(ChangeInvisibleDurationResponse { status, receipt_handle })
}

pub(super) async fn dead_letter(call: &Call, request: DeadLetterRequest) -> Answer<()> {
    status::check_not_lite(&request.lite_topic)?;
    let scope = Scope::named(call, &request.topic, &request.group)?;
    let (topic, receipt) = scope.find(&request.receipt_handle)?;
    Ok(call.broker().dead_letter_receipt(topic, scope.group, receipt).await?)
}
