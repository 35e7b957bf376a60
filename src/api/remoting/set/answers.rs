//! Serves a request other than a send on a member, whose answer must not come from old state.

use super::held::{self, Held};
use super::routes::is_answered_by_any_member;
use super::{Member, SetConnection};
use crate::api::remoting::Remoting;
use crate::api::remoting::caller::Caller;
use crate::api::remoting::dispatch::{self, Handler};
use crate::api::remoting::request::Request;
use crate::api::remoting::response::Response;
use crate::api::remoting::session::Session;
use crate::model::Tenure;
use crate::runtime;
use crate::wire::codes::request as code;
use crate::wire::header::Header;
use std::rc::Rc;
use std::time::Duration;

/// How long a new leader waits for the relays' heartbeats before it names a group's members. A
/// consumer that saw only itself would take every queue.
const TIME_FOR_HEARTBEATS: Duration = Duration::from_millis(400);

/// A pull's success holds only committed messages, which no later leader can take back. A change of
/// the set may itself end the tenure.
fn is_success_final(request_code: i32) -> bool {
    matches!(request_code, code::PULL | code::LITE_PULL | code::CHANGE_SET)
}

impl Member {
    async fn has_led_throughout(&self, tenure: Tenure) -> bool {
        self.is_leading_in(tenure) && self.broker.has_led_throughout(tenure).await
    }
}

impl Remoting {
    pub(in crate::api::remoting) async fn answer_as_member(
        self: Rc<Self>,
        connection: Rc<SetConnection>,
        handler: Handler,
        request: Request,
        frame: Vec<u8>,
    ) {
        if is_answered_by_any_member(request.header.code) {
            return Box::pin(self.answer_locally(&connection, handler, request, frame)).await;
        }
        let (member, session) = (&connection.member, request.session.clone());
        let (tenure, request_code) = (self.broker.tenure(), request.header.code);
        let caller = Caller::of(&request.header);
        // These wait for a consumer, which must not hold up a hand-over.
        let is_awaited = !matches!(request_code, code::CONSUMER_STATUS | code::CONSUME_DIRECTLY);
        member.open_requests.update(|open| open + usize::from(is_awaited));
        if matches!(request_code, code::GROUP_MEMBERS | code::ASSIGNMENT) {
            let led_for = member.last_role_change.get().elapsed();
            runtime::sleep(TIME_FOR_HEARTBEATS.saturating_sub(led_for)).await;
        }
        let response = dispatch::run(handler, request).await;
        let needs_no_proof =
            !caller.wants_reply || (is_success_final(request_code) && response.is_success());
        if !response.is_from_deposed_leader()
            && (needs_no_proof || member.has_led_throughout(tenure).await)
        {
            if response.is_success() && connection.link_end.is_none() {
                let mut heartbeat = connection.heartbeat.borrow_mut();
                heartbeat.note(request_code, &frame, &self.budget.memory.connections);
                if request_code == code::HEARTBEAT {
                    heartbeat.known_in = Some(tenure);
                }
            }
            response.send(&session, caller);
        } else if connection.link_end.is_none() {
            // On a link, the relay does this when it is told of the end.
            let lost = Self::take_back(&session, frame).and_then(|held| held.lose(&connection));
            self.hold(&session, lost);
        }
        member.open_requests.update(|open| open - usize::from(is_awaited));
    }

    fn take_back(session: &Rc<Session>, frame: Vec<u8>) -> Option<Held> {
        let header = &mut Header::default();
        held::decode(&frame, header)?;
        Held::new(session, header, frame)
    }

    /// Has the leader answer instead. `own` is given if it cannot be reached.
    pub(super) fn ask_leader(
        self: &Rc<Self>,
        session: &Rc<Session>,
        frame: Vec<u8>,
        own: Option<Response>,
    ) {
        let mut held = Self::take_back(session, frame);
        if let Some(held) = &mut held {
            held.fallback = own.map(Box::new);
        }
        self.hold(session, held);
    }
}
