//! The console's view of the other brokers.

use super::{column, get, json};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ringmq::client::{Message, Request};
use ringmq::config::pem::{PemFile, crypto};
use rustix::process::Signal;
use serde_json::Value;
use support::guarded::{ADMIN, credentials, secret_file};
use support::{Client, NameServer, scratch_folder, wait_until};

#[test]
fn a_group_s_lag_is_shown_for_each_broker_although_one_hangs() {
    let name_server = NameServer::start();
    let [a, b, c] = ["a", "b", "c"].map(|name| name_server.join(name, &[]));
    for (server, messages) in [(&a, 3), (&c, 8)] {
        let mut client = server.connect();
        client.send_all("orders", 0, (0..messages).map(|_| Message::new("m")));
        client.call_ok(&Request::commit_offset("billing", "orders", 0, 1)).unwrap();
    }
    let cluster = json(&b, "/api/cluster");
    assert_eq!(column(&cluster["brokers"], "name"), ["a", "b", "c"]);
    assert_eq!(cluster["brokers"][2]["console"]["port"], c.http.port());
    assert_eq!(column(&json(&b, "/api/cluster/group?group=billing"), "lag"), [2, 0, 7]);

    b.signal(Signal::STOP);
    // More than a peer has connections.
    for _ in 0..2 {
        let asks = [(); 3].map(|()| a.http).map(|address| {
            std::thread::spawn(move || get(address, "/api/cluster/group?group=billing", &[]).body)
        });
        for ask in asks {
            let rows: Value = serde_json::from_str(&ask.join().unwrap()).unwrap();
            assert_eq!(column(&rows, "lag"), [&Value::from(2), &Value::Null, &Value::from(7)]);
            assert!(rows[1]["problem"].as_str().unwrap().contains("did not answer"), "{rows}");
        }
    }
}

#[test]
fn a_broker_that_is_down_stays_in_the_list() {
    let name_server = NameServer::start();
    let [a, mut b] = ["a", "b"].map(|name| name_server.join(name, &[]));
    support::wait_until_remembered(a.connect(), "b");

    b.stop();

    wait_until("it shows as down", || {
        json(&a, "/api/cluster")["brokers"][1]["problem"].to_string().contains("it is down")
    });
    let lags = json(&a, "/api/cluster/group?group=billing");
    assert!(lags[1]["broker"] == "b" && lags[1]["problem"].is_string(), "{lags}");
}

#[test]
fn a_lost_name_server_shows_in_the_metrics_and_leaves_the_broker_ready() {
    let name_server = NameServer::start();
    let server = name_server.join("a", &[]);
    let series = format!("ringmq_name_server_registered{{name_server=\"{}\"", name_server.address);
    let is = |value: &str| {
        let metrics = get(server.http, "/metrics", &[]).body;
        metrics.lines().any(|line| line.starts_with(&series) && line.ends_with(value))
    };
    wait_until("it is registered", || is(" 1"));
    name_server.stop();
    wait_until("it is not", || is(" 0"));
    assert!(json(&server, "/api/cluster")["name_servers"][0]["problem"].is_string());
    assert_eq!(get(server.http, "/readyz", &[]).status, 200);
}

#[test]
fn a_broker_whose_name_is_taken_is_not_ready_and_routes_to_the_holder() {
    let name_server = NameServer::start();
    let mut first = name_server.join("a", &[]);
    first.connect().create_topic("orders", 1).unwrap();
    let second = name_server.join("a", &[]);
    second.connect().create_topic("orders", 4).unwrap();
    let status = || get(second.http, "/readyz", &[]).status;
    let routed_to =
        || second.connect().route("orders").unwrap().broker_datas[0].master().map(String::from);

    wait_until("it is not ready", || status() == 503);
    wait_until("the topic is registered", || name_server.route("orders").is_some());
    assert_eq!(routed_to(), Some(first.broker.to_string()));

    first.end(Signal::KILL);
    wait_until("it is ready", || status() == 200);
    assert_eq!(routed_to(), Some(second.broker.to_string()));
}

#[test]
fn peers_are_reached_in_mutual_tls_and_with_the_administrator_s_signature() {
    let folder = scratch_folder();
    let (certificate, key) = (folder.path().join("cert"), folder.path().join("key"));
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let (chain, private) = (PemFile("", &certificate).chain(), PemFile("", &key).key());
    let tls = rustls::ServerConfig::builder_with_provider(crypto());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(chain.unwrap(), private.unwrap()).unwrap();
    let name_server = NameServer::start_with(Some(tls.into()));

    let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    let [peer_ca, own, client_ca] = ["peer-ca", "tls-cert", "tls-client-ca"]
        .map(|it| format!("--{it}={}", certificate.display()));
    let flags = [&*peer_ca, &own, &format!("--tls-key={}", key.display()), "--access-control"];
    let a = name_server.join("a", &[&flags[..], &[secret.as_str()][..]].concat());
    let strict = [&*secret, &client_ca, "--tls=enforced"];
    let b = name_server.join("b", &[&flags[..], &strict[..]].concat());
    let other_folder = scratch_folder();
    let other_secret = secret_file(other_folder.path(), "another secret", 0o600);
    let _c = name_server.join("c", &[&flags[..], &[other_secret.as_str()][..]].concat());

    let sign_in = STANDARD.encode(format!("{ADMIN}:{}", credentials(ADMIN).secret));
    let reply = get(a.http, "/api/cluster", &[&format!("Authorization: Basic {sign_in}")]);
    let brokers = serde_json::from_str::<Value>(&reply.body).unwrap()["brokers"].take();
    assert_eq!(brokers[1]["console"]["port"], b.http.port(), "{brokers}");
    assert!(brokers[2]["problem"].as_str().unwrap().contains("code 16"), "{brokers}");
}
