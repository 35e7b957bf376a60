//! Every path, with what it serves and what its caller must be allowed.

use super::reply::{Answer, Content, Failure};
use super::request::{Query, Request};
use super::{Http, cluster, groups, guard, messages, overview, prometheus, set, topics};
use crate::broker::access::{Action, Principal, Resource, SignIns};
use crate::broker::admin::inspect::READ;
use crate::metrics::counters;
use crate::runtime;
use crate::wire::signature;
use http::request::Parts;
use http::{Method, StatusCode};
use std::net::IpAddr;
use std::pin::Pin;
use std::rc::Rc;

const REQUESTS_PER_CORE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// Open to anyone. Not even the `Host` is checked, since a probe learns only whether the broker
    /// runs.
    Nothing,
    /// Any user. The answer leaves out the topics and groups that the user may not read.
    SigningIn,
    /// `Get` on the cluster.
    Cluster,
    /// The right to read the topic that the parameter `topic` names.
    Topic,
    /// The right to read the group that the parameter `group` names.
    Group,
}

enum Serves {
    Health,
    Readiness,
    File { kind: &'static str, text: &'static str },
    State(AnsweredBy, fn(Request) -> Pin<Box<dyn Future<Output = Answer>>>),
}

/// Which members of a replica set have the answer. A lone broker has all answers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AnsweredBy {
    Any,
    Leader,
}

pub struct Route {
    pub path: &'static str,
    pub needs: Needs,
    serves: Serves,
}

macro_rules! file {
    ($path:expr, $name:literal, $kind:literal) => {
        Route {
            path: $path,
            needs: Needs::SigningIn,
            serves: Serves::File {
                kind: concat!($kind, "; charset=utf-8"),
                text: include_str!(concat!("console/", $name)),
            },
        }
    };
    ($name:literal, $kind:literal) => {
        file!(concat!("/", $name), $name, $kind)
    };
}

macro_rules! state {
    ($path:literal, $needs:ident, $by:ident, $function:path) => {
        Route {
            path: $path,
            needs: Needs::$needs,
            serves: Serves::State(AnsweredBy::$by, |request| Box::pin($function(request))),
        }
    };
}

pub static ROUTES: &[Route] = &[
    Route { path: "/healthz", needs: Needs::Nothing, serves: Serves::Health },
    Route { path: "/readyz", needs: Needs::Nothing, serves: Serves::Readiness },
    state!("/metrics", Cluster, Any, prometheus::scrape),
    state!("/api/overview", Cluster, Any, overview::show),
    state!("/api/cluster", Cluster, Any, cluster::show),
    state!("/api/set", Cluster, Any, set::show),
    state!("/api/cluster/group", Group, Any, cluster::lag),
    state!("/api/topics", SigningIn, Leader, topics::list),
    state!("/api/topic", Topic, Leader, topics::show),
    state!("/api/groups", SigningIn, Leader, groups::list),
    state!("/api/group", Group, Leader, groups::show),
    state!("/api/queue", Topic, Leader, messages::browse),
    state!("/api/stories", SigningIn, Leader, messages::inspect),
    file!("/", "index.html", "text/html"),
    file!("console.css", "text/css"),
    file!("icon.svg", "image/svg+xml"),
    file!("main.js", "text/javascript"),
    file!("api.js", "text/javascript"),
    file!("chart.js", "text/javascript"),
    file!("cluster.js", "text/javascript"),
    file!("elements.js", "text/javascript"),
    file!("format.js", "text/javascript"),
    file!("groups.js", "text/javascript"),
    file!("listing.js", "text/javascript"),
    file!("messages.js", "text/javascript"),
    file!("overview.js", "text/javascript"),
    file!("set.js", "text/javascript"),
    file!("topics.js", "text/javascript"),
];

impl Http {
    pub(super) async fn answer(&self, head: &Parts, peer: IpAddr) -> Answer {
        let route = ROUTES.iter().find(|route| route.path == head.uri.path());
        if route.is_none_or(|route| route.needs != Needs::Nothing) {
            guard::check_host(head, &self.state.hosts)?;
            guard::check_site(head)?;
        }
        let route = route.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "no such page"))?;
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "use GET"));
        }
        self.broker.catch_up();
        let query = Query::parse(head.uri.query().unwrap_or(""));
        match route.serves {
            Serves::Health => self.is_alive().await,
            Serves::Readiness => self.is_ready().await,
            Serves::File { kind, text } => {
                self.admit(head, peer, route.needs, &query).await?;
                Ok(Content { kind, body: text.into() })
            }
            Serves::State(answered_by, handler) => {
                let caller = self.admit(head, peer, route.needs, &query).await?;
                if Rc::strong_count(&self.requests) > REQUESTS_PER_CORE {
                    return Err(Failure::busy());
                }
                let _counted = self.requests.clone();
                let (broker, state) = (self.broker.clone(), self.state.clone());
                let cluster = self.cluster.clone();
                let set = self.state.set.as_ref().filter(|_| answered_by == AnsweredBy::Leader);
                let tenure = self.broker.tenure();
                if let Some(set) = set.filter(|_| !self.broker.is_leading()) {
                    return Err(set::not_leading(&set.status()));
                }
                let answer = handler(Request { broker, cluster, state, caller, query }).await;
                match set {
                    Some(set) if !self.broker.has_led_throughout(tenure).await => {
                        Err(set::not_leading(&set.status()))
                    }
                    _ => answer,
                }
            }
        }
    }

    /// Holds the request back if its address has often failed to sign in. Each request counts as a
    /// new connection, since a proxy sends the requests of many people on one.
    async fn slow_down_guesses(&self, head: &Parts, peer: IpAddr) {
        let credentials =
            guard::basic_credentials(head).filter(|_| self.broker.has_access_control());
        let Some((user, password)) = credentials else { return };
        if let Some(cluster) = &self.cluster {
            cluster.wait_until_caught_up(&self.broker).await;
        }
        let is_proved = |secret: &str| signature::is_same_secret(secret, &password);
        let sign_ins = SignIns::default();
        while let Some(pause) = sign_ins.delay(&self.broker, Some(&user), peer, is_proved) {
            runtime::sleep(pause).await;
            self.broker.catch_up();
        }
    }

    async fn admit(
        &self,
        head: &Parts,
        peer: IpAddr,
        needs: Needs,
        query: &Query,
    ) -> Result<Principal, Failure> {
        self.slow_down_guesses(head, peer).await;
        self.check_rights(head, peer, needs, query).inspect_err(|failure| {
            // A browser always tries without credentials first.
            let has_tried = head.headers.contains_key(http::header::AUTHORIZATION);
            if has_tried && failure.status != StatusCode::BAD_REQUEST {
                counters::ACCESS_DENIED.add(1);
            }
        })
    }

    fn check_rights(
        &self,
        head: &Parts,
        peer: IpAddr,
        needs: Needs,
        query: &Query,
    ) -> Result<Principal, Failure> {
        let credentials = guard::basic_credentials(head);
        let credentials = credentials.as_ref().map(|(user, password)| (&**user, &**password));
        let caller = self.broker.authenticate_password(credentials, peer)?;
        let cluster = Resource::Cluster(&self.broker.settings().cluster);
        match needs {
            Needs::Nothing | Needs::SigningIn => {}
            Needs::Cluster => caller.check(&[Action::Get], cluster)?,
            Needs::Topic => caller.check(READ, Resource::Topic(query.required("topic")?))?,
            Needs::Group => caller.check(READ, Resource::Group(query.required("group")?))?,
        }
        Ok(caller)
    }
}
