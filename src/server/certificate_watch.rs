//! Notices when the files of the TLS settings are replaced, and warns before the certificate expires.

use super::{ServeError, cluster, tls};
use crate::client;
use crate::config::ServeConfig;
use crate::model::UnixMillis;
use crate::runtime::{Tls, TlsOffer};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Authorities that renew by themselves do so 30 days ahead, so by now that has failed.
pub const EXPIRY_WARNING: Duration = Duration::from_secs(21 * 86_400);
const WARNING_INTERVAL: Duration = Duration::from_secs(86_400);

/// Tells one version of the files from another, also behind a link that is turned.
#[derive(PartialEq)]
pub(super) struct FileVersions([Option<(u64, u64, i64, i64)>; 4]);

impl FileVersions {
    /// Take this before reading the files, so that no change falls between the two.
    pub fn of(config: &ServeConfig) -> Self {
        let version = |path: &Option<PathBuf>| {
            let file = path.as_ref()?.metadata().ok().filter(|file| file.is_file())?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        };
        let ServeConfig { tls_cert, tls_key, tls_client_ca, peer_ca, .. } = config;
        Self([tls_cert, tls_key, tls_client_ca, peer_ca].map(version))
    }
}

/// What has been read and found sound.
pub(super) struct Certificates {
    offer: Option<TlsOffer>,
    to_peers: Option<client::Tls>,
}

pub(super) struct CertificateWatch {
    served: Tls,
    to_peers: Option<client::Tls>,
    seen: FileVersions,
    warned_at: Option<Instant>,
}

impl CertificateWatch {
    pub fn new(served: Tls, to_peers: Option<client::Tls>, seen: FileVersions) -> Self {
        Self { served, to_peers, seen, warned_at: None }
    }

    pub fn read(config: &ServeConfig) -> Result<Certificates, ServeError> {
        let offer = tls::or_self_signed(config, tls::operators_certificate(config)?)?;
        Ok(Certificates { offer, to_peers: cluster::peer_tls(config)? })
    }

    /// Whether the files are others than at the last call.
    pub fn have_files_changed(&mut self, config: &ServeConfig) -> bool {
        let before = std::mem::replace(&mut self.seen, FileVersions::of(config));
        before != self.seen
    }

    pub fn serve(&mut self, Certificates { offer, to_peers }: Certificates) {
        self.served.replace_offer(offer);
        if let Some((old, new)) = self.to_peers.as_ref().zip(to_peers) {
            old.replace_with(&new);
        }
        self.warned_at = None;
    }

    pub fn warn_of_expiry(&mut self, now: UnixMillis) {
        let Some(left) = self.served.certificate_expiry().map(|end| end - now) else { return };
        let is_due = self.warned_at.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if is_due && left < EXPIRY_WARNING.as_millis() as i64 {
            self.warned_at = Some(Instant::now());
            match left / 3_600_000 {
                _ if left < 0 => tracing::error!("the certificate of --tls-cert has expired"),
                hours => tracing::warn!("the certificate of --tls-cert expires in {hours} hours"),
            }
        }
    }
}
