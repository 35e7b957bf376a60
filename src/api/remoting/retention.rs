//! ringmq's own requests about what groups hold past retention, and about single dead letters.

use super::request::{GroupsAndTopics, Request};
use super::response::{Answer, Response};
use crate::broker::access::Resource;
use crate::broker::admin::inspect::READ;
use crate::broker::consume::retry::Marking;
use crate::broker::{BrokerError, BrokerResult};
use crate::model::{QueueId, QueueOffset, names};
use crate::wire::codes::response as code;
use crate::wire::retention::Marks;

fn done(outcome: BrokerResult<()>) -> Answer {
    match outcome {
        Ok(()) => Ok(Response::success()),
        Err(BrokerError::NotFound(cause)) => Err(Response::new(code::NOT_FOUND, cause)),
        Err(error) => Err(error.into()),
    }
}

/// Of the group that is named, or else of all groups.
pub(super) async fn overdue_holds(request: Request) -> Answer {
    // The signature has been checked on the way here.
    let caller =
        request.broker.authenticate(request.user(), request.session.peer.ip(), |_| true)?;
    let named = request.header.field("consumerGroup");
    let is_wanted = |group: &str| {
        named.is_none_or(|named| named == group) && caller.may(READ, Resource::Group(group))
    };
    Ok(Response::json(&request.broker.overdue_holds(is_wanted).await))
}

pub(super) async fn release_hold(request: Request) -> Answer {
    let (topic, group) = (request.topic()?, request.text("consumerGroup")?);
    if request.broker.catalog().find_group(group).is_none() {
        return Err(BrokerError::NoGroup(format!("{group:.255}")).into());
    }
    done(request.broker.release_hold(topic.id, group.into()).await)
}

pub(super) async fn marked_dead_letters(request: Request) -> Answer {
    let marked = request.broker.marked_dead_letters(request.topic()?.id).await?;
    let letters = marked.into_iter().map(|(queue, offset)| (queue.0, offset.0)).collect();
    Ok(Response::json(&Marks { letters }))
}

/// A mark does what the replay's offset does, so it takes the rights to move that.
pub(super) fn replay_group_and_topic(request: &Request) -> GroupsAndTopics {
    Ok(vec![(names::REPLAY_GROUP.into(), request.text("topic")?.into())])
}

pub(super) async fn mark_dead_letters(request: Request) -> Answer {
    let (topic, Marks { letters }) = (request.topic()?, request.json()?);
    let letters = letters.into_iter().map(|(queue, offset)| (QueueId(queue), QueueOffset(offset)));
    done(request.broker.mark_dead_letters(&topic, &Vec::from_iter(letters)).await)
}

/// A replay reads the group's dead letters, marks them, and gives the group messages.
pub(super) fn groups_of_replay(request: &Request) -> GroupsAndTopics {
    let group = request.text("consumerGroup")?;
    Ok([group, names::REPLAY_GROUP].map(|it| (it.into(), names::dead_letter_topic(group))).into())
}

pub(super) async fn replay_dead_letters(request: Request) -> Answer {
    let (group, Marks { letters }) = (request.text("consumerGroup")?, request.json()?);
    let letters: Vec<_> =
        letters.into_iter().map(|(queue, at)| (QueueId(queue), QueueOffset(at))).collect();
    let marking = match request.optional("marksEarlier")? {
        Some(true) => Marking::WithEarlier,
        _ => Marking::SingleOrAgain,
    };
    done(request.broker.replay_dead_letters(&request.actor(), group, &letters, marking).await)
}
