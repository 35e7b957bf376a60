//! Who a caller is, and whether a route is open to that caller. Programs give a name and a secret
//! with each request. The console gives them once, and then the token of its session.

use super::reply::{Answer, CHALLENGE, Content, Failure};
use super::request::Query;
use super::routes::Needs;
use super::{Http, guard};
use crate::broker::Broker;
use crate::broker::access::{Action, Denied, Principal, Resource, SignIns};
use crate::broker::admin::inspect::READ;
use crate::metrics::counters;
use crate::runtime;
use crate::wire::signature;
use http::StatusCode;
use http::request::Parts;
use serde_json::json;
use std::net::IpAddr;

/// A browser answers a challenge for Basic with a dialog of its own, and never forgets what is
/// typed there. So the console gets another challenge.
fn ask_console_to_sign_in(cause: impl ToString) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, cause.to_string())
        .with_header(CHALLENGE, "ringmq-session")
}

pub(super) fn note_denial(broker: &Broker, caller: &Principal, peer: IpAddr, denied: &Denied) {
    counters::ACCESS_DENIED.add(1);
    broker.audit_denial(caller.name().map(|name| &**name), peer, &denied.to_string());
}

impl Http {
    /// Until then, a broker may have users and rules that its cluster has deleted.
    async fn wait_until_caught_up(&self) {
        if let Some(cluster) = &self.cluster {
            cluster.wait_until_caught_up(&self.broker).await;
        }
    }

    /// Holds the request back if its address has often failed to sign in. Each request counts as a
    /// new connection, since a proxy sends the requests of many people on one.
    async fn slow_down_guesses(&self, user: &str, password: &[u8], peer: IpAddr) {
        self.wait_until_caught_up().await;
        let is_proved = |secret: &str| signature::is_same_secret(secret, password);
        let sign_ins = SignIns::default();
        while let Some(pause) = sign_ins.delay(&self.broker, Some(user), peer, is_proved) {
            runtime::sleep(pause).await;
            self.broker.catch_up();
        }
    }

    async fn caller_by_password(&self, head: &Parts, peer: IpAddr) -> Result<Principal, Denied> {
        let credentials = guard::basic_credentials(head);
        let credentials = credentials.as_ref().map(|(user, password)| (&**user, &**password));
        if let Some((user, password)) = credentials.filter(|_| self.broker.has_access_control()) {
            self.slow_down_guesses(user, password, peer).await;
        }
        self.broker.authenticate_password(credentials, peer).inspect_err(|_| {
            // A browser always tries without credentials first.
            if head.headers.contains_key(http::header::AUTHORIZATION) {
                counters::ACCESS_DENIED.add(1);
            }
        })
    }

    /// By the user's secret and rights of now.
    fn caller_by_token(&self, token: &str, peer: IpAddr) -> Option<Principal> {
        let session = self.state.sessions.find(token, self.broker.now().uptime);
        let credentials = session.as_ref().map(|session| (&*session.user, &*session.secret));
        let caller = self.broker.authenticate_password(credentials, peer).ok();
        if session.is_some() && caller.is_none() {
            // It must not come back when the user is enabled again.
            self.state.sessions.close(token);
        }
        caller
    }

    /// The console's requests count only with a token. Its browser may add a password that it
    /// remembers, and with that nobody could sign out.
    async fn caller(&self, head: &Parts, peer: IpAddr) -> Result<Principal, Failure> {
        let Some(token) = guard::session_token(head) else {
            return Ok(self.caller_by_password(head, peer).await?);
        };
        self.wait_until_caught_up().await;
        let ended = || ask_console_to_sign_in("the session has ended; sign in again");
        self.caller_by_token(token, peer).ok_or_else(ended)
    }

    pub(super) async fn admit(
        &self,
        head: &Parts,
        peer: IpAddr,
        needs: Needs,
        query: &Query,
    ) -> Result<Principal, Failure> {
        let caller = self.caller(head, peer).await?;
        let allowed = match needs {
            Needs::Nothing | Needs::OwnSite | Needs::SigningIn | Needs::OwnCheck => Ok(()),
            Needs::Cluster => self.check_may_see_cluster(&caller),
            Needs::Topic => caller.check(READ, Resource::Topic(query.required("topic")?)),
            Needs::Group => caller.check(READ, Resource::Group(query.required("group")?)),
        };
        allowed.inspect_err(|denied| note_denial(&self.broker, &caller, peer, denied))?;
        Ok(caller)
    }

    fn check_may_see_cluster(&self, caller: &Principal) -> Result<(), Denied> {
        caller.check(&[Action::Get], Resource::Cluster(&self.broker.settings().cluster))
    }

    /// The console asks each second, which also tells it whether the broker answers.
    pub(super) fn show_session(&self, head: &Parts, peer: IpAddr) -> Content {
        let caller = self.caller_by_token(guard::session_token(head).unwrap_or(""), peer);
        Content::json(&json!({
            "must_sign_in": caller.is_none(),
            "user": caller.as_ref().and_then(Principal::name),
            "may_see_cluster": caller.as_ref().is_some_and(|it| self.check_may_see_cluster(it).is_ok()),
        }))
    }

    /// It takes the secret itself, so that a token cannot buy one that lasts longer.
    pub(super) async fn sign_in(&self, head: &Parts, peer: IpAddr) -> Answer {
        let caller = self.caller_by_password(head, peer).await.map_err(ask_console_to_sign_in)?;
        let Some((user, (_, secret))) = caller.name().zip(guard::basic_credentials(head)) else {
            return Err(Failure::bad_request("access control is off, so nobody signs in"));
        };
        let token = self.state.sessions.open(user.clone(), secret, self.broker.now().uptime);
        let token = token.map_err(|error| {
            Failure::new(StatusCode::INTERNAL_SERVER_ERROR, format!("no random bytes: {error}"))
        })?;
        Ok(Content::json(&json!({ "token": token })))
    }

    pub(super) fn sign_out(&self, head: &Parts) -> Content {
        self.state.sessions.close(guard::session_token(head).unwrap_or(""));
        Content::json(&json!({}))
    }
}
