//! Builds the TLS configuration of every port from the `--tls` flags.

use super::{ServeError, certificate};
use crate::config::pem::{PemError, PemFile, crypto, expiry_of};
use crate::config::{ServeConfig, TlsMode};
use crate::runtime::{Memory, Tls, TlsOffer};
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(transparent)]
    File(#[from] PemError),
    #[error("{0}")]
    Flags(&'static str),
}

fn load(config: &ServeConfig, certificate: &Path, key: &Path) -> Result<TlsOffer, PemError> {
    let verifier = match &config.tls_client_ca {
        Some(path) => {
            let file = PemFile("--tls-client-ca", path);
            let verifier =
                WebPkiClientVerifier::builder_with_provider(file.authorities()?.into(), crypto())
                    .build();
            verifier.map_err(|error| file.error(error))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let (certificate, key) = (PemFile("--tls-cert", certificate), PemFile("--tls-key", key));
    let chain = certificate.chain()?;
    let expires_at = expiry_of(&chain[0]);
    ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .expect("ring has TLS 1.2 and 1.3")
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key.key()?)
        .map(|config| TlsOffer { config, expires_at })
        .map_err(|error| key.unfit_key(certificate, error))
}

/// Reads the operator's files. This runs before recovery, so that a mistake is reported at once.
pub fn operators_certificate(config: &ServeConfig) -> Result<Option<TlsOffer>, TlsError> {
    if config.tls == TlsMode::Off {
        // Otherwise the operator would believe that clients are checked.
        return match config.tls_client_ca {
            Some(_) => Err(TlsError::Flags("--tls-client-ca cannot be used with --tls off")),
            None => Ok(None),
        };
    }
    match (&config.tls_cert, &config.tls_key, &config.tls_client_ca) {
        (Some(certificate), Some(key), _) => Ok(Some(load(config, certificate, key)?)),
        (None, None, None) => Ok(None),
        (Some(_), None, _) => Err(TlsError::Flags("--tls-cert needs --tls-key")),
        (None, Some(_), _) => Err(TlsError::Flags("--tls-key needs --tls-cert")),
        (None, None, Some(_)) => {
            Err(TlsError::Flags("--tls-client-ca needs --tls-cert and --tls-key"))
        }
    }
}

/// Without the operator's certificate, the broker offers its own.
pub(super) fn or_self_signed(
    config: &ServeConfig,
    operators: Option<TlsOffer>,
) -> Result<Option<TlsOffer>, ServeError> {
    if config.tls_client_ca.is_some() && config.tls == TlsMode::Permissive {
        tracing::warn!("cleartext clients need no certificate until --tls is enforced");
    }
    Ok(match operators {
        None if config.tls != TlsMode::Off => {
            Some(TlsOffer { config: certificate::self_signed(config)?, expires_at: None })
        }
        operators => operators,
    })
}

pub(super) fn offer(
    config: &ServeConfig,
    operators: Option<TlsOffer>,
    memory: &'static Memory,
) -> Result<Tls, ServeError> {
    let offered = or_self_signed(config, operators)?;
    Ok(Tls::new(offered, config.tls == TlsMode::Enforced, &memory.connections))
}
