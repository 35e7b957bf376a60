//! The set's secret, and the TLS sessions inside which members prove that they know it.
//!
//! The certificate is made at each start and proves nothing. A proof is an HMAC over keying material
//! that only the two ends of one TLS session have. So it is worth nothing in another session, and a
//! machine in the middle, which has a session with each end, cannot pass it on.

use super::wire::PROOF_BYTES;
use crate::config::pem;
use ring::hmac;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, ServerConfig,
    ServerConnection, SignatureScheme,
};
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

/// Whoever poses as a member that is dialled gets a proof, and can test guesses against it.
const SHORTEST_SECRET: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error(
        "the peer secret is shorter than {SHORTEST_SECRET} bytes; \
         make one with `openssl rand -hex 32`"
    )]
    ShortSecret,
    #[error("cannot make a certificate for the peer port: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot set up TLS for the peer port: {0}")]
    Tls(#[from] rustls::Error),
}

/// Which end of a link speaks. It is part of a proof, so that none can be sent back to its maker.
#[derive(Clone, Copy)]
pub(super) enum End {
    Dialling = 1,
    Accepting = 2,
}

pub(super) struct Credentials {
    key: hmac::Key,
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl Credentials {
    pub fn new(secret: &[u8]) -> Result<Self, CredentialsError> {
        if secret.len() < SHORTEST_SECRET {
            return Err(CredentialsError::ShortSecret);
        }
        let provider = pem::crypto();
        let verifier = AnyCertificate(provider.signature_verification_algorithms);
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        client.resumption = Resumption::disabled();

        let key = rcgen::KeyPair::generate()?;
        let certificate = rcgen::CertificateParams::default().self_signed(&key)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())?;
        server.send_tls13_tickets = 0;

        let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        Ok(Self { key, client: Arc::new(client), server: Arc::new(server) })
    }

    pub fn new_session(&self, end: End) -> io::Result<Connection> {
        let unchecked_name = Ipv4Addr::UNSPECIFIED.into();
        let session = match end {
            End::Dialling => {
                ClientConnection::new(self.client.clone(), unchecked_name).map(Into::into)
            }
            End::Accepting => ServerConnection::new(self.server.clone()).map(Into::into),
        };
        session.map_err(io::Error::other)
    }

    pub fn prove(&self, end: End, material: &[u8; 32], body: &[u8]) -> [u8; PROOF_BYTES] {
        let tag = hmac::sign(&self.key, &signed_bytes(end, material, body));
        tag.as_ref().try_into().expect("SHA-256 has 32 bytes")
    }

    /// Takes the same time however much of the proof is right.
    pub fn is_proof(&self, end: End, material: &[u8; 32], body: &[u8], proof: &[u8]) -> bool {
        hmac::verify(&self.key, &signed_bytes(end, material, body), proof).is_ok()
    }
}

fn signed_bytes(end: End, material: &[u8; 32], body: &[u8]) -> Vec<u8> {
    [&[end as u8][..], material, body].concat()
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_only_for_its_secret_end_session_and_message() {
        let [ours, others] = [[1; 16], [2; 16]].map(|secret| Credentials::new(&secret).unwrap());
        let proof = ours.prove(End::Dialling, &[7; 32], b"hello");

        assert!(ours.is_proof(End::Dialling, &[7; 32], b"hello", &proof));
        assert!(!others.is_proof(End::Dialling, &[7; 32], b"hello", &proof));
        assert!(!ours.is_proof(End::Accepting, &[7; 32], b"hello", &proof));
        assert!(!ours.is_proof(End::Dialling, &[8; 32], b"hello", &proof));
        assert!(!ours.is_proof(End::Dialling, &[7; 32], b"hullo", &proof));
    }
}
