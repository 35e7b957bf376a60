//! The configuration file, as TOML and as RocketMQ's `broker.conf`.

use crate::{Check, texts};
use clap::{Args, Command, FromArgMatches};
use ringmq::config::{Loaded, ServeConfig, SettingFlags};
use std::path::PathBuf;
use std::{env, fs};

pub const CHECKS: &[Check] = &[
    Check { run: |bytes| check("ringmq.toml", bytes), seeds: toml_seeds },
    Check { run: |bytes| check("broker.conf", bytes), seeds: || texts(&[BROKER_CONF]) },
];

const BROKER_CONF: &str = "# a comment\nbrokerClusterName = east\nbrokerName: broker-b\n\
    brokerIP1=\"10.0.0.1\" # ours\nlistenPort 10911\nstorePathRootDir=/srv/\\u6570\\\n  /store\n\
    flushDiskType=ASYNC_FLUSH\nfileReservedTime=48\ndiskMaxUsedSpaceRatio=75\nbrokerRole=MASTER\n\
    autoCreateTopicEnable=false\ntimerMaxDelaySec=60\nmessageDelayLevel=1s 2s\naclEnable=false\n";

fn toml_seeds() -> Vec<Vec<u8>> {
    let defaults = as_toml(&load("seed.toml", b"").unwrap());
    let others = "retention_size = '1.5 GB'\nretention-disk = \"85%\" # note\ncores = 2\n\
        advertise = '[::1]:7000'\nbusy-poll = true\n";
    texts(&[&defaults, others])
}

fn load(name: &str, bytes: &[u8]) -> Result<Loaded, String> {
    let folder = env::var_os("FUZZ_FOLDER").map_or_else(env::temp_dir, PathBuf::from);
    let path = folder.join(format!("{}-{name}", std::process::id()));
    fs::write(&path, bytes).unwrap();
    let arguments = ["serve".as_ref(), "--config".as_ref(), path.as_os_str()];
    let matches = SettingFlags::augment_args(Command::new("serve")).get_matches_from(arguments);
    let loaded = SettingFlags::from_arg_matches(&matches).unwrap().load();
    fs::remove_file(path).unwrap();
    loaded
}

fn as_toml(loaded: &Loaded) -> String {
    let settings = loaded.settings.iter().filter(|setting| setting.setting != "config");
    let line = |setting: &ringmq::config::Setting| {
        let escape = |letter: char| match letter {
            ' '..='~' if !"\"\\".contains(letter) => letter.to_string(),
            _ => format!("\\U{:08X}", u32::from(letter)),
        };
        let value: String = setting.value.as_ref()?.chars().map(escape).collect();
        Some(format!("{} = \"{value}\"\n", setting.setting))
    };
    settings.filter_map(line).collect()
}

fn meaning(loaded: &Loaded) -> String {
    format!("{:?}", ServeConfig { config: None, ..loaded.config.clone() })
}

/// The settings that are shown are the ones in force, and Windows' way to save the file changes
/// nothing.
fn check(name: &str, bytes: &[u8]) {
    let Ok(loaded) = load(name, bytes) else { return };
    assert_eq!(
        load("shown.toml", as_toml(&loaded).as_bytes()).map(|it| meaning(&it)),
        Ok(meaning(&loaded))
    );

    if let Some(text) =
        str::from_utf8(bytes).ok().filter(|text| !text.contains(['\0', '\r', '\u{feff}']))
    {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let saved: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(load(name, &saved).map(|it| meaning(&it)), Ok(meaning(&loaded)));
    }
}
