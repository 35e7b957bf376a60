//! The certificate that a broker makes for itself, so that clients which insist on TLS and trust
//! anyone connect with no set-up. It is kept, so a client that checks can be given it to trust.

use crate::config::ServeConfig;
use crate::config::pem::crypto;
use crate::disk::{self, RealDisk};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::error::Error;
use std::path::{Path, PathBuf};

const CERTIFICATE_FILE: &str = "tls-cert.pem";
const KEY_FILE: &str = "tls-key.pem";

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot use the certificate {} and its {KEY_FILE}: {cause}; delete it to have a new one made",
    path.display()
)]
pub struct CertificateError {
    path: PathBuf,
    cause: String,
}

/// Returns a new certificate and its key, in PEM.
fn create(config: &ServeConfig) -> Result<[Vec<u8>; 2], rcgen::Error> {
    let mut names = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
    let listen = Some(config.listen).filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string());
    let advertised = config.advertise.as_ref().map(|advertise| advertise.host.clone());
    names.extend(listen.into_iter().chain(advertised).filter(|name| name.is_ascii()));
    names.sort();
    names.dedup();
    let (mut request, key) = (rcgen::CertificateParams::new(names)?, rcgen::KeyPair::generate()?);
    request.distinguished_name.push(rcgen::DnType::CommonName, "ringmq");
    Ok([request.self_signed(&key)?.pem().into(), key.serialize_pem().into()])
}

fn load(config: &ServeConfig, path: &Path) -> Result<ServerConfig, Box<dyn Error>> {
    let key_path = path.with_file_name(KEY_FILE);
    let [certificate, key] = match disk::read_if_present(&RealDisk, path)? {
        Some(certificate) => [certificate, std::fs::read(key_path)?],
        None => {
            let [certificate, key] = create(config)?;
            // The certificate comes last, so a folder that has it has its key too.
            let saved = disk::replace(&RealDisk, key_path, &key)
                .and_then(|()| disk::replace(&RealDisk, path.into(), &certificate));
            // A broker on a full disk must still start, to be drained.
            if let Err(error) = saved {
                tracing::warn!("{error}; the next start makes another certificate");
            }
            [certificate, key]
        }
    };
    let chain = vec![CertificateDer::from_pem_slice(&certificate)?];
    let key = PrivateKeyDer::from_pem_slice(&key)?;
    let builder = ServerConfig::builder_with_provider(crypto());
    Ok(builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?)
}

pub fn own_certificate_path(config: &ServeConfig) -> PathBuf {
    config.data_dir.join(CERTIFICATE_FILE)
}

pub(super) fn self_signed(config: &ServeConfig) -> Result<ServerConfig, CertificateError> {
    let path = own_certificate_path(config);
    let loaded = load(config, &path);
    loaded.map_err(|cause| CertificateError { path, cause: cause.to_string() })
}
