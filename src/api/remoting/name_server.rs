//! The requests that brokers make of a name server. Only a broker with `--accept-brokers` serves them,
//! and each member of a replica set for itself.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::client;
use crate::cluster::listing::Listed;
use crate::cluster::registry::{Registrant, Registration, Registrations, Registry};
use crate::runtime::warn_rarely;
use crate::wire::bodies::Route;
use crate::wire::codes::{IS_RINGMQ, request as code, response};
use crate::wire::java_json::quote_keys;
use crate::wire::registration::{DataVersion, RegistrationBody};
use rustix::net::sockopt;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_128;

/// RocketMQ's, for a broker that names none.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
/// RocketMQ's brokers are silent for 30 s, so TCP's probes must find out that a machine has died.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const UNANSWERED_PROBES_MILLIS: u32 = 4000;

pub(super) fn is_from_broker(request_code: i32) -> bool {
    use code::*;
    matches!(
        request_code,
        NAME_SERVER_HELLO
            | REGISTER_BROKER
            | UNREGISTER_BROKER
            | REGISTER_TOPIC
            | DATA_VERSION
            | BROKER_MEMBERS
            | BROKER_HEARTBEAT
            | CHANGE_ROUTES
    )
}

impl Request {
    /// `None` unless this broker is a name server.
    pub fn registry(&self) -> Option<&Registry> {
        self.cluster.as_ref()?.registry()
    }

    fn refuse_broker(&self, cause: String) -> Response {
        warn_rarely!(peer = %self.session.peer, "refused a broker: {cause}");
        BrokerError::NoPermission(cause).into()
    }

    /// The registry, if the request comes from a network whose brokers may register.
    pub fn registry_for_broker(&self) -> Result<&Registry, Response> {
        let none =
            || BrokerError::NotSupported("registering a broker without --accept-brokers".into());
        let (registry, from) = (self.registry().ok_or_else(none)?, self.session.peer.ip());
        match registry.accepts(from) {
            true => Ok(registry),
            false => Err(self.refuse_broker(format!("{from} is not in --accept-brokers"))),
        }
    }

    /// RocketMQ's brokers do not sign, so for them the network has to do.
    fn registrant(&self, name: &str) -> Result<(&Registry, Registrant), Response> {
        let registry = self.registry_for_broker()?;
        let is_signed = self.broker.has_access_control() && self.is_signed_by_super_user();
        let is_ringmq = || {
            self.header.field(IS_RINGMQ).is_some() || self.broker.catalog().is_ringmq_broker(name)
        };
        if self.broker.has_access_control() && !is_signed && is_ringmq() {
            let cause = "a ringmq broker must sign; give all brokers the same --admin-secret-file";
            return Err(self.refuse_broker(cause.into()));
        }
        if name == self.broker.settings().broker_name {
            let cause =
                "the name server has this name already; give each broker its own --broker-name";
            return Err(self.refuse_broker(cause.into()));
        }
        let field = |name| self.header.field(name).unwrap_or("").to_owned();
        let (cluster, address) = (field("clusterName"), field("brokerAddr"));
        let connection = self.session.id.number;
        Ok((registry, Registrant { cluster, name: name.into(), address, connection, is_signed }))
    }

    fn watch_connection(&self) {
        if !self.session.has_registered.replace(true) {
            // These fail only if the connection is gone already.
            let socket = self.session.socket.socket();
            let _ = sockopt::set_tcp_keepidle(socket, PROBE_INTERVAL);
            let _ = sockopt::set_tcp_keepintvl(socket, PROBE_INTERVAL);
            let _ = sockopt::set_tcp_user_timeout(socket, UNANSWERED_PROBES_MILLIS);
            let _ = sockopt::set_socket_keepalive(socket, true);
        }
    }
}

/// Tells a ringmq broker that it may sign here, and which cluster's definitions are held here.
pub(super) async fn hello(request: Request) -> Answer {
    request.registry_for_broker()?;
    Ok(Response::success().text("cluster", &request.broker.settings().cluster))
}

pub(super) async fn register(mut request: Request) -> Answer {
    let (_, who) = request.registrant(request.text("brokerName")?)?;
    if request.optional("compressed")? == Some(true) {
        return Err(
            BrokerError::NotSupported("a broker's setting compressedRegister".into()).into()
        );
    }
    let timeout = request.optional("heartbeatTimeoutMillis")?.map(Duration::from_millis);
    let (id, timeout) =
        (request.required("brokerId")?, timeout.unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT));
    let ha_address = request.header.field("haServerAddr").unwrap_or("").into();
    let body = std::mem::take(&mut request.body);
    let master = request.registry_for_broker()?.change(move |all| {
        let registration = Registration { id, ha_address, timeout, digest: xxh3_128(&body) };
        if all.renew(&who, &registration, Instant::now()) {
            return Ok(None);
        }
        let body: RegistrationBody<'_> =
            serde_json::from_slice(&quote_keys(&body)).map_err(|error| {
                BrokerError::BadParameter(format!("the body is malformed: {error}"))
            })?;
        all.register(who, registration, body.topic_config_serialize_wrapper, Instant::now())
    });
    let master = master.await?;
    request.watch_connection();
    // RocketMQ's brokers learn from this table which topics are ordered.
    let catalog = request.broker.catalog();
    let keys = catalog.ordered_topic_keys().filter(|_| request.header.field(IS_RINGMQ).is_none());
    let response = match BTreeMap::from_iter(keys) {
        keys if keys.is_empty() => Response::success(),
        keys => Response::json(&json!({ "table": keys })),
    };
    Ok(match master {
        Some((address, ha_address)) => {
            response.text("masterAddr", address).text("haServerAddr", ha_address)
        }
        None => response,
    })
}

pub(super) async fn register_topic(request: Request) -> Answer {
    request.registry_for_broker()?;
    for queues in request.json::<Route>()?.queue_datas {
        let (registry, who) = request.registrant(&queues.broker_name)?;
        let (topic, listed) = (request.text("topic")?.to_owned(), Listed::of_queues(&queues));
        registry.change(move |all| all.register_topic(&who, &topic, listed)).await?;
    }
    Ok(Response::success())
}

pub(super) async fn unregister(request: Request) -> Answer {
    let (registry, who) = request.registrant(request.text("brokerName")?)?;
    registry.change(move |all| all.unregister(&who)).await?;
    Ok(Response::success())
}

async fn renew(request: &Request) -> Result<Option<DataVersion>, Response> {
    let (registry, who) = request.registrant(request.text("brokerName")?)?;
    Ok(registry.change(move |all| all.heartbeat(&who, Instant::now())).await?)
}

pub(super) async fn heartbeat(request: Request) -> Answer {
    renew(&request).await.map(|_| Response::success())
}

/// It counts as a heartbeat too.
pub(super) async fn compare_version(request: Request) -> Answer {
    let known = renew(&request).await?;
    let is_changed = known != Some(request.json()?);
    Ok(known
        .map_or_else(Response::success, |it| Response::json(&it))
        .text("changed", is_changed.to_string()))
}

pub(super) async fn members(request: Request) -> Answer {
    let (tables, name) = (request.registry_for_broker()?.tables(), request.text("brokerName")?);
    let addresses =
        tables.broker(name).map(|broker| broker.broker_addrs.clone()).unwrap_or_default();
    let group = json!({ "cluster": request.text("clusterName")?, "brokerName": name, "brokerAddrs": addresses });
    Ok(Response::json(&json!({ "brokerMemberGroup": group })))
}

/// The names of all topics, or of one cluster's. The list is made on the registry's thread.
pub(super) async fn topic_names(request: &Request, registry: &Registry) -> Answer {
    let cluster = request.header.field("cluster").filter(|name| !name.is_empty()).map(String::from);
    let is_ours = cluster.as_ref().is_none_or(|name| *name == request.broker.settings().cluster);
    let own: Vec<Arc<str>> =
        request.broker.catalog().topics().filter(|_| is_ours).map(|it| it.name.clone()).collect();
    let list = registry.change(move |all| {
        let names = BTreeSet::from_iter(all.tables().topic_names(cluster.as_deref()).chain(&own));
        json!({ "topicList": names }).to_string()
    });
    Ok(Response::text_body(list.await))
}

fn change_here(
    request: &Request,
    change: i32,
) -> Result<impl FnOnce(&mut Registrations) -> usize + use<>, Response> {
    let name =
        request.text(if change == code::DELETE_TOPIC_ROUTE { "topic" } else { "brokerName" })?;
    let tables = request.registry().map(Registry::tables).unwrap_or_default();
    let is_known = name == request.broker.settings().broker_name || tables.broker(name).is_some();
    let (name, cluster) = (name.to_owned(), request.optional::<String>("clusterName")?);
    Ok(move |all: &mut Registrations| match change {
        code::DELETE_TOPIC_ROUTE => {
            all.delete_route(&name, cluster.as_deref());
            0
        }
        _ if is_known => all.set_writable(&name, change == code::ADD_WRITE_PERM),
        _ => 0,
    })
}

/// Deletes a route, or wipes or restores a write permission, on all members.
pub(super) async fn change_routes(request: &Request, registry: &Registry) -> Answer {
    let change = request.header.code;
    let mut count = registry.change(change_here(request, change)?).await;
    if request.header.field("brokerName") == Some(&request.broker.settings().broker_name) {
        count = request.broker.catalog().topics().len();
    }
    let passed_on =
        request.to_forward(&["topic", "clusterName", "brokerName"]).field("change", change);
    if let Some(cluster) = &request.cluster {
        cluster
            .tell_other_members(&client::Request { code: code::CHANGE_ROUTES, ..passed_on })
            .await?;
    }
    Ok(match change {
        code::WIPE_WRITE_PERM => Response::success().number("wipeTopicCount", count),
        code::ADD_WRITE_PERM => Response::success().number("addTopicCount", count),
        _ => Response::success(),
    })
}

/// For the other members' part of `change_routes`.
pub(super) async fn follow_change(request: Request) -> Answer {
    let none = || BrokerError::NotSupported("a change of routes without --accept-brokers".into());
    let (registry, change) = (request.registry().ok_or_else(none)?, request.required("change")?);
    if !matches!(change, code::DELETE_TOPIC_ROUTE | code::WIPE_WRITE_PERM | code::ADD_WRITE_PERM) {
        return Err(Response::new(response::INVALID_PARAMETER, "no such change of routes"));
    }
    registry.change(change_here(&request, change)?).await;
    Ok(Response::success())
}
