//! Runs a route's handler: on the member that has the answer, and an action in a task of its own.

use super::reply::{Answer, Failure};
use super::request::Request;
use super::{Http, set};
use crate::runtime;
use futures_channel::oneshot;
use http::StatusCode;
use std::pin::Pin;
use std::rc::Rc;

pub(super) type Handler = fn(Request) -> Pin<Box<dyn Future<Output = Answer>>>;

impl Http {
    fn check_leads(&self) -> Result<(), Failure> {
        match &self.state.set {
            Some(set) if !self.broker.is_leading() => Err(set::not_leading(&set.status())),
            _ => Ok(()),
        }
    }

    /// What a member has read counts only if it has led all the while.
    pub(super) async fn read_as_leader(&self, handler: Handler, request: Request) -> Answer {
        let tenure = self.broker.tenure();
        self.check_leads()?;
        let answer = handler(request).await;
        match &self.state.set {
            Some(set) if !self.broker.has_led_throughout(tenure).await => {
                Err(set::not_leading(&set.status()))
            }
            _ => answer,
        }
    }

    /// An action has a task of its own, so that the end of its connection cannot stop it halfway, and
    /// leave it without an audit record. A stop and a hand-over wait for it, as long as they wait for
    /// any request. It holds `counted` meanwhile.
    pub(super) async fn act(
        self: &Rc<Self>,
        handler: Handler,
        request: Request,
        counted: Rc<()>,
    ) -> Answer {
        let unavailable = |cause: String| Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause);
        self.check_leads()?;
        if self.shutdown.has_begun() || self.is_handing_over.get() {
            return Err(unavailable("this broker is stopping, or handing over its lead".into()));
        }
        let (http, (sender, answer)) = (self.clone(), oneshot::channel());
        let tenure = self.broker.tenure();
        self.actions.update(|count| count + 1);
        runtime::spawn(async move {
            drop((sender.send(handler(request).await), counted));
            http.actions.update(|count| count - 1);
            http.shutdown.note_connection_closed();
        });
        match answer.await.unwrap_or_else(|_| Err(unavailable("this broker is stopping".into()))) {
            Err(_) if !self.broker.is_leading() || self.broker.tenure() != tenure => {
                Err(unavailable(
                    "this member has lost the lead meanwhile, so the change may or may not have been made; \
                     look at the new leader before you repeat it"
                        .into(),
                ))
            }
            answer => answer,
        }
    }
}
