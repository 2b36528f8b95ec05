//! Verifies a peer's certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use super::{Trust, failure};
use crate::connection::SecurityError;

/// The usual verification, except that the name check is optional and that a certificate may be
/// trusted itself, as the self-signed ones of many clusters are.
#[derive(Debug)]
pub(super) struct Verifier {
    trust: Trust,
    roots: Arc<RootCertStore>,
    clients: Arc<dyn ClientCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
    checks_name: bool,
}

impl Verifier {
    pub(super) fn new(
        trust: Trust,
        provider: &Arc<CryptoProvider>,
        checks_name: bool,
    ) -> Result<Self, SecurityError> {
        let mut roots = RootCertStore::empty();
        for certificate in &trust.0 {
            (roots.add(certificate.clone()))
                .map_err(|error| failure(format!("cannot use a trusted certificate: {error}")))?;
        }
        let roots = Arc::new(roots);
        Ok(Self {
            clients: WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
                .build()
                .map_err(failure)?,
            trust,
            roots,
            algorithms: provider.signature_verification_algorithms,
            checks_name,
        })
    }

    /// A certificate that is trusted itself needs no issuer and may be marked as an authority. Its
    /// dates, which are checked before either, still count.
    fn accept_if_trusted_itself(
        &self,
        certificate: &CertificateDer<'_>,
        error: Error,
    ) -> Result<(), Error> {
        let is_about_chain = matches!(
            error,
            Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_))
        );
        match is_about_chain && self.trust.0.contains(certificate) {
            true => Ok(()),
            false => Err(error),
        }
    }
}

/// The methods that rustls asks of both kinds of verifier.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let (roots, algorithms) = (&self.roots, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms)
            .or_else(|error| self.accept_if_trusted_itself(certificate, error))?;
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for Verifier {
    /// Names no issuer, so that a Java client offers its certificate whoever issued it.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Err(error) = (self.clients).verify_client_cert(certificate, intermediates, now) {
            self.accept_if_trusted_itself(certificate, error)?;
        }
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}
