//! Translates RocketMQ's `broker.conf` into ringmq's settings.

mod paths;
mod refusals;

pub use paths::StorePaths;

use super::file::{Contents, check_encoding, normalized_key};
use super::properties::Line;
use super::sources::Assignment;
use super::values::switch;

type Convert = fn(&str) -> Result<String, String>;

/// RocketMQ's key, our setting, and how the value changes. Of two keys for one setting, the first wins.
const KEYS: &[(&str, &str, Convert)] = &[
    ("brokerClusterName", "cluster", same),
    ("brokerName", "broker-name", same),
    ("namesrvAddr", "namesrv", same),
    ("brokerIP1", "advertise", same),
    ("bindAddress", "listen", same),
    ("listenPort", "broker-port", same),
    ("flushDiskType", "ack", ack),
    ("fileReservedTime", "retention", |hours| Ok(format!("{}h", whole(hours)?))),
    (FORCED_RATIO, "retention-disk", |ratio| percent(ratio, 30, FORCED_PERCENT)),
    (USED_RATIO, "retention-disk-finished", |ratio| percent(ratio, FORCED_PERCENT, 95)),
    (CREATE_TOPICS, "auto-create", boolean),
    (CREATE_GROUPS, "auto-create-groups", boolean),
    ("messageDelayLevel", "delay-levels", |levels| Ok(levels.to_lowercase())),
    ("timerMaxDelaySec", "max-delay", |seconds| Ok(format!("{}s", whole(seconds)?))),
    ("transactionTimeOut", "check-back-after", millis),
    ("transactionCheckInterval", "check-back-interval", millis),
    ("transactionCheckMax", "max-check-backs", same),
];
/// Keys that set nothing by themselves, but are looked at.
const OTHER_KEYS: [&str; 3] = ["brokerId", "deleteWhen", FORCED_CLEAN];
const ACCESS_KEYS: [&str; 3] = ["aclEnable", "authenticationEnabled", "authorizationEnabled"];

pub(super) const CREATE_TOPICS: &str = "autoCreateTopicEnable";
const CREATE_GROUPS: &str = "autoCreateSubscriptionGroup";
const FORCED_CLEAN: &str = "cleanFileForciblyEnable";
const FORCED_RATIO: &str = "diskSpaceCleanForciblyRatio";
/// Above this share RocketMQ only deletes expired files sooner. Tutorials set it without a thought,
/// so it must cost no unfinished message.
const USED_RATIO: &str = "diskMaxUsedSpaceRatio";
/// Where RocketMQ starts to delete files that have not expired, unless told to start earlier.
const FORCED_PERCENT: u64 = 85;

fn same(value: &str) -> Result<String, String> {
    Ok(value.into())
}

/// RocketMQ's stock file says `ASYNC_FLUSH`, so that value is no sign that anybody chose it.
fn ack(flush: &str) -> Result<String, String> {
    match normalized_key(flush).as_str() {
        "syncflush" | "asyncflush" => Ok("durable".into()),
        _ => Err("write SYNC_FLUSH or ASYNC_FLUSH".into()),
    }
}

fn boolean(value: &str) -> Result<String, String> {
    switch(value).map(|on| on.to_string())
}

fn whole(value: &str) -> Result<u64, String> {
    value.parse().map_err(|_| "write a whole number, with no unit".into())
}

fn millis(value: &str) -> Result<String, String> {
    Ok(format!("{}ms", whole(value)?.max(1)))
}

fn percent(value: &str, least: u64, most: u64) -> Result<String, String> {
    let number = whole(value.trim_end_matches('%').trim_end()).ok().filter(|number| *number <= 100);
    Ok(format!("{}%", number.ok_or("write a whole percentage, such as 85")?.clamp(least, most)))
}

pub(super) fn setting_for(key: &str) -> Option<&'static str> {
    let folders = [paths::ROOT, paths::LOG].map(|key| (key, "data-dir"));
    let mut all = KEYS.iter().map(|known| (known.0, known.1)).chain(folders);
    all.find(|known| known.0.eq_ignore_ascii_case(key)).map(|known| known.1)
}

/// The value as ringmq's setting takes it. It stays as it is unless the key is RocketMQ's.
pub(super) fn convert(key: &str, value: &str) -> Result<String, String> {
    let known = KEYS.iter().find(|known| known.0.eq_ignore_ascii_case(key));
    let converted = known.map_or_else(|| same(value), |known| known.2(value));
    converted.map_err(|cause| format!("{key} cannot be {value:?}: {cause}"))
}

/// Whether the key shows that its file is RocketMQ's.
pub(super) fn is_known(key: &str) -> bool {
    let mut others = OTHER_KEYS.into_iter().chain(ACCESS_KEYS).chain(refusals::keys());
    setting_for(key).is_some() || others.any(|known| known.eq_ignore_ascii_case(key))
}

struct Translation<'a> {
    path: &'a str,
    /// The flags and variables.
    overrides: &'a [Assignment],
    /// The lines that nothing has used yet.
    lines: Vec<Line>,
    contents: Contents,
}

pub(super) fn translate(
    path: &str,
    lines: Vec<Line>,
    names: &[&str],
    overrides: &[Assignment],
) -> Result<Contents, String> {
    let mut file = Translation { path, overrides, lines, contents: Contents::default() };
    // Our own keys may stand in the file too, and win.
    for name in names.iter().filter(|name| setting_for(&normalized_key(name)).is_none()) {
        file.assign(name, name, same)?;
    }
    file.assign_access_control()?;
    if file.is_on(FORCED_CLEAN)? == Some(false) {
        [FORCED_RATIO, USED_RATIO].into_iter().for_each(|key| file.forget(key));
    }
    let used_ratio = file.find(USED_RATIO).and_then(|line| whole(&line.value).ok());
    let is_async =
        file.find("flushDiskType").is_some_and(|it| normalized_key(&it.value) == "asyncflush");
    file.check_refusals()?;
    file.assign_data_dir()?;
    for &(key, name, convert) in KEYS {
        file.assign(key, name, convert)?;
    }

    let source = |name| file.source_of(name);
    let comes_from = |name, key| source(name).is_some_and(|at| at.ends_with(&format!("({key})")));
    let is_unreachable = comes_from("advertise", "brokerIP1") && source("listen").is_none();
    let is_raised = comes_from("retention-disk-finished", USED_RATIO)
        && source("retention-disk").is_none()
        && used_ratio.is_some_and(|ratio| ratio < FORCED_PERCENT);
    let is_made_durable = is_async && comes_from("ack", "flushDiskType");
    // RocketMQ's two switches are independent.
    if comes_from("auto-create", CREATE_TOPICS) {
        let source = format!("RocketMQ's default for {CREATE_GROUPS}");
        let (name, values) = ("auto-create-groups".into(), vec!["true".into()]);
        file.contents.assignments.push(Assignment { name, values, source });
    }
    if is_unreachable {
        file.note(
            "only 127.0.0.1 is listened on; for other hosts, add bindAddress=0.0.0.0, and \
             access-control=true or allow-anonymous=true",
        );
    }
    if is_made_durable {
        file.note("a send waits for its sync, despite ASYNC_FLUSH; only ack=written changes that");
    }
    if is_raised {
        file.note(&format!(
            "as in RocketMQ, messages that have not expired are kept until the disk is \
             {FORCED_PERCENT}% full, although {USED_RATIO} is lower; retention-disk-finished \
             lowers that"
        ));
    }
    Ok(file.note_unused_keys())
}

impl Translation<'_> {
    /// If a key is repeated, the last line wins. An empty value sets nothing.
    fn find(&self, key: &str) -> Option<&Line> {
        let last = self.lines.iter().rfind(|line| normalized_key(&line.key) == normalized_key(key));
        last.filter(|line| !line.value.is_empty())
    }

    fn source(&self, line: &Line, key: &str) -> String {
        format!("{} line {} ({key})", self.path, line.number)
    }

    /// Where the value of one of our settings comes from, if it has been given one.
    fn source_of(&self, name: &str) -> Option<&str> {
        let mut all = self.overrides.iter().chain(&self.contents.assignments);
        all.find(|given| given.name == name).map(|given| given.source.as_str())
    }

    fn forget(&mut self, key: &str) {
        self.lines.retain(|line| normalized_key(&line.key) != normalized_key(key));
    }

    fn note(&mut self, text: &str) {
        self.contents.notes.push(format!("{}: {text}", self.path));
    }

    /// Marks the key as used, and returns its source and its converted value.
    fn take(&mut self, key: &str, convert: Convert) -> Result<Option<(String, String)>, String> {
        let Some(line) = self.find(key) else { return Ok(None) };
        let source = self.source(line, key);
        check_encoding(&source, &line.value)?;
        let value = convert(&line.value)
            .map_err(|cause| format!("{source}: it cannot be {:?}: {cause}", line.value))?;
        self.forget(key);
        Ok(Some((source, value)))
    }

    fn assign(&mut self, key: &str, name: &str, convert: Convert) -> Result<(), String> {
        if let Some((source, value)) = self.take(key, convert)? {
            let values = vec![value.into()];
            self.contents.assignments.push(Assignment { name: name.into(), values, source });
        }
        Ok(())
    }

    fn is_on(&mut self, key: &str) -> Result<Option<bool>, String> {
        Ok(self.take(key, boolean)?.map(|(_, value)| value == "true"))
    }

    /// One key that is on is enough, so that no file leaves the broker more open than it was.
    fn assign_access_control(&mut self) -> Result<(), String> {
        for key in ACCESS_KEYS {
            if let Some((source, on)) = self.take(key, boolean)?.filter(|(_, on)| on == "true") {
                let (name, values) = ("access-control".into(), vec![on.into()]);
                self.contents.assignments.push(Assignment { name, values, source });
            }
        }
        Ok(())
    }

    /// Notes the unused keys without their values, since the value of an unknown key may be a
    /// secret.
    fn note_unused_keys(mut self) -> Contents {
        let mut seen = std::collections::HashSet::new();
        let keys = self.lines.iter().map(|line| line.key.as_str());
        let keys: Vec<_> = keys.filter(|key| seen.insert(normalized_key(key))).collect();
        if !keys.is_empty() {
            self.note(&format!("these keys do not apply to ringmq: {}", keys.join(", ")));
        }
        self.contents
    }
}
