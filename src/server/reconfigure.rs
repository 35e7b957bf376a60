//! The thread that changes a running broker's settings: on SIGHUP, on request, and when the
//! certificate's files are replaced. A change is checked whole before any of it is made.

use super::certificate_watch::CertificateWatch;
use super::channels::{Channels, ManagerMessage};
use super::logging::LevelSwitch;
use super::shard_driver::Control;
use super::{broker_settings, retention_of};
use crate::broker::audit::{Action, Actor, Change, Outcome};
use crate::broker::{BrokerSettings, Output, SettingsRequest};
use crate::cluster::Ports;
use crate::config::{Difference, Loaded, ServeConfig};
use crate::disk::{Disk, RealDisk};
use crate::runtime::Clock;
use crate::store::{CleanerInput, ManagerInput, Retention};
use flume::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// The retention that holds now, for a member that opens its store again.
#[derive(Clone)]
pub(super) struct SharedRetention(Arc<Mutex<Retention>>);

impl SharedRetention {
    pub fn new(retention: Retention) -> Self {
        Self(Arc::new(retention.into()))
    }

    pub fn get(&self) -> Retention {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, retention: Retention) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = retention;
    }
}

pub(super) struct Reconfigurer {
    /// What was configured at the start, and at the last change.
    pub first: Loaded,
    pub latest: Loaded,
    /// What is in force.
    pub config: ServeConfig,
    pub broker: BrokerSettings,
    pub ports: Ports,
    pub retention: SharedRetention,
    pub certificates: CertificateWatch,
    pub log_level: LevelSwitch,
    pub channels: Channels,
    pub cores: Vec<Sender<Control>>,
    pub clock: Clock,
}

impl Reconfigurer {
    pub fn run(mut self, requests: &Receiver<SettingsRequest>) {
        loop {
            self.watch_certificates();
            match requests.recv_timeout(WATCH_INTERVAL) {
                Ok(SettingsRequest::Reload) => self.reload(),
                Ok(SettingsRequest::Change { properties, answer_to }) => {
                    let new = self.latest.with_changes(&properties);
                    drop(answer_to.send(new.and_then(|new| self.apply(new))));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn audit(&self, cause: &str, change: Change, outcome: Outcome) {
        let actor = Actor { user: None, from: cause.into() };
        drop(self.cores[0].send(Control::Audit(Box::new((actor, change, outcome)))));
    }

    fn watch_certificates(&mut self) {
        if self.certificates.have_files_changed(&self.config) {
            match CertificateWatch::read(&self.config) {
                Ok(new) => {
                    self.certificates.serve(new);
                    let change = Change::new(Action::ReplaceCertificate, &self.config.broker_name);
                    self.audit("new files", change, Outcome::Done);
                }
                // A certificate and its key are seldom replaced in the same moment.
                Err(error) => tracing::warn!("{error}; the old certificate is still served"),
            }
        }
        self.certificates.warn_of_expiry(self.clock.now().wall);
    }

    fn reload(&mut self) {
        let change = Change::new(Action::ChangeSettings, &self.config.broker_name);
        match self.latest.reload().and_then(|new| self.apply(new)) {
            Ok(changed) => {
                self.latest.notes.iter().for_each(|note| tracing::warn!("{note}"));
                let differences = self.latest.differences_from(&self.first);
                for waiting in differences.iter().filter(|it| it.needs_restart()) {
                    tracing::warn!("{}: {waiting} needs a restart", waiting.source);
                }
                tracing::info!("reloaded the configuration: {changed}");
                self.audit("SIGHUP", change.with(changed), Outcome::Done);
            }
            Err(cause) => {
                tracing::error!("{cause}; the old settings stay");
                self.audit("SIGHUP", change, Outcome::Failed(cause));
            }
        }
    }

    /// The size of segments is fitted to the limits only at the start.
    fn check_segments_fit(&self, new: Retention) -> Result<(), String> {
        let space = RealDisk.space(&self.config.data_dir).map_err(|error| error.to_string())?;
        let at_start = retention_of(&self.first.config).largest_segment(space);
        match new.largest_segment(space) >= at_start.min(self.config.segment_size.into()) {
            true => Ok(()),
            false => {
                Err("so low a limit on the store needs smaller segments, and so a restart".into())
            }
        }
    }

    /// Returns what has changed, in words, once every core has it.
    fn apply(&mut self, new: Loaded) -> Result<String, String> {
        let config = self.config.with_live_settings_of(&new.config);
        let mut changed = new.differences_from(&self.latest);
        changed.retain(|it| !it.needs_restart());

        let retention = retention_of(&config);
        self.check_segments_fit(retention)?;
        if self.config.tls_client_ca.is_some() != config.tls_client_ca.is_some() {
            return Err(
                "to begin or to cease asking for clients' certificates needs a restart".into()
            );
        }
        let has_other_files = changed.iter().any(|it| it.setting.starts_with("tls-"));
        let certificates = has_other_files.then(|| CertificateWatch::read(&config)).transpose();
        let certificates = certificates.map_err(|error| error.to_string())?;
        new.save_changes(&config.data_dir).map_err(|error| error.to_string())?;

        certificates.into_iter().for_each(|new| self.certificates.serve(new));
        self.log_level.set(config.log_level);
        // In this order, a store that is being opened gets it one way or the other.
        self.retention.set(retention);
        self.channels.to_manager(ManagerMessage::Input(ManagerInput::Retention(retention)));
        self.channels.send(Output::Cleaner(CleanerInput::Retention(retention)), None);
        let BrokerSettings { access, usage, .. } = self.broker.clone();
        self.broker = broker_settings(&config, access, self.ports, usage);
        self.tell_cores();
        (self.config, self.latest) = (config, new);

        Ok(match changed.is_empty() {
            true => "no live setting has changed".into(),
            false => Vec::from_iter(changed.iter().map(Difference::to_string)).join(", "),
        })
    }

    fn tell_cores(&self) {
        let (settings, (waiter, all_dropped)) = (Arc::new(self.broker.clone()), flume::bounded(0));
        for core in &self.cores {
            drop(core.send(Control::Settings(settings.clone(), waiter.clone())));
        }
        drop(waiter);
        all_dropped.iter().for_each(drop);
    }
}
