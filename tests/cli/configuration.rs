mod keys;
mod places;

use crate::run::{Ran, Run, Target, ringmq};
use serde_json::{Value, json};
use support::{Server, scratch_folder};

const BROKER_CONF: &str = "\
# 所属集群名字
brokerClusterName = shop
brokerName=broker-b
brokerId = 0
deleteWhen = 04
fileReservedTime = 48   # 文件保留时间
diskMaxUsedSpaceRatio=88
brokerRole = ASYNC_MASTER
flushDiskType = Sync_Flush\t
storePathRootDir=/data/store
autoCreateTopicEnable=FALSE
initAuthenticationUser={\"username\":\"root\",\"password\":\"open-sesame\"}
deleteWhen = 05
";

fn config(
    file_name: &str,
    contents: impl AsRef<[u8]>,
    flags: &str,
    variables: &[(&str, &str)],
) -> Ran {
    let folder = scratch_folder();
    std::fs::write(folder.path().join(file_name), contents).unwrap();
    let mut command = ringmq(&format!("config --json --config {file_name} {flags}"));
    command.current_dir(&folder).envs(variables.iter().copied()).run()
}

fn setting<'a>(settings: &'a Value, name: &str) -> (&'a str, &'a str) {
    let row = settings.as_array().unwrap().iter().find(|row| row["setting"] == name).unwrap();
    (row["value"].as_str().unwrap_or("unset"), row["source"].as_str().unwrap())
}

#[test]
fn a_flag_wins_over_a_variable_and_a_variable_over_the_file() {
    let file = "retention = '1d'\nmax_delay = '1d'\n\nauto-create = false\ncores = 3\n";
    let variables = [("RINGMQ_RETENTION", "2d"), ("RINGMQ_MAX_DELAY", "2d"), ("RINGMQ_CORES", "")];
    let settings = config("a.toml", file, "--retention 3d", &variables).json();

    assert_eq!(setting(&settings, "retention"), ("3d", "--retention"));
    assert_eq!(setting(&settings, "max-delay"), ("2d", "RINGMQ_MAX_DELAY"));
    assert_eq!(setting(&settings, "auto-create"), ("false", "a.toml line 4"));
    assert_eq!(setting(&settings, "cores"), ("3", "a.toml line 5"));
    assert_eq!(setting(&settings, "ack"), ("durable", "default"));
    assert_eq!(setting(&settings, "retention-size"), ("unset", "default"));
}

#[test]
fn a_default_that_follows_from_another_setting_is_shown() {
    let settings = config("a.toml", "tls-client-ca = 'ca.pem'", "", &[]).json();
    assert_eq!(setting(&settings, "tls"), ("enforced", "default"));
}

#[test]
fn a_mistake_in_toml_is_named_with_its_line() {
    let cases = [
        ("retension = '1d'", "line 2: \"retension\" is no setting; did you mean \"retention\"?"),
        ("dataDir = 'x'", "did you mean \"data-dir\"?"),
        ("fileReservedTime = 48", "did you mean \"retention\"?"),
        ("zzz = 1", "ringmq serve --help"),
        ("retention = 72", "line 2: retention cannot be \"72\": write a time"),
        ("ack = 'later'", "write one of durable, written"),
        ("retention = 72h", "line 2: not TOML"),
        ("broker_name = 'b'", "line 2: broker-name is set already, in a.toml line 1"),
        ("[broker]\ncores = 1", "line 2: [broker] is a section"),
        ("cores = [1, 2]", "write one value"),
    ];
    for (line, cause) in cases {
        config("a.toml", format!("broker-name = 'a'\r\n{line}\r\n"), "", &[]).fails(1, cause);
    }
    config("a.conf", "retension = '1d'", "", &[]).fails(1, "did you mean");
    config("a.toml", "", "", &[("RINGMQ_CORES", "many")]).fails(1, "RINGMQ_CORES: cores cannot be");
}

#[test]
fn a_broker_conf_is_read_however_it_was_saved() {
    let windows = format!("\u{feff}{}", BROKER_CONF.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let to_gbk = |c: char| if c.is_ascii() { vec![c as u8] } else { vec![0xD6, 0xD0] };
    let gbk = BROKER_CONF.chars().flat_map(to_gbk).collect();
    for bytes in [BROKER_CONF.into(), windows.clone().into_bytes(), utf16, gbk] as [Vec<u8>; 4] {
        let ran = config("broker.conf", bytes, "", &[]);
        assert_eq!(
            ran.stderr,
            "ringmq: broker.conf: these keys do not apply to ringmq: \
             brokerId, deleteWhen, brokerRole, initAuthenticationUser\n"
        );
        let settings = ran.json();
        assert_eq!(
            setting(&settings, "retention"),
            ("48h", "broker.conf line 6 (fileReservedTime)")
        );
        let names =
            ["cluster", "broker-name", "retention-disk-finished", "ack", "data-dir", "auto-create"];
        let values = ["shop", "broker-b", "88%", "durable", "/data/store/ringmq", "false"];
        assert_eq!(names.map(|name| setting(&settings, name).0), values);
    }
}

#[test]
fn disk_use_keys_delete_no_sooner_than_in_rocketmq() {
    let cases = [
        ("diskMaxUsedSpaceRatio=75", ["85%", "unset"]),
        ("diskMaxUsedSpaceRatio=99", ["95%", "unset"]),
        ("diskMaxUsedSpaceRatio=88\ndiskSpaceCleanForciblyRatio=70", ["88%", "70%"]),
        ("diskSpaceCleanForciblyRatio=5", ["unset", "30%"]),
        ("diskMaxUsedSpaceRatio=88\ncleanFileForciblyEnable=false", ["unset", "unset"]),
        ("diskSpaceCleanForciblyRatio=70\ncleanFileForciblyEnable=false", ["unset", "unset"]),
    ];
    for (file, shares) in cases {
        let settings = config("b.properties", file, "", &[]).json();
        let names = ["retention-disk-finished", "retention-disk"];
        assert_eq!(names.map(|name| setting(&settings, name).0), shares, "{file}");
    }
}

#[test]
fn what_a_broker_conf_cannot_have_is_refused_or_pointed_out() {
    let conf = |file: &[u8]| config("broker.conf", file, "", &[]);
    conf(b"\nfileReservedTime=2 days")
        .fails(1, "line 2 (fileReservedTime): it cannot be \"2 days\"");
    conf(b"autoCreateTopicEnable=no").fails(1, "write true or false");
    conf(b"brokerRole=slave").fails(1, "cannot be a slave");
    conf(b"storePathRootDir=/\xD6\xD0").fails(1, "not UTF-8");
    conf(b"a\0=\0b\0").fails(1, "UTF-16 without a byte-order mark");
    conf("brokerName=a\n\u{feff}brokerRole=slave".as_bytes()).fails(1, "mark after its start");
    conf(b"brokerIP1=192.0.2.1").fails(0, "bindAddress=0.0.0.0");
    conf(b"messageDelayLevel=1 2").fails(1, "(messageDelayLevel): delay-levels cannot be");

    let settings = conf(b"aclEnable=false\nauthenticationEnabled=True\nretention-size=1GiB").json();
    assert_eq!(setting(&settings, "access-control").0, "true");
    assert_eq!(setting(&settings, "retention-size").0, "1GiB");
}

#[test]
fn a_broker_runs_by_its_broker_conf_and_still_creates_groups() {
    let folder = scratch_folder();
    let path = folder.path().join("broker.conf");
    std::fs::write(&path, BROKER_CONF.replace("diskMax", "#")).unwrap();
    let server = Server::start(&[&format!("--config={}", path.display())]);

    let status = &server.json("status")[0];
    assert_eq!((&status["cluster"], &status["broker"]), (&json!("shop"), &json!("broker-b")));
    server.fails("send orders hello", 3, "does not exist");
    server.ok("topic create orders");
    server.ok("consume orders --group new");
    assert_eq!(server.log().matches("deleteWhen").count(), 1);
}

#[test]
fn every_setting_is_in_the_manual() {
    let manual = include_str!("../../docs/reference/settings.md");
    for row in ringmq("config --json").run().json().as_array().unwrap() {
        let flag = format!("`--{}`", row["setting"].as_str().unwrap());
        assert!(manual.contains(&flag), "docs/reference/settings.md lacks {flag}");
    }
}

#[test]
fn peers_are_a_list_or_a_string() {
    for value in [r#"["127.0.0.1", "127.0.0.2:7000"]"#, r#""127.0.0.1,127.0.0.2:7000""#] {
        let settings = config("ringmq.toml", format!("peers = {value}"), "", &[]).json();
        assert_eq!(setting(&settings, "peers").0, "127.0.0.1,127.0.0.2:7000");
    }
    config("ringmq.toml", r#"peers = ["127.0.0.1", "a b"]"#, "", &[])
        .fails(1, r#""a b" is no host or host:port"#);
}
