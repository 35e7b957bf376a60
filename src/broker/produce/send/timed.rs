//! Sends that wait outside their queue until they are due.

use super::{SendOptions, Sent, Ticket};
use crate::broker::apply::kinds;
use crate::broker::produce::timers::timer_properties;
use crate::broker::shard::Completion;
use crate::broker::{BrokerResult, Shard};
use crate::model::{TopicId, UnixMillis};
use crate::store::Envelope;
use crate::wire::record::Record;

impl Shard {
    pub(super) fn send_timer(
        &mut self,
        topic: TopicId,
        record: &Record<'_>,
        due: UnixMillis,
        ticket: Ticket,
    ) -> BrokerResult<()> {
        self.check_room_for_timer()?;
        let properties = &timer_properties(record.properties, due)?;
        self.intake.properties.check(properties)?;
        let (envelope, record) =
            (Envelope::new(kinds::TIMER, topic), Record { properties, ..*record });
        let sent = self.put_sent(envelope, &record, &SendOptions::of(properties));
        self.completions
            .push_back(Completion::Send(ticket, Sent { timer: Some((topic, due)), ..sent }));
        Ok(())
    }
}
