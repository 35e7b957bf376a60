//! Who gets an answer. These tests walk the table of routes.

use super::{call, column, exchange, get};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ringmq::api::http::routes::{Needs, ROUTES};
use ringmq::client::{Message, Request};
use ringmq::wire::codes::{request, response};
use ringmq::wire::properties::KEYS;
use serde_json::Value;
use std::time::{Duration, Instant};
use support::guarded::{Guarded, credentials, rule};
use support::{Server, wait_until};

pub(super) fn basic(user: &str, secret: &str) -> String {
    format!("Authorization: Basic {}", STANDARD.encode(format!("{user}:{secret}")))
}

pub(super) fn signed_in(user: &str) -> String {
    basic(user, &credentials(user).secret)
}

fn guarded_with_messages() -> Guarded {
    let mut guarded = Guarded::start();
    for topic in ["orders", "salaries"] {
        guarded.admin.send(topic, 0, &Message::new("m").property(KEYS, "key")).unwrap();
        for group in ["billing", "payroll"] {
            guarded.admin.call_ok(&Request::commit_offset(group, topic, 0, 0)).unwrap();
        }
    }
    guarded
}

#[test]
fn every_route_takes_the_right_that_the_table_names() {
    let mut guarded = guarded_with_messages();
    let users = [
        ("operator", "Cluster:DefaultCluster", Needs::Cluster),
        ("reader", "Topic:orders", Needs::Topic),
        ("owner", "Group:billing", Needs::Group),
        ("outsider", "Topic:other", Needs::SigningIn),
    ];
    for (user, resource, _) in users {
        guarded.add_user(user, &[rule(resource, "Get", "Allow")]);
    }
    let id = guarded.admin.send("orders", 0, &Message::new("m")).unwrap().offset_id;
    for route in ROUTES.iter().filter(|route| !route.takes_post) {
        let target = format!("{}?topic=orders&group=billing&id={id}", route.path);
        let ask = |header: &str| get(guarded.server.http, &target, &[header]);
        let is_open = route.path == "/api/session"
            || !(route.path.starts_with("/api/") || route.path == "/metrics");
        // A lone broker has no replica set to show.
        let allowed = if route.path == "/api/set" { 404 } else { 200 };
        for header in ["Accept: */*", "Authorization: Basic !"] {
            let reply = ask(header);
            assert_eq!(reply.status, if is_open { 200 } else { 401 }, "{target}");
            assert_eq!(reply.head.contains("www-authenticate: Basic"), !is_open);
        }
        assert_eq!(ask(&signed_in("admin")).status, allowed, "{target}");
        let needs = match route.path {
            "/metrics" | "/api/overview" | "/api/cluster" | "/api/set" | "/api/usage" => {
                Needs::Cluster
            }
            "/api/topic" | "/api/queue" | "/api/by-time" | "/api/stories" => Needs::Topic,
            "/api/body" | "/api/body-start" | "/api/timers" | "/api/transactions" => Needs::Topic,
            "/api/group" | "/api/cluster/group" => Needs::Group,
            "/api/topics" | "/api/groups" | "/api/session" => Needs::SigningIn,
            path if path.starts_with("/api/") => panic!("say here what {path} needs"),
            _ => Needs::SigningIn,
        };
        for (user, _, has) in users {
            let may = needs == has || needs == Needs::SigningIn;
            // An offset id names no topic, and a refusal would say that it has a message.
            let refused = if route.path.starts_with("/api/body") { 404 } else { 403 };
            assert_eq!(
                ask(&signed_in(user)).status,
                if may { allowed } else { refused },
                "{user} {target}"
            );
        }
    }
}

#[test]
fn wrong_secrets_are_refused_ever_more_slowly_and_the_right_one_still_gets_in() {
    let guarded = Guarded::start();
    let ask = |path: &str, header: &str| get(guarded.server.http, path, &[header]).status;
    let start = Instant::now();

    // Each of the two cores lets ten pass, and then its pause doubles from 10 ms to 500 ms.
    let is_open = |needs| matches!(needs, Needs::Nothing | Needs::OwnSite);
    for route in
        ROUTES.iter().filter(|route| !route.takes_post && !is_open(route.needs)).cycle().take(30)
    {
        assert_eq!(ask(route.path, &basic("admin", "wrong")), 401, "{}", route.path);
    }

    assert!(start.elapsed() >= Duration::from_millis(600));
    wait_until("it is logged", || guarded.server.log().contains("slowing down sign-ins"));
    assert_eq!(ask("/metrics", &signed_in("admin")), 200);
}

#[test]
fn lists_and_message_reports_hold_only_what_the_user_may_read() {
    let mut guarded = guarded_with_messages();
    let rules = ["Topic:orders", "Group:billing"].map(|resource| rule(resource, "Sub", "Allow"));
    let mut client = guarded.add_user("reader", &rules);
    let ask = |target: &str| get(guarded.server.http, target, &[&signed_in("reader")]).body;
    let report = Request::new(request::INSPECT_MESSAGE).field("id", "key");
    let mut answers =
        ["topics", "groups", "topic?topic=orders", "group?group=billing", "stories?id=key"]
            .map(|path| ask(&format!("/api/{path}")))
            .to_vec();
    answers.push(client.call_ok(&report).unwrap().json::<Value>().unwrap().to_string());

    for answer in &answers {
        assert!(answer.contains("orders") || answer.contains("billing"), "{answer}");
        assert!(!answer.contains("salaries") && !answer.contains("payroll"), "{answer}");
    }
    let groups: Value = serde_json::from_str(&answers[1]).unwrap();
    assert_eq!(column(&groups["rows"], "lag"), [1]);
    let refused = client.call(&report.field("topic", "salaries")).unwrap();
    assert_eq!(refused.code(), response::NO_PERMISSION);
}

#[test]
fn a_groups_dead_letters_are_counted_for_a_user_who_may_read_only_the_group() {
    let mut guarded = guarded_with_messages();
    guarded.admin.create_topic("%DLQ%billing", 1).unwrap();
    guarded.admin.send("%DLQ%billing", 0, &Message::new("m")).unwrap();
    guarded.add_user("owner", &[rule("Group:billing", "Sub", "Allow")]);
    let ask = |target: &str| -> Value {
        serde_json::from_str(&get(guarded.server.http, target, &[&signed_in("owner")]).body)
            .unwrap()
    };

    assert_eq!(column(&ask("/api/groups?dead=1")["rows"], "dead_letters"), [1]);
    assert_eq!(ask("/api/group?group=billing")["summary"]["dead_letters"], 1);
}

#[test]
fn other_sites_and_foreign_hosts_get_only_the_health_checks() {
    let server = Server::start(&["--http-hosts=one.test, Two.test", "--advertise=localhost"]);
    let own_origin = format!("Origin: http://{}", server.http);
    for route in ROUTES {
        let method = if route.takes_post { "POST" } else { "GET" };
        let status = |header: &str| {
            call(server.http, method, route.path, &[header, "ringmq-session: none"]).status
        };
        for header in [
            "Host: other.test",
            "Host: localhost.other.test:9880",
            "Host: 127.0.0.1.other.test",
            "Origin: http://other.test",
            "Origin: http://127.0.0.1:1",
            "Origin: null",
            "Sec-Fetch-Site: cross-site",
            "Sec-Fetch-Site: same-site",
        ] {
            assert_eq!(status(header) == 403, route.needs != Needs::Nothing, "{header}");
        }
        for header in ["Host: localhost:1", "Host: [::1]:9880", "Host: two.test", &own_origin] {
            assert_ne!(status(header), 403, "{header}");
        }
        let head = get(server.http, route.path, &[]).head;
        assert!(head.contains("content-security-policy: default-src 'none'"), "{head}");
    }
    let link = ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"];
    assert_eq!(["/", "/metrics"].map(|path| get(server.http, path, &link).status), [200, 403]);
}

#[test]
fn a_post_needs_a_header_that_no_other_site_can_send() {
    let server = Server::start(&[]);
    for route in ROUTES.iter().filter(|route| route.takes_post) {
        // As a form sends it, from a browser that does not say where it comes from.
        assert_eq!(call(server.http, "POST", route.path, &[]).status, 403);
        assert_eq!(get(server.http, route.path, &["ringmq-session: none"]).status, 405);
        let asks = [
            "Access-Control-Request-Method: POST",
            "Access-Control-Request-Headers: ringmq-session",
        ];
        let preflight = call(server.http, "OPTIONS", route.path, &asks);
        assert!(preflight.status == 405 && !preflight.head.contains("access-control"));
    }
}

#[test]
fn what_is_no_plain_get_is_refused_and_the_port_goes_on() {
    let server = Server::start(&[]);
    let rest = "HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n";
    for (request, status) in [
        (format!("POST /metrics {rest}Content-Length: 2\r\n\r\nhi"), 405),
        (format!("GET / {rest}Padding: {}\r\n\r\n", "x".repeat(40_000)), 431),
        ("GET / HTTP/1.0\r\n\r\n".into(), 400),
        ("\0\0\0\x10 not HTTP\r\n\r\n".into(), 400),
        (format!("HEAD /metrics {rest}\r\n"), 200),
    ] {
        assert_eq!(exchange(server.http, &request).status, status, "{request:.40}");
    }
}
