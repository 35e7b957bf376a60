//! `--route-aids`: two additions to routes, with which clients leave a lost leader before their next
//! poll. Both rely on how the Java and Go clients happen to work.
//!
//! - A *standby* is a second, write-only broker name at a follower. A producer's retry picks another
//!   name than the one that has failed.
//! - A *wake-up* is a broker with no address in a retry topic's route. A rebalance picks one of a
//!   topic's brokers at random, and fetches the route again if it finds no address.

use super::held;
use super::{Leader, SetConnection};
use crate::api::remoting::notices::write_rebalance;
use crate::api::remoting::request::Request;
use crate::api::remoting::response::Response;
use crate::api::remoting::session::Session;
use crate::model::names;
use crate::runtime;
use crate::wire::bodies::{BrokerData, Heartbeat, MASTER_ID, PERM_WRITE, QueueData, Route};
use crate::wire::codes::{NO_ROUTE_AIDS, request as code};
use crate::wire::header::Header;
use serde_json::json;
use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

/// It sorts after every legal broker name, so a key that is hashed by remainder keeps its queue.
const PREFIX: char = '~';
const LONGEST_ELECTION: Duration = Duration::from_secs(30);
/// A rebalance finds the wake-up half of the time, and Java 5 makes one a second.
const WAKING_TIME: Duration = Duration::from_secs(10);
const NOTICE_INTERVAL: Duration = Duration::from_millis(100);
/// Go waits for 30 s for a pull whose connection has closed, unless it gives the queue up. So for
/// this long it is told that its group is empty.
const GO_DROPPING_TIME: Duration = Duration::from_millis(800);

#[derive(Default)]
pub(super) struct WakeUp {
    is_running: Cell<bool>,
    is_dropping_queues: Cell<bool>,
}

fn add_standby(route: &mut Route) {
    // With other brokers in the route, more queues would move keys from one broker to another.
    let ([broker], [queues]) = (&route.broker_datas[..], &route.queue_datas[..]) else { return };
    let follower = broker.broker_addrs.iter().find(|(id, _)| *id != MASTER_ID);
    if let Some((_, address)) = follower.filter(|_| queues.perm & PERM_WRITE != 0) {
        let broker_name = format!("{PREFIX}{}", broker.broker_name);
        let broker_addrs = [(MASTER_ID.into(), address.clone())].into();
        let standby =
            BrokerData { broker_name: broker_name.clone(), broker_addrs, ..broker.clone() };
        let queues = QueueData { broker_name, perm: PERM_WRITE, ..queues.clone() };
        route.broker_datas.push(standby);
        route.queue_datas.push(queues);
    }
}

impl Request {
    /// A tool would take an aid for a broker, so there are none on the broker port.
    pub(in crate::api::remoting) fn answer_route(&self, topic: &str, mut route: Route) -> Response {
        let has_aids = self.session.set.as_ref().is_some_and(|set| set.gets_route_aids())
            && self.header.field(NO_ROUTE_AIDS).is_none()
            && !self.session.has_registered.get()
            && route.topic_queue_mapping_by_broker.is_empty();
        let addresses = match self.header.language() {
            "JAVA" if has_aids => json!({ MASTER_ID: null }),
            "GO" if has_aids => json!({}),
            _ => return Response::json(&route),
        };
        if !topic.starts_with(names::RETRY_PREFIX) {
            add_standby(&mut route);
            return Response::json(&route);
        }
        let mut route = json!(route);
        if let Some(brokers) = route["brokerDatas"].as_array_mut() {
            let (cluster, name) = (&self.broker.settings().cluster, format!("{PREFIX}{PREFIX}"));
            brokers
                .push(json!({ "cluster": cluster, "brokerName": name, "brokerAddrs": addresses }));
        }
        Response::json(&route)
    }
}

impl SetConnection {
    pub(super) fn gets_route_aids(&self) -> bool {
        if let Some(end) = &self.link_end {
            return end.has_route_aids.get();
        }
        let status = self.member.status.borrow();
        let own = status.member(&status.address).and_then(|own| own.profile.as_ref());
        self.member.has_route_aids
            && own.is_some_and(|own| own.namesrv_port == self.usage.dialled_port)
    }

    /// The answer to give in the leader's place, if there is one.
    pub(super) fn answer_to_drop_queues(&self, header: &Header) -> Option<Response> {
        let is_due = self.wake_up.is_dropping_queues.get()
            && header.code == code::GROUP_MEMBERS
            && !header.is_response();
        is_due.then(|| Response::json(&json!({ "consumerIdList": [] })))
    }

    /// For when the leader of this term has gone without a word.
    pub(super) fn wake_consumer(self: &Rc<Self>, session: &Rc<Session>, term: u64) {
        if !self.member.has_route_aids {
            return;
        }
        let (kept, header) = (self.heartbeat.borrow(), &mut Header::default());
        let body = kept.frames().first().and_then(|frame| held::decode(frame, header));
        let heartbeat = body.and_then(|body| serde_json::from_slice::<Heartbeat>(body).ok());
        // One notice makes a client rebalance all its groups.
        if let Some(consumer) = heartbeat.and_then(|it| it.consumer_data_set.into_iter().next())
            && !self.wake_up.is_running.replace(true)
        {
            let (connection, session) = (self.clone(), Rc::downgrade(session));
            let is_go = header.language() == "GO";
            runtime::spawn(async move {
                connection.ask_to_rebalance(session, &consumer.group_name, term, is_go).await;
                connection.wake_up.is_dropping_queues.set(false);
                connection.wake_up.is_running.set(false);
            });
        }
    }

    async fn ask_to_rebalance(&self, session: Weak<Session>, group: &str, term: u64, is_go: bool) {
        let lost = Instant::now();
        while self.member.leader() == Leader::Unknown || self.member.status.borrow().term <= term {
            if lost.elapsed() > LONGEST_ELECTION || session.strong_count() == 0 {
                return;
            }
            runtime::sleep(NOTICE_INTERVAL).await;
        }
        let elected = Instant::now();
        while elected.elapsed() < WAKING_TIME {
            self.wake_up.is_dropping_queues.set(is_go && elected.elapsed() < GO_DROPPING_TIME);
            match session.upgrade() {
                Some(session) => write_rebalance(&session, group),
                None => return,
            }
            // The first few are the likeliest to be needed.
            runtime::sleep(NOTICE_INTERVAL.max(elected.elapsed() / 10)).await;
        }
    }
}
