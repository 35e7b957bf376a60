//! Moves a message that is in flight to its group's dead-letter topic. The copy is stored before
//! the ack, so a crash between the two repeats the message and does not lose it.

use super::settle::{Outcome, stale};
use super::{PoppedMessage, Receipt, TopicGroup, queue_key};
use crate::broker::consume::progress::Progress;
use crate::broker::{Broker, BrokerError, BrokerResult, Context, Reply, Services};
use crate::model::TopicId;
use crate::store::QueueRead;
use crate::wire::record::{Record, Stamp};
use bytes::Bytes;
use std::sync::Arc;

impl Progress {
    /// `None` if the message is settled, or retention has deleted it.
    fn read_in_flight(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        receipt: Receipt,
        reply: Reply<Option<PoppedMessage>>,
    ) {
        let queue = self.pops.group_mut(key).and_then(|state| state.queues.get(&receipt.queue));
        let flight = queue.and_then(|queue| queue.flight(receipt.offset));
        let is_ordered = queue.is_some_and(|queue| queue.is_ordered(receipt.offset));
        let (key, from) = (queue_key(key, receipt.queue), receipt.offset);
        let Some(flight) = flight.filter(|_| from >= cx.store.range(key).start) else {
            return reply.send(cx, Ok(None));
        };
        if flight.popped_at != receipt.popped_at {
            return reply.send(cx, Err(stale(receipt, "it has been delivered again")));
        }
        let read = QueueRead { key, from, max_messages: 1, max_bytes: 0, filter: None };
        let redeliveries = flight.redeliveries();
        cx.read(cx.store.read(read), move |_, cx, found| {
            // The read passes over a message that is superseded or lost.
            let is_it = |record: &Bytes| Stamp::of(record).queue_offset == from;
            let message = |record| PoppedMessage { receipt, redeliveries, is_ordered, record };
            reply.send(cx, found.map(|found| found.records.into_iter().find(is_it).map(message)));
        });
    }
}

impl Broker {
    async fn store_dead_letter(&self, group: &str, message: &PoppedMessage) -> BrokerResult<()> {
        let unreadable = || BrokerError::ReadFailed("the message's record cannot be read".into());
        self.dead_letter(group, Record::decode(&message.record).ok_or_else(unreadable)?).await
    }

    async fn ack_dead_letters(
        &self,
        key: TopicGroup,
        receipts: Vec<Receipt>,
    ) -> BrokerResult<Vec<BrokerResult<()>>> {
        let owner = self.owner_of(key.0);
        self.ask(owner, move |services, cx, reply| {
            services.progress.ack(cx, &key, &receipts, Outcome::DeadLetter, reply)
        })
        .await
    }

    /// Returns once the dead letter and the ack are stored. A repeat is harmless.
    pub async fn dead_letter_receipt(
        &self,
        topic: TopicId,
        group: Arc<str>,
        receipt: Receipt,
    ) -> BrokerResult<()> {
        let key = (topic, group.clone());
        let read = move |services: &mut Services, cx: &mut Context<'_>, reply| {
            services.progress.read_in_flight(cx, &key, receipt, reply)
        };
        let outcomes = match self.ask(self.owner_of(topic), read).await? {
            Some(mut message) => {
                message.raise_reconsume_count();
                self.store_dead_letter(&group, &message).await?;
                self.ack_dead_letters((topic, group), vec![receipt]).await?
            }
            None => self.ack(topic, group, vec![receipt]).await?,
        };
        outcomes.into_iter().collect()
    }

    /// Moves the chosen messages to the dead-letter topic, and out of the list. One whose
    /// dead letter cannot be stored stays there, and the error is returned.
    pub async fn dead_letter_popped(
        &self,
        topic: TopicId,
        group: &Arc<str>,
        messages: &mut Vec<PoppedMessage>,
        is_chosen: impl Fn(&PoppedMessage) -> bool,
    ) -> BrokerResult<()> {
        let (mut dead, mut outcome) = (Vec::new(), Ok(()));
        for message in messages.iter().filter(|message| is_chosen(message)) {
            match self.store_dead_letter(group, message).await {
                Ok(()) => dead.push(message.receipt),
                Err(error) => outcome = Err(error),
            }
        }
        if !dead.is_empty() {
            messages.retain(|message| !dead.contains(&message.receipt));
            // Without the ack, they are delivered again.
            self.ack_dead_letters((topic, group.clone()), dead).await.ok();
        }
        outcome
    }
}
