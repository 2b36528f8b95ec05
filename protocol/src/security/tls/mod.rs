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
use crate::connection::cipher::Cipher;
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
pub struct Tls(Source);

#[derive(Clone)]
enum Source {
    Fixed(Arc<Configs>),
    Replaceable(Arc<dyn Fn() -> Tls + Send + Sync>),
}

struct Configs {
    client: Arc<ClientConfig>,
    /// An error if these settings cannot serve. It is kept for later, since a client needs no key.
    server: Result<Arc<ServerConfig>, SecurityError>,
    checks_name: bool,
}

impl Tls {
    /// Starts from TLS 1.3, with the server's chain and name verified.
    pub fn builder() -> TlsBuilder {
        TlsBuilder::default()
    }

    /// Settings that can be replaced, as when a certificate is renewed. Each new connection calls
    /// `current`, which should not block. Open connections keep the settings that they began with.
    pub fn from_fn(current: impl Fn() -> Self + Send + Sync + 'static) -> Self {
        Self(Source::Replaceable(Arc::new(current)))
    }

    fn configs(&self) -> Arc<Configs> {
        match &self.0 {
            Source::Fixed(configs) => configs.clone(),
            Source::Replaceable(current) => current().configs(),
        }
    }

    pub(super) fn client(&self, host: &str) -> Result<Box<dyn Cipher>, SecurityError> {
        let configs = self.configs();
        let name = match configs.checks_name {
            true => ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
                .map_err(|_| failure(format!("no certificate can name the host \"{host}\"")))?,
            // rustls needs some server name. With an IP address, it sends none to the server.
            false => Ipv4Addr::UNSPECIFIED.into(),
        };
        let connection = ClientConnection::new(configs.client.clone(), name).map_err(failure)?;
        Ok(Box::new(TlsStream::new(connection.into())))
    }

    pub(super) fn server(&self) -> Result<Box<dyn Cipher>, SecurityError> {
        let config = self.configs().server.clone()?;
        let connection = ServerConnection::new(config).map_err(failure)?;
        Ok(Box::new(TlsStream::new(connection.into())))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("checks_name", &self.configs().checks_name)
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

    /// The version to speak.
    pub fn version(mut self, version: TlsVersion) -> Self {
        self.version = version;
        self
    }

    /// Keeps only the cipher suites with these standard names, such as `TLS_AES_128_GCM_SHA256`.
    /// If none of them is available for the version, all the available ones are kept, as in Spark,
    /// unless a JVM would use one of them with TLS 1.2: then [`build`](Self::build) fails.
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
    /// There is neither an identity nor a trust, or a trusted certificate cannot be used. The
    /// kind is [`Mismatch`](SecurityErrorKind::Mismatch) if the cipher suites are at fault.
    pub fn build(self) -> Result<Tls, SecurityError> {
        let provider = Arc::new(self.provider()?);
        let versions = self.version.rustls();
        let trust = (self.trust.clone())
            .or_else(|| self.identity.as_ref().map(Identity::trust))
            .ok_or_else(nothing_trusted)?;
        let verifier = Arc::new(Verifier::new(trust, &provider, !self.skips_name)?);
        let presenting = |identity: Identity| Arc::new(SingleCertAndKey::from(identity.0));

        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .map_err(failure)?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
        let mut client = match self.identity.clone() {
            Some(identity) => client.with_client_cert_resolver(presenting(identity)),
            None => client.with_no_client_auth(),
        };
        // Connections are few and long-lived, so resuming sessions is not worth their storage.
        client.resumption = Resumption::disabled();

        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .map_err(failure)?;
        let server = match self.requires_client_certificate {
            true => server.with_client_cert_verifier(verifier),
            false => server.with_no_client_auth(),
        };
        let server = self.identity.ok_or_else(no_identity).and_then(|identity| {
            check_some_suite_fits_key(&identity, &provider)?;
            let mut server = server.with_cert_resolver(presenting(identity));
            server.session_storage = Arc::new(NoServerSessionStorage {});
            server.send_tls13_tickets = 0;
            Ok(Arc::new(server))
        });

        Ok(Tls(Source::Fixed(Arc::new(Configs {
            client: Arc::new(client),
            server,
            checks_name: !self.skips_name,
        }))))
    }

    fn provider(&self) -> Result<CryptoProvider, SecurityError> {
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        let suites = &mut provider.cipher_suites;
        suites.retain(|suite| self.version.rustls().contains(&suite.version()));
        // AES-128 is a fifth faster than AES-256, and as strong as the key exchange.
        suites.sort_by_key(|suite| !standard_name(suite).contains("_AES_128_"));
        let is_named = |suite: &SupportedCipherSuite| {
            let name = standard_name(suite);
            (self.cipher_suites.iter()).any(|wanted| wanted.eq_ignore_ascii_case(&name))
        };
        // A JVM ignores unknown suite names, but would insist on a TLS 1.2 suite named like this.
        let is_known_to_java = |name: &String| {
            let name = name.to_ascii_uppercase();
            name.starts_with("TLS_")
                && (name.contains("_WITH_AES_") || name.contains("_WITH_CHACHA20_"))
        };
        if suites.iter().any(is_named) {
            suites.retain(is_named);
        } else if self.version != TlsVersion::V1_3
            && self.cipher_suites.iter().any(is_known_to_java)
        {
            let available: Vec<_> = suites.iter().map(standard_name).collect();
            let message = format!(
                "none of these cipher suites is supported: at both ends, add one of {}",
                available.join(", ")
            );
            return Err(SecurityError::new(SecurityErrorKind::Mismatch, message));
        }
        Ok(provider)
    }
}

fn standard_name(suite: &SupportedCipherSuite) -> String {
    let name = suite.suite().as_str().unwrap_or_default();
    name.replace("TLS13_", "TLS_")
}

/// Each TLS 1.2 suite is for one type of key.
fn check_some_suite_fits_key(
    identity: &Identity,
    provider: &CryptoProvider,
) -> Result<(), SecurityError> {
    let algorithm = identity.0.key.algorithm();
    let mut suites = provider.cipher_suites.iter();
    match suites.any(|suite| suite.usable_for_signature_algorithm(algorithm)) {
        true => Ok(()),
        false => Err(failure(format!(
            "no cipher suite of spark.ssl.rpc.enabledAlgorithms works with the server's \
             {algorithm:?} key"
        ))),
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
    /// `TLS`: 1.3, or 1.2 with a peer that has no 1.3.
    Either,
}

impl TlsVersion {
    fn rustls(self) -> &'static [&'static SupportedProtocolVersion] {
        static VERSIONS: [&SupportedProtocolVersion; 2] =
            [&rustls::version::TLS13, &rustls::version::TLS12];
        match self {
            Self::V1_2 => &VERSIONS[1..],
            Self::V1_3 => &VERSIONS[..1],
            Self::Either => &VERSIONS,
        }
    }
}

fn failure(cause: impl fmt::Display) -> SecurityError {
    SecurityError::new(SecurityErrorKind::Tls, format!("TLS: {cause}"))
}

fn no_identity() -> SecurityError {
    failure(
        "a server needs a key and a certificate: set spark.ssl.rpc.keyStore, or \
         spark.ssl.rpc.privateKey and spark.ssl.rpc.certChain",
    )
}

fn nothing_trusted() -> SecurityError {
    failure(
        "there are no certificates: set spark.ssl.rpc.keyStore, spark.ssl.rpc.trustStore or \
         spark.ssl.rpc.certChain",
    )
}
