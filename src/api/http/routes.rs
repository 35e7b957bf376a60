//! Every path, with what it serves and what its caller must be allowed.

use super::reply::{Answer, Content, Failure};
use super::request::{Query, Request};
use super::running::Handler;
use super::transport::read_body;
use super::{
    Http, actions, cluster, groups, guard, messages, overview, prometheus, queue, set, topics,
    usage,
};
use bytes::Bytes;
use http::StatusCode;
use hyper::body::Incoming;
use std::net::SocketAddr;
use std::rc::Rc;

const REQUESTS_PER_CORE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// Open to anyone. Not even the `Host` is checked, since a probe learns only whether the broker
    /// runs.
    Nothing,
    /// Open to anyone, except on behalf of another site. This is for signing in, and for the
    /// console's files, which hold nothing of the broker's.
    OwnSite,
    /// Any user. The answer leaves out the topics and groups that the user may not read.
    SigningIn,
    /// `Get` on the cluster.
    Cluster,
    /// The right to read the topic that the parameter `topic` names.
    Topic,
    /// The right to read the group that the parameter `group` names.
    Group,
    /// A user with the rights of the command that does the same. The handler checks those first.
    OwnCheck,
}

enum Serves {
    Health,
    Readiness,
    Session,
    SignIn,
    SignOut,
    File { kind: &'static str, text: &'static str },
    State(AnsweredBy, Handler),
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
    /// Whatever changes something takes a POST, and all else a GET.
    pub takes_post: bool,
    serves: Serves,
}

impl Route {
    const fn get(path: &'static str, needs: Needs, serves: Serves) -> Self {
        Self { path, needs, takes_post: false, serves }
    }

    const fn post(path: &'static str, needs: Needs, serves: Serves) -> Self {
        Self { path, needs, takes_post: true, serves }
    }
}

macro_rules! file {
    ($path:expr, $name:literal, $kind:literal) => {
        Route::get(
            $path,
            Needs::OwnSite,
            Serves::File {
                kind: concat!($kind, "; charset=utf-8"),
                text: include_str!(concat!("console/", $name)),
            },
        )
    };
    ($name:literal, $kind:literal) => {
        file!(concat!("/", $name), $name, $kind)
    };
}

macro_rules! state {
    ($path:literal, $needs:ident, $by:ident, $function:path) => {
        Route::get(
            $path,
            Needs::$needs,
            Serves::State(AnsweredBy::$by, |request| Box::pin($function(request))),
        )
    };
}

macro_rules! action {
    ($path:literal, $function:path) => {
        Route::post(
            $path,
            Needs::OwnCheck,
            Serves::State(AnsweredBy::Leader, |request| Box::pin($function(request))),
        )
    };
}

pub static ROUTES: &[Route] = &[
    Route::get("/healthz", Needs::Nothing, Serves::Health),
    Route::get("/readyz", Needs::Nothing, Serves::Readiness),
    Route::get("/api/session", Needs::OwnSite, Serves::Session),
    Route::post("/api/sign-in", Needs::OwnSite, Serves::SignIn),
    Route::post("/api/sign-out", Needs::OwnSite, Serves::SignOut),
    state!("/metrics", Cluster, Any, prometheus::scrape),
    state!("/api/overview", Cluster, Any, overview::show),
    state!("/api/cluster", Cluster, Any, cluster::show),
    state!("/api/set", Cluster, Any, set::show),
    state!("/api/cluster/group", Group, Any, cluster::lag),
    state!("/api/usage", Cluster, Leader, usage::show),
    state!("/api/topics", SigningIn, Leader, topics::list),
    state!("/api/topic", Topic, Leader, topics::show),
    state!("/api/groups", SigningIn, Leader, groups::list),
    state!("/api/group", Group, Leader, groups::show),
    state!("/api/queue", Topic, Leader, queue::browse),
    state!("/api/by-time", Topic, Leader, messages::by_time),
    state!("/api/stories", SigningIn, Leader, messages::inspect),
    state!("/api/body", SigningIn, Leader, messages::body),
    state!("/api/body-start", SigningIn, Leader, messages::body_start),
    state!("/api/timers", OwnCheck, Leader, actions::waiting::timers),
    state!("/api/transactions", OwnCheck, Leader, actions::waiting::transactions),
    action!("/api/topic/create", actions::topics::create),
    action!("/api/topic/update", actions::topics::update),
    action!("/api/topic/delete", actions::topics::delete),
    action!("/api/group/create", actions::groups::create),
    action!("/api/group/update", actions::groups::update),
    action!("/api/group/delete", actions::groups::delete),
    action!("/api/group/reset", actions::offsets::reset),
    action!("/api/group/mode", actions::subscriptions::set_mode),
    action!("/api/group/release", actions::subscriptions::release),
    action!("/api/message/send", actions::send::send),
    action!("/api/dead-letters/replay", actions::dead_letters::replay),
    action!("/api/dead-letters/discard", actions::dead_letters::discard),
    action!("/api/timer/cancel", actions::waiting::cancel),
    action!("/api/transaction/commit", actions::waiting::commit),
    action!("/api/transaction/rollback", actions::waiting::roll_back),
    file!("/", "index.html", "text/html"),
    file!("console.css", "text/css"),
    file!("icon.svg", "image/svg+xml"),
    file!("main.js", "text/javascript"),
    file!("actions.js", "text/javascript"),
    file!("api.js", "text/javascript"),
    file!("banner.js", "text/javascript"),
    file!("body.js", "text/javascript"),
    file!("chart.js", "text/javascript"),
    file!("cluster.js", "text/javascript"),
    file!("dialog.js", "text/javascript"),
    file!("elements.js", "text/javascript"),
    file!("format.js", "text/javascript"),
    file!("groups.js", "text/javascript"),
    file!("listing.js", "text/javascript"),
    file!("messages.js", "text/javascript"),
    file!("overview.js", "text/javascript"),
    file!("place.js", "text/javascript"),
    file!("queue.js", "text/javascript"),
    file!("set.js", "text/javascript"),
    file!("sign-in.js", "text/javascript"),
    file!("topics.js", "text/javascript"),
    file!("usage.js", "text/javascript"),
    file!("waiting.js", "text/javascript"),
];

impl Http {
    pub(super) async fn answer(
        self: &Rc<Self>,
        request: http::Request<Incoming>,
        ends: [SocketAddr; 2],
    ) -> Answer {
        let ((head, body), [local, peer]) = (request.into_parts(), ends);
        let (head, peer) = (&head, peer.ip());
        let route = ROUTES.iter().find(|route| route.path == head.uri.path());
        if route.is_none_or(|route| route.needs != Needs::Nothing) {
            guard::check_host(head, &self.state.hosts)?;
            guard::check_site(head)?;
        }
        let route = route.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "no such page"))?;
        guard::check_method(head, route.takes_post)?;
        self.broker.catch_up();
        let query = Query::parse(head.uri.query().unwrap_or(""));
        match route.serves {
            Serves::Health => self.is_alive().await,
            Serves::Readiness => self.is_ready().await,
            Serves::Session => Ok(self.show_session(head, peer)),
            Serves::SignIn => self.sign_in(head, peer).await,
            Serves::SignOut => Ok(self.sign_out(head)),
            Serves::File { kind, text } => Ok(Content { kind, body: text.into() }),
            Serves::State(answered_by, handler) => {
                let caller = self.admit(head, peer, route.needs, &query).await?;
                if Rc::strong_count(&self.requests) > REQUESTS_PER_CORE {
                    return Err(Failure::busy());
                }
                let counted = self.requests.clone();
                let request = Request {
                    body: if route.takes_post { read_body(body).await? } else { Bytes::new() },
                    broker: self.broker.clone(),
                    cluster: self.cluster.clone(),
                    state: self.state.clone(),
                    sends: self.sends.clone(),
                    store_host: self.addresses.store_host(local),
                    caller,
                    peer,
                    query,
                };
                match answered_by {
                    _ if route.takes_post => self.act(handler, request, counted).await,
                    AnsweredBy::Leader => self.read_as_leader(handler, request).await,
                    AnsweredBy::Any => handler(request).await,
                }
            }
        }
    }
}
