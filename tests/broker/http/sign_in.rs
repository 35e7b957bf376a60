//! The console's sessions.

use super::guard::{basic, signed_in};
use super::{Reply, call, get};
use ringmq::wire::codes::request;
use serde_json::{Value, json};
use support::guarded::{Guarded, rule, user_request};
use support::wait_until;

const NO_SESSION: &str = "ringmq-session: none";

fn post(guarded: &Guarded, path: &str, headers: &[&str]) -> Reply {
    call(guarded.server.http, "POST", path, headers)
}

/// Returns the session's header.
fn sign_in(guarded: &Guarded, user: &str) -> String {
    let reply = post(guarded, "/api/sign-in", &[NO_SESSION, &signed_in(user)]);
    let body: Value = serde_json::from_str(&reply.body).unwrap();
    format!("ringmq-session: {}", body["token"].as_str().unwrap())
}

#[test]
fn a_session_has_its_user_s_rights_of_now_and_ends_with_a_sign_out() {
    let mut guarded = Guarded::start();
    guarded.admin.create_topic("orders", 1).unwrap();
    guarded.add_user("reader", &[rule("Topic:orders", "Get", "Allow")]);
    let [session, other] = [(); 2].map(|()| sign_in(&guarded, "reader"));
    let address = guarded.server.http;
    let status = |target: &str, header: &str| get(address, target, &[header]).status;

    let shown: Value =
        serde_json::from_str(&get(address, "/api/session", &[&session]).body).unwrap();
    assert_eq!(shown, json!({ "user": "reader", "must_sign_in": false, "may_see_cluster": false }));
    assert_eq!(["/api/topic?topic=orders", "/metrics"].map(|it| status(it, &session)), [200, 403]);
    guarded.set_rules("reader", &[]);
    assert_eq!(status("/api/topic?topic=orders", &session), 403);

    assert_eq!(post(&guarded, "/api/sign-out", &[&session]).status, 200);
    assert_eq!([&session, &other].map(|it| status("/api/topics", it)), [401, 200]);
}

#[test]
fn a_session_of_a_user_who_was_disabled_stays_ended() {
    let mut guarded = Guarded::start();
    guarded.add_user("reader", &[]);
    let session = sign_in(&guarded, "reader");

    for status in ["disable", "enable"] {
        let change = user_request(request::UPDATE_USER, "reader", json!({ "userStatus": status }));
        guarded.admin.call_ok(&change).unwrap();
        assert_eq!(get(guarded.server.http, "/api/topics", &[&session]).status, 401, "{status}");
    }
    assert_eq!(get(guarded.server.http, "/api/topics", &[&signed_in("reader")]).status, 200);
}

#[test]
fn only_the_secret_opens_a_session_and_only_a_session_serves_the_console() {
    let guarded = Guarded::start();
    let session = sign_in(&guarded, "admin");

    let by_token = post(&guarded, "/api/sign-in", &[&session]);
    // A browser adds a password that it remembers by itself.
    let remembered = get(guarded.server.http, "/api/topics", &[NO_SESSION, &signed_in("admin")]);

    for reply in [by_token, remembered] {
        assert!(reply.status == 401 && !reply.head.contains("Basic"), "{reply:?}");
    }
    wait_until("guesses are slowed down", || {
        assert_eq!(
            post(&guarded, "/api/sign-in", &[NO_SESSION, &basic("admin", "wrong")]).status,
            401
        );
        guarded.server.log().contains("slowing down sign-ins")
    });
}
