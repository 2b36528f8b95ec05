//! TLS, as a cipher that is in force from the first byte.

mod material;
mod stream;
mod verify;

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

pub use material::{Identity, Trust};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{
    ClientConfig, ClientConnection, ServerConfig, ServerConnection, SupportedCipherSuite,
    SupportedProtocolVersion,
};

use self::stream::TlsStream;
use self::verify::Verifier;
use crate::connection::seam::Cipher;
use crate::connection::{SecurityError, SecurityErrorKind};

/// The TLS settings of one end. A server needs an [`Identity`], and a client needs a [`Trust`].
///
/// Unlike the rest of this crate, TLS draws its own randomness, and reads the system clock to see
/// whether a certificate has expired.
///
/// ```no_run
/// use std::fs::read;
///
/// use flintwire_protocol::security::{Identity, Security, Tls, Trust};
///
/// let tls = Tls::builder()
///     .identity(Identity::from_pem(&read("chain.pem")?, &read("key.pem")?, None)?)
///     .trust(Trust::from_pem(&read("ca.pem")?)?)
///     .require_client_certificate(true)
///     .build()?;
/// let security = Security::tls(tls);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Tls {
    client: Arc<ClientConfig>,
    server: Option<Arc<ServerConfig>>,
    checks_name: bool,
}

impl Tls {
    /// Starts from TLS 1.3, with the server's chain and name verified.
    pub fn builder() -> TlsBuilder {
        TlsBuilder::default()
    }

    pub(super) fn client(&self, host: &str) -> Result<Box<dyn Cipher>, SecurityError> {
        let name = match self.checks_name {
            true => ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
                .map_err(|_| failure(format!("no certificate can name the host \"{host}\"")))?,
            // An address, so that no name is sent either.
            false => Ipv4Addr::UNSPECIFIED.into(),
        };
        let connection = ClientConnection::new(self.client.clone(), name).map_err(failure)?;
        Ok(Box::new(TlsStream::new(connection.into())))
    }

    pub(super) fn server(&self) -> Result<Box<dyn Cipher>, SecurityError> {
        let config = self.server.clone().ok_or_else(|| {
            failure(
                "a server needs a key and a certificate: set spark.ssl.rpc.keyStore, or \
                 spark.ssl.rpc.privateKey and spark.ssl.rpc.certChain",
            )
        })?;
        let connection = ServerConnection::new(config).map_err(failure)?;
        Ok(Box::new(TlsStream::new(connection.into())))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("checks_name", &self.checks_name)
            .finish_non_exhaustive()
    }
}

/// Builds a [`Tls`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct TlsBuilder {
    identity: Option<Identity>,
    trust: Option<Trust>,
    version: TlsVersion,
    cipher_suites: Vec<String>,
    skips_name: bool,
    requires_client_certificate: bool,
}

impl TlsBuilder {
    /// What a server presents, and a client too if the server asks.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identity = Some(identity);
        self
    }

    /// What the peer's certificate is verified against. The default is the certificates of this
    /// end's own [`identity`](Self::identity).
    pub fn trust(mut self, trust: Trust) -> Self {
        self.trust = Some(trust);
        self
    }

    /// The one version to speak.
    pub fn version(mut self, version: TlsVersion) -> Self {
        self.version = version;
        self
    }

    /// Keeps only the cipher suites with these standard names, such as `TLS_AES_128_GCM_SHA256`.
    /// If none of them is available for the version, all the available ones are kept, as in Spark.
    pub fn cipher_suites(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.cipher_suites = names.into_iter().map(Into::into).collect();
        self
    }

    /// Verifies the server's chain but not its name, for certificates that name no host. Whoever
    /// holds any trusted certificate can then pose as any server.
    pub fn danger_skip_name_check(mut self, skip: bool) -> Self {
        self.skips_name = skip;
        self
    }

    /// Makes a server refuse clients that present no trusted certificate.
    pub fn require_client_certificate(mut self, required: bool) -> Self {
        self.requires_client_certificate = required;
        self
    }

    /// Checks the settings.
    ///
    /// # Errors
    /// There is neither an identity nor a trust, or a trusted certificate cannot be used.
    pub fn build(self) -> Result<Tls, SecurityError> {
        let provider = Arc::new(self.provider());
        let versions = [self.version.rustls()];
        let trust = (self.trust.clone())
            .or_else(|| self.identity.as_ref().map(Identity::trust))
            .ok_or_else(nothing_trusted)?;
        let verifier = Arc::new(Verifier::new(trust, &provider, !self.skips_name)?);
        let identity = (self.identity).map(|identity| Arc::new(SingleCertAndKey::from(identity.0)));

        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(failure)?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
        let mut client = match identity.clone() {
            Some(identity) => client.with_client_cert_resolver(identity),
            None => client.with_no_client_auth(),
        };
        // Connections are few and long-lived, so resuming sessions is not worth their storage.
        client.resumption = Resumption::disabled();

        let server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(failure)?;
        let server = match self.requires_client_certificate {
            true => server.with_client_cert_verifier(verifier),
            false => server.with_no_client_auth(),
        };
        let server = identity.map(|identity| {
            let mut server = server.with_cert_resolver(identity);
            server.session_storage = Arc::new(NoServerSessionStorage {});
            server.send_tls13_tickets = 0;
            Arc::new(server)
        });

        Ok(Tls {
            client: Arc::new(client),
            server,
            checks_name: !self.skips_name,
        })
    }

    fn provider(&self) -> CryptoProvider {
        let is_named = |suite: &SupportedCipherSuite| {
            let name = suite.suite().as_str().unwrap_or_default();
            let name = name.replace("TLS13_", "TLS_");
            suite.version() == self.version.rustls()
                && (self.cipher_suites.iter()).any(|wanted| wanted.eq_ignore_ascii_case(&name))
        };
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        if provider.cipher_suites.iter().any(is_named) {
            provider.cipher_suites.retain(is_named);
        }
        provider
    }
}

/// `spark.ssl.rpc.protocol`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsVersion {
    /// `TLSv1.2`.
    V1_2,
    /// `TLSv1.3`.
    #[default]
    V1_3,
}

impl TlsVersion {
    fn rustls(self) -> &'static SupportedProtocolVersion {
        match self {
            Self::V1_2 => &rustls::version::TLS12,
            Self::V1_3 => &rustls::version::TLS13,
        }
    }
}

fn failure(cause: impl fmt::Display) -> SecurityError {
    SecurityError::new(SecurityErrorKind::Tls, format!("TLS: {cause}"))
}

fn nothing_trusted() -> SecurityError {
    failure(
        "there are no certificates: set spark.ssl.rpc.keyStore, spark.ssl.rpc.trustStore or \
         spark.ssl.rpc.certChain",
    )
}
