//! Certificates and keys in PEM files. Errors name the flag and the file, and never quote a key.

use super::text::{check_unambiguous, decode_text};
use crate::model::UnixMillis;
use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ParsedCertificate;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use yasna::tags::TAG_UTCTIME;

/// A system's whole bundle of authorities takes about 200 KiB.
const FILE_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {flag} {}: {cause}", path.display())]
pub struct PemError {
    flag: &'static str,
    path: PathBuf,
    cause: String,
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
pub fn crypto() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// The end of a certificate's validity (RFC 5280, section 4.1). `None` if it cannot be read.
pub fn expiry_of(certificate: &[u8]) -> Option<UnixMillis> {
    const VERSION_TAG: u8 = 0xA0;
    let parts =
        |der: &[u8]| yasna::parse_ber(der, |all| all.collect_sequence_of(|it| it.read_der()));
    let fields = parts(parts(certificate).ok()?.first()?).ok()?;
    // The serial number, the algorithm and the issuer come first.
    let validity = fields.iter().filter(|field| field.first() != Some(&VERSION_TAG)).nth(3)?;
    let seconds = yasna::parse_ber(parts(validity).ok()?.get(1)?, |time| {
        Ok(match time.lookahead_tag()? {
            TAG_UTCTIME => time.read_utctime()?.datetime().unix_timestamp(),
            _ => time.read_generalized_time()?.datetime().unix_timestamp(),
        })
    });
    seconds.ok()?.checked_mul(1000)
}

/// A file, and the flag that named it.
#[derive(Clone, Copy)]
pub struct PemFile<'a>(pub &'static str, pub &'a Path);

impl PemFile<'_> {
    pub fn error(self, cause: impl Display) -> PemError {
        PemError { flag: self.0, path: self.1.into(), cause: cause.to_string() }
    }

    fn text(self) -> Result<String, PemError> {
        let mut bytes = Vec::new();
        let mut file = File::open(self.1).map_err(|error| self.error(error))?.take(FILE_BYTES);
        decode_text(&mut file).read_to_end(&mut bytes).map_err(|error| self.error(error))?;
        if file.limit() == 0 {
            return Err(self.error("it is too large for a PEM file"));
        }
        let text = String::from_utf8_lossy(&bytes);
        if !text.contains("-----BEGIN ") {
            return Err(self.error(
                "it is not a PEM file in ASCII; convert a DER, PKCS#12 or JKS file with openssl",
            ));
        }
        check_unambiguous(&text).map_err(|cause| self.error(cause))?;
        // Text that was pasted from YAML or a page is indented.
        Ok(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
    }

    /// The parser's own message may hold a line of the file.
    fn damaged(self) -> PemError {
        self.error("its PEM is damaged or cut short")
    }

    pub fn certificates(self) -> Result<Vec<CertificateDer<'static>>, PemError> {
        let all: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(self.text()?.as_bytes()).collect();
        let all = Some(all.map_err(|_| self.damaged())?).filter(|all| !all.is_empty());
        all.ok_or_else(|| self.error("it holds no certificate"))
    }

    /// Returns the holder's own certificate, followed by the authorities that signed it.
    pub fn chain(self) -> Result<Vec<CertificateDer<'static>>, PemError> {
        let chain = self.certificates()?;
        match ParsedCertificate::try_from(&chain[0]) {
            Ok(_) => Ok(chain),
            Err(error) => {
                Err(self.error(format!("it is not a sound X.509 v3 certificate: {error}")))
            }
        }
    }

    pub fn authorities(self) -> Result<RootCertStore, PemError> {
        let mut roots = RootCertStore::empty();
        match roots.add_parsable_certificates(self.certificates()?) {
            (0, _) => Err(self.error("it holds no sound X.509 certificate")),
            _ => Ok(roots),
        }
    }

    pub fn key(self) -> Result<PrivateKeyDer<'static>, PemError> {
        let text = self.text()?;
        if text.contains("ENCRYPTED") {
            return Err(self.error("the key has a password; remove it with `openssl pkey`"));
        }
        PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
            pem::Error::NoItemsFound => self.error("it holds no private key"),
            _ => self.damaged(),
        })
    }

    /// Explains why rustls refused a key together with its certificate.
    pub fn unfit_key(self, certificate: PemFile<'_>, error: rustls::Error) -> PemError {
        match error {
            rustls::Error::InconsistentKeys(_) => self.error(format!(
                "it is not the key of the first certificate in {}",
                certificate.1.display()
            )),
            _ => self.error("the key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"),
        }
    }
}
