//! Which settings a running broker can change.

use super::{Loaded, ServeConfig, Setting};
use std::fmt;

/// Makes the list of names and the copy of values from one list of fields, so that they agree.
macro_rules! live_settings {
    ($($field:ident),*) => {
        pub(super) fn is_live(name: &str) -> bool {
            [$(stringify!($field)),*].contains(&name.replace('-', "_").as_str())
        }

        impl ServeConfig {
            /// These settings, with those of `new` that need no restart.
            pub fn with_live_settings_of(&self, new: &Self) -> Self {
                let new = new.clone();
                Self { $($field: new.$field,)* ..self.clone() }
            }
        }
    };
}

live_settings!(
    retention,
    retention_unconsumed,
    retention_size,
    retention_disk,
    retention_disk_finished,
    auto_create,
    auto_create_groups,
    delay_levels,
    max_delay,
    max_timers,
    check_back_after,
    check_back_interval,
    max_check_backs,
    type_check,
    log_level,
    tls_cert,
    tls_key,
    tls_client_ca
);

/// A setting that two configurations give different values.
pub struct Difference {
    pub setting: String,
    old: Option<String>,
    new: Option<String>,
    /// Where the new value comes from.
    pub source: String,
}

impl Difference {
    pub fn needs_restart(&self) -> bool {
        !is_live(&self.setting)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, new] = [&self.old, &self.new].map(|it| it.as_deref().unwrap_or("none"));
        write!(out, "{}: {old} -> {new}", self.setting)
    }
}

impl Loaded {
    pub fn differences_from(&self, old: &Self) -> Vec<Difference> {
        let compare = |Setting { setting, value, source, .. }: &Setting| Difference {
            setting: setting.clone(),
            old: old.value_of(setting),
            new: value.clone(),
            source: source.clone(),
        };
        self.settings.iter().map(compare).filter(|it| it.old != it.new).collect()
    }

    pub(super) fn value_of(&self, name: &str) -> Option<String> {
        self.settings.iter().find(|known| known.setting == name)?.value.clone()
    }
}
