//! Finds the broker that leads a logic queue from the route, as a client does.

use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::reading::Queue;
use crate::client::{ClientError, Connection, Request};
use crate::model::limits;
use crate::wire::bodies::{QueueMapping, Route};
use crate::wire::codes::response;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(50);

/// Returns an empty route if the name server does not know the topic.
pub(super) fn route(cluster: &mut Cluster, topic: &str) -> Outcome<Route> {
    let namesrv = cluster.namesrv.clone();
    let answer = cluster.find(&namesrv, &Request::route(topic), response::NO_TOPIC)?;
    Ok(answer.map(|answer| answer.json()).transpose()?.unwrap_or_default())
}

/// Returns each queue by id, or `None` if its leader is down or it is being moved. The list is
/// empty for a plain topic.
pub fn leaders(cluster: &mut Cluster, topic: &str) -> Outcome<Vec<Option<Queue>>> {
    let route = route(cluster, topic)?;
    let mappings = || route.topic_queue_mapping_by_broker.values();
    // A name server keeps the mappings of brokers that have left, and of a deleted topic.
    let count = mappings().max_by_key(|it| it.epoch).map_or(0, |newest| newest.total_queues);
    let leader = |id: u32| {
        let claims = |it: &&QueueMapping| it.curr_id_map.contains_key(&id.cast_signed());
        let name = &mappings().filter(claims).max_by_key(|it| it.epoch)?.bname;
        let broker = route.broker_datas.iter().find(|it| it.broker_name == *name)?;
        Some(Queue { node: Node::master_of(broker).ok()?.into(), id, is_logic: true })
    };
    Ok((0..count.min(limits::QUEUES_PER_TOPIC)).map(leader).collect())
}

pub fn no_leader(topic: &str, id: usize) -> Failure {
    Failure::unreachable(format!("no running broker leads queue {id} of topic {topic:?}"))
}

/// Does `work` on the queue's broker. If the queue moves, it waits for that, and follows.
pub fn on_leader<T>(
    cluster: &mut Cluster,
    topic: &str,
    queue: &mut Queue,
    work: impl Fn(&mut Connection) -> Result<T, ClientError>,
) -> Outcome<T> {
    let deadline = Instant::now() + cluster.dialer.timeout;
    loop {
        let done = cluster.with(&queue.node, |broker| match work(broker) {
            Err(error)
                if error.code() == Some(response::NOT_LEADER) && Instant::now() < deadline =>
            {
                Ok(None)
            }
            outcome => outcome.map(Some),
        })?;
        if let Some(done) = done {
            return Ok(done);
        }
        match leaders(cluster, topic)?.into_iter().nth(queue.id as usize).flatten() {
            Some(leader) if leader != *queue => *queue = leader,
            _ => std::thread::sleep(PAUSE),
        }
    }
}
