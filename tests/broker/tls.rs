//! The TLS modes on every port, mutual TLS, and mistakes in the files.

use crate::http::metrics::Scrape;
use crate::start_up::assert_fails;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ringmq::client::{Channel, ClientError, Connection, Message, Request, Tls, TlsFlags};
use ringmq::wire::codes::response::NO_PERMISSION;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use support::{Client, PATIENCE, Server, command, scratch_folder, wait_until};
use tempfile::TempDir;

/// `ca` signs `broker`, `client` and `expired`; `other-ca` signs `stranger`.
struct Files(TempDir);

impl Files {
    fn make() -> Self {
        let files = Self(scratch_folder());
        for (authority, holders) in [("ca", "broker client expired"), ("other-ca", "stranger")] {
            let mut request = CertificateParams::default();
            request.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            request.distinguished_name.push(DnType::CommonName, authority);
            let issuer =
                CertifiedIssuer::self_signed(request, KeyPair::generate().unwrap()).unwrap();
            files.write(&format!("{authority}.pem"), issuer.pem());
            files.write(&format!("{authority}.key"), issuer.key().serialize_pem());
            for holder in holders.split(' ') {
                let mut request = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
                if holder == "expired" {
                    request.not_after = rcgen::date_time_ymd(2001, 1, 1);
                }
                let key = KeyPair::generate().unwrap();
                files.write(
                    &format!("{holder}.pem"),
                    request.signed_by(&key, &issuer).unwrap().pem(),
                );
                files.write(&format!("{holder}.key"), key.serialize_pem());
            }
        }
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// `@` stands for the folder.
    fn flags(&self, flags: &str) -> Vec<String> {
        let folder = format!("{}/", self.0.path().display());
        flags.split(' ').map(|flag| flag.replace('@', &folder)).collect()
    }

    fn serve(&self, flags: &str) -> Server {
        Server::start(&self.flags(flags).iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn client(&self, trusted: &str, own: Option<&str>) -> Tls {
        let own = |kind| own.map(|name| self.path(&format!("{name}.{kind}")));
        let (tls_ca, client_cert, client_key) = (Some(self.path(trusted)), own("pem"), own("key"));
        TlsFlags { tls_ca, tls_name: None, client_cert, client_key }.load().unwrap().unwrap()
    }
}

const OWN: &str = "--tls-cert=@broker.pem --tls-key=@broker.key";

fn connect(address: SocketAddr, tls: &Tls) -> Result<Connection, ClientError> {
    Connection::connect_with(address, PATIENCE, Some(tls))
}

#[track_caller]
fn assert_says(failure: Option<ClientError>, cause: &str) {
    let text = failure.expect("it fails").to_string();
    assert!(text.contains(cause), "{text:?}, not {cause:?}");
}

fn first_answer(address: SocketAddr, tls: Option<&Tls>, request: &[u8]) -> Option<[u8; 12]> {
    let (socket, mut answer) = (TcpStream::connect(address).unwrap(), [0; 12]);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut channel = Channel::open(socket, &address.to_string(), tls, PATIENCE).ok()?;
    channel.write_all(request).and_then(|()| channel.read_exact(&mut answer)).ok().map(|()| answer)
}

/// Every port must agree.
#[track_caller]
fn is_served(server: &Server, tls: Option<&Tls>) -> bool {
    let remoting = [server.namesrv, server.broker].map(|address| {
        Connection::connect_with(address, PATIENCE, tls).and_then(|mut it| it.brokers()).is_ok()
    });
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let grpc = first_answer(server.grpc, tls, preface).is_some_and(|frame| frame[3] == 4);
    let health = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let http = first_answer(server.http, tls, health) == Some(*b"HTTP/1.1 200");
    assert_eq!((remoting, http), ([grpc; 2], grpc));
    grpc
}

#[test]
fn each_mode_serves_its_clients_on_every_port() {
    let files = Files::make();
    let tls = files.client("ca.pem", None);
    for (mode, served) in
        [("off", [true, false]), ("permissive", [true, true]), ("enforced", [false, true])]
    {
        let server = files.serve(&format!("{OWN} --tls={mode}"));
        assert_eq!([None, Some(&tls)].map(|tls| is_served(&server, tls)), served, "{mode}");
    }
}

#[test]
fn an_encrypted_connection_moves_between_cores() {
    let files = Files::make();
    let server = files.serve(&format!("{OWN} --pack-until=1% --segment-size=16MiB"));
    let producer = connect(server.broker, &files.client("ca.pem", None)).unwrap();
    crate::handover::check_a_move(&server, producer);
}

#[test]
fn a_client_of_the_wrong_kind_is_told_why_and_stores_nothing() {
    let files = Files::make();
    let (tls, server) =
        (files.client("ca.pem", None), files.serve(&format!("{OWN} --tls=enforced")));
    let (mut secure, mut plain) = (connect(server.broker, &tls).unwrap(), server.connect());
    secure.create_topic("orders", 1).unwrap();

    plain.assert_refused(
        &Request::send("orders", 0, &Message::new("x")),
        NO_PERMISSION,
        "only TLS",
    );

    assert!(matches!(plain.next_response(), Err(ClientError::Closed)));
    assert_eq!(secure.max_offset("orders", 0).unwrap(), 0);
    wait_until("it is logged", || server.log().contains("refusing a cleartext client"));
    let server = Server::start(&["--tls=off"]);
    assert_says(connect(server.broker, &tls).err(), "is TLS off");
    wait_until("it is logged", || server.log().contains("--tls is off"));
}

#[test]
fn messages_of_every_size_pass_through_the_brokers_own_certificate() {
    let server = Server::start(&["--segment-size=16MiB"]);
    let tls_ca = Some(server.data_dir().join("tls-cert.pem"));
    let tls = TlsFlags { tls_ca, ..TlsFlags::default() }.load().unwrap().unwrap();
    let mut client = connect(server.broker, &tls).unwrap();
    let sizes = [1, 16_384, 200_001, 4 << 20].into_iter().chain(1..500).chain([3 << 20]);
    let text =
        |size: usize| String::from_iter((0..size).map(|at| char::from(b'a' + (at % 23) as u8)));
    let bodies: Vec<String> = sizes.map(text).collect();

    client.send_all("orders", 0, bodies.iter().map(|body| Message::new(body.clone())));

    assert!(client.read_queue("orders", 0) == bodies);
    assert!(server.connect().read_queue("orders", 0) == bodies);
}

#[test]
fn mutual_tls_lets_in_only_a_current_certificate_from_the_authority() {
    let files = Files::make();
    let server = files.serve(&format!("{OWN} --tls=enforced --tls-client-ca=@ca.pem"));
    for own in [None, Some("stranger"), Some("expired"), Some("client")] {
        let tls = files.client("ca.pem", own);
        assert_eq!(is_served(&server, Some(&tls)), own == Some("client"), "{own:?}");
    }
    assert!(!is_served(&server, None));
    let mut nameless = connect(server.broker, &files.client("ca.pem", None)).unwrap();
    assert_says(nameless.next_response().err(), "CertificateRequired");
}

#[test]
fn an_authority_for_clients_keeps_cleartext_out_unless_a_mode_is_given() {
    let files = Files::make();
    let server = files.serve(&format!("{OWN} --tls-client-ca=@ca.pem"));
    assert!(is_served(&server, Some(&files.client("ca.pem", Some("client")))));
    assert!(!is_served(&server, None));

    let server = files.serve(&format!("{OWN} --tls-client-ca=@ca.pem --tls=permissive"));
    assert!(is_served(&server, None));
}

#[test]
fn a_client_checks_the_authority_and_the_name_unless_it_knows_the_very_certificate() {
    let files = Files::make();
    let server = files.serve(OWN);
    let elsewhere = |trusted| files.client(trusted, None).for_address("mq.example:1");

    assert_says(connect(server.broker, &files.client("other-ca.pem", None)).err(), "UnknownIssuer");
    assert_says(connect(server.broker, &elsewhere("ca.pem")).err(), "mq.example");
    assert!(is_served(&server, Some(&elsewhere("broker.pem"))));
    // As `openssl req -x509` makes it.
    let server = files.serve("--tls-cert=@ca.pem --tls-key=@ca.key");
    assert!(is_served(&server, Some(&files.client("ca.pem", None))));
}

#[test]
fn a_metric_says_when_the_certificate_expires() {
    let files = Files::make();
    let ends = |flags| {
        Scrape::of(&files.serve(flags)).values("ringmq_certificate_expiry_timestamp_seconds", "")
    };
    let end = CertificateParams::default().not_after.unix_timestamp();
    assert_eq!([ends(OWN), ends("--tls=permissive")], [vec![end as f64], vec![]]);
}

#[test]
fn one_file_may_hold_key_and_chain_as_an_editor_left_them() {
    let files = Files::make();
    let all = ["broker.key", "broker.pem", "ca.pem"].map(|name| files.read(name)).join("note\n");
    files.write("all.pem", format!("\u{feff}{}", all.replace('\n', " \r\n  ")));

    let server = files.serve("--tls-cert=@all.pem --tls-key=@all.pem");

    assert!(is_served(&server, Some(&files.client("ca.pem", None))));
}

#[test]
fn a_bad_file_stops_the_start_with_its_name_and_the_cause() {
    let files = Files::make();
    files.write("binary", [0x30, 0x82, 0xFF, 0]);
    files.write("cut.pem", &files.read("broker.pem")[..200]);
    files.write("locked.key", files.read("broker.key").replace("PRIVATE", "ENCRYPTED PRIVATE"));
    let nonsense = |kind| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n");
    files.write("nonsense", nonsense("CERTIFICATE") + &nonsense("PRIVATE KEY"));
    let bad_authority = format!("{OWN} --tls-client-ca=@nonsense");
    let cases = [
        ("--tls-cert=@absent --tls-key=@broker.key", "absent", "No such file"),
        ("--tls-cert=@ --tls-key=@broker.key", "--tls-cert", "directory"),
        ("--tls-cert=@binary --tls-key=@broker.key", "binary", "not a PEM file"),
        ("--tls-cert=@cut.pem --tls-key=@broker.key", "cut.pem", "cut short"),
        ("--tls-cert=@nonsense --tls-key=@broker.key", "--tls-cert", "X.509"),
        ("--tls-cert=@broker.key --tls-key=@broker.pem", "broker.key", "no certificate"),
        ("--tls-cert=@broker.pem --tls-key=@broker.pem", "--tls-key", "no private key"),
        ("--tls-cert=@broker.pem --tls-key=@locked.key", "locked.key", "password"),
        ("--tls-cert=@broker.pem --tls-key=@nonsense", "--tls-key", "P-256"),
        ("--tls-cert=@broker.pem --tls-key=@client.key", "client.key", "not the key of"),
        (bad_authority.as_str(), "--tls-client-ca", "X.509"),
        ("--tls-cert=@broker.pem", "--tls-cert", "needs --tls-key"),
        ("--tls-key=@broker.key", "--tls-key", "needs --tls-cert"),
        ("--tls-client-ca=@ca.pem", "--tls-client-ca", "needs --tls-cert"),
        ("--tls=off --tls-client-ca=@ca.pem", "--tls-client-ca", "--tls off"),
    ];
    for (flags, name, cause) in cases {
        let mut command = command(&files.path("data"), &[]);
        command.args(files.flags(flags));
        assert_fails(command, name, cause);
    }
}

#[test]
fn the_command_line_speaks_tls() {
    let files = Files::make();
    let server = files.serve(&format!("{OWN} --tls=enforced"));
    let mut send = Command::new(env!("CARGO_BIN_EXE_ringmq"));
    send.env_clear().args(files.flags("send orders hello --tls-ca=@ca.pem"));

    let output = send.arg(format!("--server={}", server.namesrv)).output().unwrap();

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut client = connect(server.broker, &files.client("ca.pem", None)).unwrap();
    let queues = client.route("orders").unwrap().queue_datas[0].write_queue_nums;
    let stored = (0..queues).flat_map(|queue| client.read_queue("orders", queue));
    assert_eq!(stored.collect::<Vec<_>>(), ["hello"]);
}

#[test]
fn the_load_generator_runs_over_mutual_tls() {
    let files = Files::make();
    let server =
        files.serve(&format!("{OWN} --tls=enforced --tls-client-ca=@ca.pem --segment-size=16MiB"));
    let mut loadgen = Command::new(env!("CARGO_BIN_EXE_ringmq-loadgen"));
    loadgen.env_clear().arg(format!("--server={}", server.namesrv)).args(files.flags(
        "--tls-ca=@ca.pem --client-cert=@client.pem --client-key=@client.key --json=@run.json \
         --rate=40 --size=300KB --warmup=0s --duration=500ms --timeout=30s",
    ));

    let output = loadgen.output().unwrap();

    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let result: serde_json::Value = serde_json::from_str(&files.read("run.json")).unwrap();
    assert!(result["acked"].as_u64() > Some(0) && result["received"] == result["acked"]);
}

#[test]
fn new_certificate_files_are_served_as_they_appear_and_broken_ones_are_not() {
    let files = Files::make();
    let server = files.serve(OWN);
    let (old, new) = (files.client("ca.pem", None), files.client("other-ca.pem", None));
    let mut open = connect(server.broker, &old).unwrap();

    files.write("broker.pem", files.read("stranger.pem"));
    wait_until("it has seen the lone certificate", || server.log().contains("is still served"));
    assert!(is_served(&server, Some(&old)));
    files.write("broker.key", files.read("stranger.key"));
    wait_until("it has taken both", || server.log().contains("settings.certificate"));

    assert!(is_served(&server, Some(&new)) && !is_served(&server, Some(&old)));
    open.brokers().unwrap();
}
