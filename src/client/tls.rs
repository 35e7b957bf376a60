//! A client's TLS settings: the certificates that it trusts, and the one that it presents.

use crate::config::pem::{PemError, PemFile, crypto};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct TlsFlags {
    /// Use TLS, and trust the authorities, or the broker's own certificate, in this PEM file
    #[arg(
        long,
        global = true,
        help_heading = "Connection",
        env = "RINGMQ_TLS_CA",
        hide_env_values = true,
        value_name = "FILE"
    )]
    pub tls_ca: Option<PathBuf>,

    /// The name that the broker's certificate must have [default: the host that is dialled]
    #[arg(
        long,
        global = true,
        help_heading = "Connection",
        env = "RINGMQ_TLS_NAME",
        hide_env_values = true,
        value_name = "HOST",
        requires = "tls_ca"
    )]
    pub tls_name: Option<String>,

    /// This client's certificate, for a broker that asks for one
    #[arg(long, global = true, help_heading = "Connection", env = "RINGMQ_CLIENT_CERT",
          hide_env_values = true, value_name = "FILE", requires_all = ["tls_ca", "client_key"])]
    pub client_cert: Option<PathBuf>,

    /// The key of --client-cert
    #[arg(
        long,
        global = true,
        help_heading = "Connection",
        env = "RINGMQ_CLIENT_KEY",
        hide_env_values = true,
        value_name = "FILE",
        requires = "client_cert"
    )]
    pub client_key: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Tls {
    /// Its copies share it, so that a renewed certificate reaches them all.
    config: Arc<RwLock<Arc<ClientConfig>>>,
    name: Option<String>,
}

impl TlsFlags {
    /// `None` for cleartext.
    pub fn load(&self) -> Result<Option<Tls>, PemError> {
        let Some(trusted) = self.tls_ca.as_deref().map(|path| PemFile("--tls-ca", path)) else {
            return Ok(None);
        };
        let own = self.client_cert.as_deref().zip(self.client_key.as_deref());
        let own =
            own.map(|(own, key)| [PemFile("--client-cert", own), PemFile("--client-key", key)]);
        Ok(Some(Tls { name: self.tls_name.clone(), ..Tls::load(trusted, own)? }))
    }
}

impl Tls {
    /// `own` is a certificate and its key.
    pub fn load(trusted: PemFile<'_>, own: Option<[PemFile<'_>; 2]>) -> Result<Self, PemError> {
        let by_authority =
            WebPkiServerVerifier::builder_with_provider(trusted.authorities()?.into(), crypto())
                .build();
        let by_authority = by_authority.map_err(|error| trusted.error(error))?;
        let trust = Arc::new(Trust { known: trusted.certificates()?, by_authority });
        let config = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .expect("ring has TLS 1.2 and 1.3")
            .dangerous()
            .with_custom_certificate_verifier(trust);
        let config = match own {
            None => config.with_no_client_auth(),
            Some([own, key]) => {
                let config = config.with_client_auth_cert(own.chain()?, key.key()?);
                config.map_err(|error| key.unfit_key(own, error))?
            }
        };
        Ok(Self { config: Arc::new(RwLock::new(config.into())), name: None })
    }

    fn config(&self) -> Arc<ClientConfig> {
        self.config.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// From now on, new connections are made with the certificates of `new`.
    pub fn replace_with(&self, new: &Self) {
        let config = new.config();
        *self.config.write().unwrap_or_else(PoisonError::into_inner) = config;
    }

    /// Expects the host of this `host:port` from now on, unless a name was given.
    pub fn for_address(&self, address: &str) -> Self {
        let host = address.rsplit_once(':').map_or(address, |parts| parts.0);
        let name = self.name.as_deref().unwrap_or(host.trim_matches(['[', ']']));
        Self { config: self.config.clone(), name: Some(name.into()) }
    }

    pub(super) fn start(&self, address: &str) -> io::Result<ClientConnection> {
        let name = self.for_address(address).name.unwrap_or_default();
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        ClientConnection::new(self.config(), name).map_err(io::Error::other)
    }
}

/// Also accepts a server certificate that is itself in the trusted file. `openssl req -x509` marks
/// a self-signed certificate as an authority, which rustls would refuse for a server.
#[derive(Debug)]
struct Trust {
    known: Vec<CertificateDer<'static>>,
    by_authority: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.known.iter().any(|known| known == own) {
            return Ok(ServerCertVerified::assertion());
        }
        self.by_authority.verify_server_cert(own, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_authority.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_authority.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_authority.supported_verify_schemes()
    }
}
