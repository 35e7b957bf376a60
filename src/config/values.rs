//! Parses the sizes, times and addresses that users write in settings.

use crate::model::DelayLevels;
use crate::model::limits::LEAST_MEMORY;
use crate::store::SMALLEST_SEGMENT_BYTES;
use bytesize::ByteSize;
use ipnet::IpNet;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=2 << 30;
const SEGMENT_STEP_BYTES: u64 = 4096;
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);
const LONGEST_BATCH_DELAY: Duration = Duration::from_millis(2);
/// RocketMQ's units, and milliseconds. `1M` is refused, since it may mean a minute or a month.
const LEVEL_UNITS: [&str; 5] = ["ms", "s", "m", "h", "d"];
const NAME_BYTES: usize = 100;
const NAME_SERVERS: usize = 16;

pub fn size(text: &str) -> Result<u64, String> {
    let parsed = text.trim().parse::<ByteSize>().ok().filter(|size| size.0 > 0);
    parsed.map(|size| size.0).ok_or("write a size above zero, such as 64MiB or 10GB".into())
}

pub fn segment_size(text: &str) -> Result<u32, String> {
    let bytes = Some(size(text)?).filter(|bytes| SEGMENT_BYTES.contains(bytes));
    bytes
        .map(|bytes| bytes.next_multiple_of(SEGMENT_STEP_BYTES) as u32)
        .ok_or("a segment has 256KiB to 2GiB".into())
}

pub fn store_size(text: &str) -> Result<u64, String> {
    let bytes = Some(size(text)?).filter(|&bytes| bytes >= 16 * SMALLEST_SEGMENT_BYTES);
    bytes.ok_or("write 4MiB or more, since the open and the spare segments count too".into())
}

pub fn memory(text: &str) -> Result<u64, String> {
    Some(size(text)?).filter(|&bytes| bytes >= LEAST_MEMORY).ok_or("write 256MiB or more".into())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = humantime::parse_duration(text.trim())
        .ok()
        .filter(|time| !time.is_zero() && *time <= LONGEST);
    parsed.ok_or("write a time above zero and up to 100 years, such as 90s, 72h or 7d".into())
}

pub fn batch_delay(text: &str) -> Result<Duration, String> {
    let parsed =
        humantime::parse_duration(text.trim()).ok().filter(|time| *time <= LONGEST_BATCH_DELAY);
    parsed.ok_or("write a time from 0s to 2ms, such as 500us".into())
}

pub fn delay_levels(text: &str) -> Result<DelayLevels, String> {
    let level = |word: &str| {
        let has_unit = LEVEL_UNITS.contains(&word.trim_start_matches(|c: char| c.is_ascii_digit()));
        humantime::parse_duration(word).ok().filter(|delay| has_unit && *delay <= LONGEST)
    };
    let words = text.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
    let levels = words.map(level).collect::<Option<_>>().and_then(DelayLevels::new);
    levels.ok_or("write whole numbers of ms, s, m, h or d, such as \"1s 30s 5m 2h\"".into())
}

pub fn share(text: &str) -> Result<f64, String> {
    let percent =
        text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| *percent > 0.0 && *percent < 100.0);
    percent
        .map(|percent| percent / 100.0)
        .ok_or("write a share between 0% and 100%, such as 85%".into())
}

pub fn share_or_zero(text: &str) -> Result<f64, String> {
    if text.trim() == "0%" { Ok(0.0) } else { share(text) }
}

pub fn switch(text: &str) -> Result<bool, String> {
    text.trim().to_ascii_lowercase().parse().map_err(|_| "write true or false".into())
}

/// These names appear in message properties and in space-separated handles, so they must be plain.
pub fn name(text: &str) -> Result<String, String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
    let is_name = (1..=NAME_BYTES).contains(&text.len()) && text.chars().all(is_legal);
    is_name.then(|| text.into()).ok_or(format!("write 1 to {NAME_BYTES} letters, digits and _ - ."))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertise {
    pub host: String,
    pub port: Option<u16>,
}

/// Puts an IPv6 address in brackets.
pub fn join_host_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

impl FromStr for Advertise {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ip, port) = match text.parse::<SocketAddr>() {
            Ok(address) => (Some(address.ip()), Some(address.port())),
            Err(_) => (text.trim_matches(['[', ']']).parse::<IpAddr>().ok(), None),
        };
        let wrong = || "write a host or host:port that clients can reach".to_owned();
        match (ip, text.split_once(':')) {
            (Some(ip), _) if ip.is_unspecified() => Err(wrong()),
            (Some(ip), _) => Ok(Self { host: ip.to_string(), port }),
            (None, Some((host, port))) => Ok(Self {
                host: name(host).map_err(|_| wrong())?,
                port: Some(port.parse().map_err(|_| wrong())?),
            }),
            (None, None) => Ok(Self { host: name(text).map_err(|_| wrong())?, port: None }),
        }
    }
}

/// Each address has the form `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameServers(pub Vec<String>);

impl FromStr for NameServers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("write 1 to {NAME_SERVERS} of host:port, separated by semicolons");
        let mut all = Vec::new();
        for address in text.split([';', ',']).map(str::trim).filter(|part| !part.is_empty()) {
            let port = address.parse::<Advertise>().ok().and_then(|address| address.port);
            if port.is_none_or(|port| port == 0) || all.len() == NAME_SERVERS {
                return Err(wrong());
            }
            if !all.iter().any(|known| known == address) {
                all.push(address.to_owned());
            }
        }
        if all.is_empty() { Err(wrong()) } else { Ok(Self(all)) }
    }
}

fn list_items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';']).map(str::trim).filter(|part| !part.is_empty())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Networks(pub Vec<IpNet>);

impl FromStr for Networks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = list_items(text);
        let parse = |part: &str| {
            let address = || part.parse::<IpAddr>().ok().map(|it| it.to_canonical().into());
            part.parse().ok().or_else(address)
        };
        let all = parts.map(parse).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
        all.map(Self).ok_or("write addresses or networks, such as 10.0.0.0/24,10.0.1.7".into())
    }
}

/// The entries of `--peers`. One that has no port has that of `--peer-port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peers(pub Vec<Advertise>);

impl FromStr for Peers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = list_items(text);
        let parse =
            |part: &str| part.parse().map_err(|_| format!("{part:?} is no host or host:port"));
        let all = parts.map(parse).collect::<Result<Vec<_>, _>>()?;
        if all.is_empty() {
            Err("list the members, separated by commas".into())
        } else {
            Ok(Self(all))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_times_and_shares_are_read_as_people_write_them() {
        assert_eq!(size("64MiB"), Ok(64 << 20));
        assert_eq!(size("10 gb"), Ok(10_000_000_000));
        assert_eq!(segment_size("1MB"), Ok(1_003_520));
        assert_eq!(duration("1h 30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(share("85%"), Ok(0.85));
    }

    #[test]
    fn a_value_that_could_be_misread_is_refused() {
        assert!(duration("72").is_err());
        assert!(share("0.85").is_err());
        for levels in ["", "1 2", "1s 1M", "1 s", "1h30m", "-1s", "99999999999999999999d"] {
            assert!(delay_levels(levels).is_err(), "{levels}");
        }
        assert!(segment_size("64").is_err());
        assert!("0.0.0.0".parse::<Advertise>().is_err());
    }

    #[test]
    fn each_name_server_has_a_port_and_counts_once() {
        let both = NameServers(vec!["ns.example:9876".into(), "[::1]:1".into()]);
        assert_eq!("ns.example:9876; [::1]:1,ns.example:9876;".parse(), Ok(both));
        for wrong in [";", "ns.example", "a:1;b:0", "a:1 b:2", "http://a:1"] {
            assert!(wrong.parse::<NameServers>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn an_advertised_address_may_have_a_port() {
        let advertised = |host: &str, port| Ok(Advertise { host: host.into(), port });
        assert_eq!("mq.example:7000".parse(), advertised("mq.example", Some(7000)));
        assert_eq!("[::1]:7000".parse(), advertised("::1", Some(7000)));
        assert_eq!("::1".parse(), advertised("::1", None));
    }
}
