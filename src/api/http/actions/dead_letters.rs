//! Replays or discards a group's dead letters on this broker.

use super::{counted, say};
use crate::api::http::queue::Settled;
use crate::api::http::reply::{Answer, Failure};
use crate::api::http::request::Request;
use crate::broker::access::Action::{Sub, Update};
use crate::broker::access::Resource;
use crate::broker::audit::{Action, Change};
use crate::broker::catalog::Topic;
use crate::broker::consume::retry::Marking;
use crate::model::{QueueId, QueueOffset, names};
use crate::store::QueueKey;
use crate::wire::retention::MOST_REPLAYED;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A replay of this many takes a few seconds.
const MOST_AT_ONCE: usize = 2048;

struct Chosen {
    topic: Arc<Topic>,
    key: QueueKey,
    /// In order. There is at least one.
    letters: Vec<(QueueId, QueueOffset)>,
    marking: Marking,
    /// How many more were asked for.
    left: u64,
}

impl Chosen {
    /// Those of `offsets` that still wait, so that a page that is out of date repeats none. With the
    /// parameter `before` instead, the oldest that wait before that offset.
    async fn of(request: &Request) -> Result<Self, Failure> {
        let Request { broker, query, .. } = request;
        let name = names::dead_letter_topic(query.required("group")?);
        request.check(&[Sub, Update], Resource::Group(names::REPLAY_GROUP))?;
        request.check(&[Sub, Update], Resource::Topic(&name))?;
        let topic = broker.catalog().topic(&name)?;
        let key = topic.queue(query.number("queue")?.unwrap_or(0))?;
        let (range, settled) = (broker.queue_range(key).await?, Settled::of(broker, key).await?);
        let stored = range.start.0..range.end.0;
        let (offsets, marking, left) = match query.number::<u64>("before")? {
            Some(before) => {
                let asked = stored.start..before.clamp(stored.start, stored.end);
                let offsets = Vec::from_iter(settled.others(asked.clone()).take(MOST_AT_ONCE));
                let left = settled.count_others(asked) - offsets.len() as u64;
                (offsets, Marking::WithEarlier, left)
            }
            None => {
                let asked =
                    BTreeSet::from_iter(query.numbers("offsets", MOST_REPLAYED)?).into_iter();
                let waiting =
                    asked.filter(|offset| stored.contains(offset) && !settled.has(*offset));
                (waiting.collect(), Marking::Single, 0)
            }
        };
        if offsets.is_empty() {
            return Err(Failure::bad_request("none of these dead letters waits any more"));
        }
        let letters = offsets.into_iter().map(|offset| (key.queue, QueueOffset(offset))).collect();
        Ok(Self { topic, key, letters, marking, left })
    }

    /// `line` is given their number, with its noun.
    fn say(&self, request: &Request, line: impl FnOnce(String) -> String) -> Answer {
        let more =
            |left| format!("{left} more are left. The `ringmq dlq` command takes all at once.");
        let place = request.cluster.as_ref().map(|_| {
            let settings = request.broker.settings();
            format!("These are of broker {}. Each broker has its own.", settings.broker_name)
        });
        let first = line(counted(self.letters.len() as u64, "dead letter"));
        say([first].into_iter().chain((self.left > 0).then(|| more(self.left))).chain(place))
    }
}

pub(in crate::api::http) async fn replay(request: Request) -> Answer {
    let group = request.query.required("group")?;
    request.check(&[Sub, Update], Resource::Group(group))?;
    let chosen = Chosen::of(&request).await?;
    if request.is_preview() {
        let effect = |count| format!("Group {group} will get {count} again. No other group does.");
        return chosen.say(&request, effect);
    }
    for some in chosen.letters.chunks(MOST_REPLAYED) {
        request.broker.replay_dead_letters(&request.actor(), group, some, chosen.marking).await?;
    }
    chosen.say(&request, |count| format!("Replayed {count}."))
}

pub(in crate::api::http) async fn discard(request: Request) -> Answer {
    let (chosen, broker) = (Chosen::of(&request).await?, &request.broker);
    if request.is_preview() {
        let effect =
            |count| format!("{count} will be left out of replays, and deleted by retention.");
        return chosen.say(&request, effect);
    }
    let Chosen { topic, key, letters, marking, .. } = &chosen;
    let change = Change::new(Action::MarkDeadLetters, format_args!("Topic:{}", topic.name));
    if let (Marking::WithEarlier, Some((queue, last))) = (marking, letters.last()) {
        let change = change.with(format_args!("all up to offset {last} of queue {queue}"));
        request
            .audited(change, async { Ok(broker.mark_before(*key, last.plus(1)).await?) })
            .await?;
    } else {
        let pairs = Vec::from_iter(letters.iter().map(|(queue, offset)| (queue.0, offset.0)));
        let change = change.with(format_args!("letters={}", serde_json::json!(pairs)));
        request
            .audited(change, async { Ok(broker.mark_dead_letters(topic, letters).await?) })
            .await?;
    }
    chosen.say(&request, |count| format!("Discarded {count}."))
}
