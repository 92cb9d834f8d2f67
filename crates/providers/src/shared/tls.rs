//! Which servers to trust.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use reqwest::{Certificate, ClientBuilder, Identity};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};

use super::read_config;
use crate::{Error, Result};

/// The default trusts the system's authorities.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// What the platform's users call the CA setting, for error messages.
    pub setting: &'static str,
    /// Trust these authorities instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// Trust only the certificate with this SHA-1 or SHA-256 digest, in hex with or without colons.
    pub thumbprint: Option<String>,
    pub insecure: bool,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but needs no C toolchain of its own"
)]
pub fn ring_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Makes ring the process's cryptography, unless that is settled already.
pub(crate) fn choose_cryptography() {
    let _ = ring_provider().install_default();
}

impl Tls {
    pub(super) fn apply(&self, mut client: ClientBuilder) -> Result<ClientBuilder> {
        choose_cryptography();
        if let Some((certificate, key)) = &self.identity {
            let pem = read_config("client certificate", certificate)?
                + "\n"
                + &read_config("client key", key)?;
            let unusable = |_| {
                Error::invalid(format!(
                    "{}: no PEM certificate with its key",
                    certificate.display()
                ))
            };
            client = client.identity(Identity::from_pem(pem.as_bytes()).map_err(unusable)?);
        }
        if self.insecure {
            tracing::warn!("the provider's certificate is not being checked");
            Ok(client.tls_danger_accept_invalid_certs(true))
        } else if let Some(thumbprint) = &self.thumbprint {
            let verifier = Arc::new(Pinned::new(thumbprint)?);
            let config = ClientConfig::builder_with_provider(ring_provider().into())
                .with_safe_default_protocol_versions();
            let config = config
                .map_err(|error| Error::failed(error.to_string()))?
                .dangerous()
                .with_custom_certificate_verifier(verifier);
            Ok(client.tls_backend_preconfigured(config.with_no_client_auth()))
        } else if let Some(path) = &self.ca_file {
            Ok(client.tls_certs_only(self.authorities(path)?))
        } else {
            Ok(client)
        }
    }

    fn authorities(&self, path: &Path) -> Result<Vec<Certificate>> {
        let pem = read_config(self.setting, path)?;
        let found = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
        found.ok_or_else(|| {
            Error::invalid(format!("{} {}: no PEM certificate", self.setting, path.display()))
        })
    }
}

#[derive(Debug)]
struct Pinned {
    algorithm: &'static ring::digest::Algorithm,
    digest: Vec<u8>,
    signatures: WebPkiSupportedAlgorithms,
}

impl Pinned {
    fn new(thumbprint: &str) -> Result<Self> {
        let digest = hex::decode(thumbprint.trim().replace([':', ' '], "")).unwrap_or_default();
        let algorithm = match digest.len() {
            20 => &ring::digest::SHA1_FOR_LEGACY_USE_ONLY,
            32 => &ring::digest::SHA256,
            _ => {
                return Err(Error::invalid(format!(
                    "thumbprint {thumbprint:?} is no SHA-1 or SHA-256 digest"
                )));
            }
        };
        let signatures = ring_provider().signature_verification_algorithms;
        Ok(Self { algorithm, digest, signatures })
    }
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if ring::digest::digest(self.algorithm, certificate).as_ref() == self.digest {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::ApplicationVerificationFailure.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.signatures)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.signatures)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.signatures.supported_schemes()
    }
}
