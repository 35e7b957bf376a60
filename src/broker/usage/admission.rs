//! Decides whether one more timer or transaction may be stored. It runs on the topic's shard, and
//! counts those on their way to the log too, so that a client cannot pass a limit by sending fast.

use super::{Cause, Held, Holder, Holdings};
use crate::broker::catalog::Topic;
use crate::broker::{BrokerError, BrokerResult, Context};
use crate::model::{UserId, fairness, names};
use crate::store::Room;
use crate::wire::quotas::Quota;

/// Its rows in the tables, and the name of its group.
const HOLDER_BYTES: usize = 512;
const SMALL_SHARE: u64 = 16;

pub(in crate::broker) struct Admissions {
    kind: Held,
    arriving: Holdings,
}

/// Once the bytes that wait take their part of the disk, only the senders that hold few go on.
fn check_room_to_wait(cx: &Context<'_>, topic: &Topic, held_bytes: usize) -> BrokerResult<()> {
    let is_refused = cx.store.room() == Room::NoWaits
        && held_bytes as u64 > cx.store.waiting_bytes() / SMALL_SHARE
        // A consumer that cannot hand back a failed message cannot catch up.
        && !names::takes_failed_messages(&topic.name);
    let cause =
        "the room that is left is needed to deliver the timed and transactional messages that wait";
    if is_refused { Err(BrokerError::NoRoom(cause.into())) } else { Ok(()) }
}

impl Admissions {
    /// `stored` is what the state holds, in this call and all the others.
    pub fn start(cx: &mut Context<'_>, kind: Held, stored: &Holdings) -> Self {
        let admissions = Self { kind, arriving: Holdings::default() };
        admissions.publish(cx, stored);
        stored.users().for_each(|user| admissions.publish_user(cx, stored, user));
        admissions
    }

    pub fn publish(&self, cx: &Context<'_>, stored: &Holdings) {
        let count = stored.total() + self.arriving.total();
        cx.usage.set(self.kind, count, count * self.kind.bytes() + stored.holders() * HOLDER_BYTES);
    }

    pub fn publish_user(&self, cx: &mut Context<'_>, stored: &Holdings, user: UserId) {
        cx.usage.set_for(user, self.kind, stored.of_user(user) + self.arriving.of_user(user));
    }

    /// After `Ok`, `arrived` must be called when the append has its outcome. `bytes` is its size, which
    /// stands for that of its holder's others too.
    pub fn admit(
        &mut self,
        cx: &mut Context<'_>,
        stored: &Holdings,
        topic: &Topic,
        holder: Holder,
        bytes: usize,
    ) -> BrokerResult<()> {
        let held = stored.of(holder) + self.arriving.of(holder);
        check_room_to_wait(cx, topic, (held + 1) * bytes)?;
        self.publish(cx, stored);
        self.check(cx, stored, topic, holder)?;
        self.arriving.add(holder, 1);
        self.publish_user(cx, stored, holder.user);
        Ok(())
    }

    pub fn arrived(&mut self, cx: &mut Context<'_>, stored: &Holdings, holder: Holder) {
        self.arriving.remove(holder, 1);
        self.publish_user(cx, stored, holder.user);
    }

    fn check(
        &self,
        cx: &mut Context<'_>,
        stored: &Holdings,
        topic: &Topic,
        holder: Holder,
    ) -> BrokerResult<()> {
        let (cause, what, limit_of): (_, _, fn(&Quota) -> Option<u64>) = match self.kind {
            Held::Timers => (Cause::Timers, "waiting timers", |quota| quota.timers),
            _ => (Cause::Transactions, "open transactions", |quota| quota.transactions),
        };
        let refuse = |reason| Err(BrokerError::OverLimit { cause, reason });
        let (name, quotas) = (&topic.name, cx.catalog.quotas());
        if let Some(limit) = quotas.of_topic(name).and_then(limit_of)
            && (stored.of_topic(topic.id) + self.arriving.of_topic(topic.id)) as u64 >= limit
        {
            return refuse(format!("Topic:{name} is at its quota of {limit} {what}"));
        }
        if let Some((name, quota)) = quotas.of_user(holder.user)
            && let Some(limit) = limit_of(quota)
            && cx
                .usage
                .user(holder.user)
                .is_some_and(|it| it.account.count(self.kind) as u64 >= limit)
        {
            return refuse(format!("User:{name} is at its quota of {limit} {what}"));
        }
        let (held, shared) = (stored.of(holder) + self.arriving.of(holder), cx.usage.shared());
        let has = || format!("this sender has {held} {what} in topic {name:?}");
        if let Some(limit) = cx.settings.timers.max_waiting.filter(|_| self.kind == Held::Timers)
            && !fairness::has_room(held, shared.count(Held::Timers), limit)
        {
            let has = has();
            return refuse(format!("{has}, which is too large a part of {limit} (--max-timers)"));
        }
        match shared.has_memory_for(held * self.kind.bytes()) {
            true => Ok(()),
            false => Err(shared.refusal(cause, has())),
        }
    }
}
