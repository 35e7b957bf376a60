//! The keys of a `broker.conf` that must have their effect, or stop the start.

use super::{config, setting};
use crate::run::Target;
use ringmq::client::{Message, Request};
use ringmq::model::DelayLevels;
use ringmq::model::names::UNSETTLED_TOPIC;
use ringmq::wire::codes::request;
use ringmq::wire::record::sys_flag;
use serde_json::json;
use std::net::TcpListener;
use support::{Client, NameServer, Server, scratch_folder, wait_until};

fn serve(file: &str, flags: &[&str]) -> Server {
    let folder = scratch_folder();
    let path = folder.path().join("broker.conf");
    std::fs::write(&path, file).unwrap();
    Server::start_in(folder, &[&[&*format!("--config={}", path.display())], flags].concat())
}

#[test]
fn only_our_own_key_lowers_the_ack() {
    let stock = config("broker.conf", "flushDiskType = ASYNC_FLUSH", "", &[]);
    assert!(stock.stderr.contains("only ack=written"), "{}", stock.stderr);
    assert_eq!(setting(&stock.json(), "ack").0, "durable");

    let lowered = config("broker.conf", "flushDiskType=SYNC_FLUSH\nack=written", "", &[]);
    assert_eq!(setting(&lowered.json(), "ack").0, "written");
}

#[test]
fn messages_wait_as_the_files_delay_levels_say() {
    let server = serve("messageDelayLevel=1H 2h 1d 0s 1s", &[]);
    let mut client = server.connect();
    // By RocketMQ's own levels, the first would be due first, and the last after a minute.
    for level in [1, 2, 3, 5] {
        let message = Message::new(format!("level {level}")).property("DELAY", level);
        client.send("orders", 0, &message).unwrap();
    }

    wait_until("a message is due", || client.max_offset("orders", 0).unwrap() > 0);

    assert_eq!(client.read_queue("orders", 0), ["level 5"]);
}

#[test]
fn the_delay_levels_are_rocketmqs_unless_a_key_gives_others() {
    let levels =
        |file| setting(&config("a.toml", file, "", &[]).json(), "delay-levels").0.to_owned();
    assert_eq!(
        levels("")
            .split(' ')
            .map(|word| humantime::parse_duration(word).unwrap())
            .collect::<Vec<_>>(),
        DelayLevels::default().all()
    );
    assert_eq!(levels("delay-levels = '500ms, 1d'"), "500ms, 1d");
}

#[test]
fn a_transaction_is_checked_as_often_and_as_soon_as_the_file_says() {
    let file = "transactionTimeOut=1\ntransactionCheckInterval=50\ntransactionCheckMax=2";
    let server = serve(file, &[]);
    let mut producer = server.connect();
    let groups = json!({ "clientID": "shop", "producerDataSet": [{ "groupName": "checkout" }] });
    producer.call_ok(&Request::new(request::HEARTBEAT).json(&groups)).unwrap();
    let half = Message::new("order").property("TRAN_MSG", true).property("PGROUP", "checkout");
    let half = Request::send("orders", 0, &half.property("UNIQ_KEY", "1"));

    server.connect().call_ok(&half.field("f", sys_flag::PREPARED)).unwrap();

    // By the defaults that would take 8 minutes.
    let mut client = server.connect();
    let is_set_aside = || client.max_offset(UNSETTLED_TOPIC, 0).is_ok_and(|end| end == 1);
    wait_until("the transaction is set aside", is_set_aside);
}

#[test]
fn tools_are_shown_the_delay_levels_and_check_backs_in_force() {
    let keys = [
        "messageDelayLevel=90s 2h 1d",
        "transactionTimeOut=9000",
        "transactionCheckInterval=60000",
        "transactionCheckMax=1440",
    ];
    let server = serve(&keys.join("\n"), &[]);
    let shown = server.connect().call_ok(&Request::new(request::BROKER_CONFIG)).unwrap();
    let shown = String::from_utf8_lossy(&shown.body).replace(r"\u0020", " ");
    assert!(keys.iter().all(|key| shown.lines().any(|line| line == *key)), "{shown}");
}

#[test]
fn a_key_whose_neglect_would_lose_misplace_or_expose_messages_is_refused() {
    let peers = Some("--peers 127.0.0.1,127.0.0.2,127.0.0.3");
    let cases = [
        ("dLegerPeers=n0-127.0.0.1:40911", "--peers", peers),
        ("controllerAddr=127.0.0.1:9878", "--peers", peers),
        ("brokerRole=SLAVE", "--peers", peers),
        ("enableDLegerCommitLog=true", "--peers", peers),
        ("enableControllerMode=TRUE", "--peers", peers),
        ("duplicationEnable=yes", "--peers", peers),
        ("brokerRole=SYNC_MASTER", "--peers", peers),
        ("allAckInSyncStateSet=true", "--peers", peers),
        ("totalReplicas=3", "--peers", peers),
        ("inSyncReplicas=2", "--peers", peers),
        ("minInSyncReplicas=2", "--peers", peers),
        ("brokerConfigPaths=a.conf:b.conf", "the file of one broker", None),
        ("controllerDLegerPeers=n0-127.0.0.1:9878", "--peers", None),
        ("brokerPermission=4", "cluster drain", None),
        ("messageStorePlugIn=org.example.TieredStore", "tiered storage", None),
        ("socksProxyConfig={\"0.0.0.0/0\":{}}", "no proxy", None),
        ("storePathCommitLog=/a,/b", "one folder", Some("--data-dir a")),
        ("fetchNamesrvAddrByAddressServer=true", "namesrvAddr", Some("--namesrv a:1")),
        ("fetchNameSrvAddrByDnsLookup=true", "namesrvAddr", Some("--namesrv a:1")),
        ("useTLS=true", "cleartext", Some("--peer-ca ca.pem")),
        ("tls.server.mode=enforcing", "cleartext", Some("--tls enforced")),
        ("tls.server.need.client.auth=require", "certificate", Some("--tls-client-ca ca.pem")),
    ];
    for (line, cause, remedy) in cases {
        let key = line.split('=').next().unwrap();
        let refused = config("broker.conf", format!("\n{line}"), "", &[]);
        refused.fails(1, &format!("line 2 ({key})"));
        refused.fails(1, cause);
        if let Some(flags) = remedy {
            config("broker.conf", line, flags, &[]).ok();
        }
    }
}

#[test]
fn the_defaults_that_rocketmq_writes_back_into_its_file_are_taken() {
    let file = "enableDLegerCommitLog=false enableControllerMode=false duplicationEnable=false \
        brokerRole=ASYNC_MASTER allAckInSyncStateSet=false totalReplicas=1 inSyncReplicas=1 \
        minInSyncReplicas=1 brokerPermission=6 messageStorePlugIn= socksProxyConfig={} \
        fetchNamesrvAddrByAddressServer=false fetchNameSrvAddrByDnsLookup=false useTLS=false \
        transactionTimeOut=6000 transactionCheckInterval=30000 transactionCheckMax=15";
    config("broker.conf", file.replace(' ', "\n"), "", &[]).ok();
}

/// One that the kernel gives to nobody else, since it is outside the range that it picks from.
fn unused_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(12_000..20_000)).take(1000);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

#[test]
fn a_broker_that_is_its_own_name_server_serves_alone() {
    let everywhere = "bindAddress=0.0.0.0\nallow-anonymous=true";
    for (host, more) in [("127.0.0.1", ""), ("localhost", ""), ("127.0.0.2", everywhere)] {
        let port = unused_port();
        let file = format!("namesrvAddr={host}:{port}\n{more}");
        let server = serve(&file, &[&format!("--namesrv-port={port}")]);

        server.ok("send orders hello");
        assert!(server.ok("consume orders --group billing").contains("hello"));
    }
}

#[test]
fn a_broker_that_is_one_of_its_name_servers_joins_the_others() {
    let (name_server, port) = (NameServer::start(), unused_port());
    let file = format!("namesrvAddr=127.0.0.1:{port};{}", name_server.address);
    let mut server = serve(&file, &[&format!("--namesrv-port={port}")]);

    name_server.wait_for("broker-a");

    server.stop();
    assert!(server.log().contains("registers with the others only"));
    assert!(!server.log().contains("not registered"));
}
