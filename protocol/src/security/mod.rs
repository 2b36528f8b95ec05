//! Authentication and encryption. A [`Security`] holds the settings of one end, and makes the
//! [`Handshake`] of each of its connections.
//!
//! | Mode | Cargo features | Spark's settings |
//! |---|---|---|
//! | `Security::sasl` | `auth` | `spark.authenticate` |
//! | `Security::aes` | `auth` | `spark.authenticate`, `spark.network.crypto.enabled` |
//! | `Security::tls` | `tls` | `spark.ssl.rpc.enabled` |
//! | `Security::tls_with_sasl` | `auth`, `tls` | `spark.authenticate`, `spark.ssl.rpc.enabled` |
//! | `Security::tls_with_aes` | `auth`, `tls` | all three |
//!
//! Both ends must be given the same mode. Only SASL's own encryption is negotiated.

#[cfg(feature = "auth")]
mod auth;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;

#[cfg(feature = "auth")]
pub use auth::{Aes, AesMode, EngineVersion, SaslEncryption, Secret, Secrets};
#[cfg(feature = "tls")]
pub use tls::{Identity, Tls, TlsBuilder, TlsVersion, Trust};

use crate::connection::{Handshake, SecurityError};

/// How one end authenticates and encrypts its connections. The default does neither.
///
/// It is cheap to clone, and its `Debug` output holds no secret.
#[derive(Debug, Clone, Default)]
pub struct Security {
    app_id: Option<Arc<str>>,
    #[cfg(feature = "auth")]
    authentication: Option<auth::Authentication>,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
}

impl Security {
    /// Both ends prove with SASL that they know the secret. Traffic is then plaintext, unless one
    /// end insists on [`SaslEncryption`].
    ///
    /// ```
    /// use flintwire_protocol::security::{Secret, Security};
    ///
    /// let security = Security::sasl(Secret::new("correct horse"));
    /// assert!(!security.always_encrypts());
    /// ```
    #[cfg(feature = "auth")]
    pub fn sasl(secrets: impl Secrets) -> Self {
        Self {
            authentication: Some(auth::Authentication::new(secrets, None)),
            ..Self::default()
        }
    }

    /// Both ends use the secret to agree on a key, and encrypt with it.
    ///
    /// ```
    /// use flintwire_protocol::security::{Aes, AesMode, EngineVersion, Secret, Security};
    ///
    /// let aes = Aes::new(AesMode::Gcm, EngineVersion::V2);
    /// let security = Security::aes(Secret::new("correct horse"), aes);
    /// assert!(security.always_encrypts());
    /// ```
    #[cfg(feature = "auth")]
    pub fn aes(secrets: impl Secrets, aes: Aes) -> Self {
        Self {
            authentication: Some(auth::Authentication::new(secrets, Some(aes))),
            ..Self::default()
        }
    }

    /// TLS alone, which admits any client unless
    /// [`require_client_certificate`](TlsBuilder::require_client_certificate) is set. [`Tls`] has
    /// an example.
    #[cfg(feature = "tls")]
    pub fn tls(tls: Tls) -> Self {
        Self {
            tls: Some(tls),
            ..Self::default()
        }
    }

    /// SASL inside TLS.
    ///
    /// ```no_run
    /// use flintwire_protocol::security::{Identity, Secret, Security, Tls};
    ///
    /// let identity = Identity::from_pkcs12(&std::fs::read("node.p12")?, "password")?;
    /// let tls = Tls::builder().identity(identity).build()?;
    /// let security = Security::tls_with_sasl(tls, Secret::new("correct horse"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(all(feature = "auth", feature = "tls"))]
    pub fn tls_with_sasl(tls: Tls, secrets: impl Secrets) -> Self {
        Self {
            tls: Some(tls),
            ..Self::sasl(secrets)
        }
    }

    /// TLS and AES together, as Spark runs them when both are on. It is no safer than
    /// [`tls_with_sasl`](Self::tls_with_sasl), and encrypts everything twice.
    #[cfg(all(feature = "auth", feature = "tls"))]
    pub fn tls_with_aes(tls: Tls, secrets: impl Secrets, aes: Aes) -> Self {
        Self {
            tls: Some(tls),
            ..Self::aes(secrets, aes)
        }
    }

    /// Sets the application that a client authenticates as. Block services expect the
    /// application's own id; RPC endpoints expect the default, `sparkSaslUser`.
    #[must_use]
    pub fn with_app_id(mut self, app_id: &str) -> Self {
        self.app_id = Some(app_id.into());
        self
    }

    /// The same mode with other secrets, or `None` if the mode uses none.
    #[cfg(feature = "auth")]
    pub fn with_secrets(mut self, secrets: impl Secrets) -> Option<Self> {
        self.authentication.as_mut()?.secrets = Arc::new(secrets);
        Some(self)
    }

    /// The same mode, insisting on SASL's own encryption in these roles, or `None` if the mode uses
    /// no secret.
    #[cfg(feature = "auth")]
    pub fn with_sasl_encryption(mut self, roles: SaslEncryption) -> Option<Self> {
        self.authentication.as_mut()?.sasl_encryption = roles;
        Some(self)
    }

    /// The application that a client authenticates as.
    pub fn app_id(&self) -> &str {
        self.app_id.as_deref().unwrap_or(SPARK_USER)
    }

    /// Whether every connection is encrypted, whatever the peer asks for.
    pub fn always_encrypts(&self) -> bool {
        #[cfg(feature = "auth")]
        if let Some(authentication) = &self.authentication {
            return self.has_tls() || authentication.always_encrypts();
        }
        self.has_tls()
    }

    fn has_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    /// The handshake of a connection to `host`, the name or address that TLS expects in the
    /// server's certificate.
    ///
    /// `seed` must come fresh from a secure random source for each connection: keys are made of it.
    ///
    /// ```
    /// use flintwire_protocol::connection::{ConnectionConfig, SecurityError, Session};
    /// use flintwire_protocol::security::Security;
    ///
    /// fn dial(security: &Security, seed: [u8; 32]) -> Result<Session<()>, SecurityError> {
    ///     let handshake = security.client("spark-master", seed)?;
    ///     Ok(Session::secured(ConnectionConfig::default(), handshake, std::time::Instant::now()))
    /// }
    /// ```
    ///
    /// # Errors
    /// There is no secret for the app id, or `host` is not a name that a certificate can hold.
    #[cfg_attr(
        not(all(feature = "auth", feature = "tls")),
        expect(unused_variables, reason = "each argument serves one feature")
    )]
    pub fn client(&self, host: &str, seed: [u8; 32]) -> Result<Handshake, SecurityError> {
        Ok(Handshake {
            #[cfg(feature = "tls")]
            cipher: self.tls.as_ref().map(|tls| tls.client(host)).transpose()?,
            #[cfg(not(feature = "tls"))]
            cipher: None,
            #[cfg(feature = "auth")]
            authenticator: (self.authentication.as_ref())
                .map(|authentication| authentication.client(self.app_id(), self.has_tls(), seed))
                .transpose()?,
            #[cfg(not(feature = "auth"))]
            authenticator: None,
        })
    }

    /// The handshake of an accepted connection. `seed` is as for [`Self::client`].
    ///
    /// # Errors
    /// TLS has no certificate to present.
    #[cfg_attr(
        not(feature = "auth"),
        expect(unused_variables, reason = "TLS has its own randomness")
    )]
    pub fn server(&self, seed: [u8; 32]) -> Result<Handshake, SecurityError> {
        Ok(Handshake {
            #[cfg(feature = "tls")]
            cipher: self.tls.as_ref().map(Tls::server).transpose()?,
            #[cfg(not(feature = "tls"))]
            cipher: None,
            #[cfg(feature = "auth")]
            authenticator: (self.authentication.as_ref())
                .map(|authentication| authentication.server(seed)),
            #[cfg(not(feature = "auth"))]
            authenticator: None,
        })
    }
}

/// Spark's one SASL user name, which is also the app id of its RPC environments.
const SPARK_USER: &str = "sparkSaslUser";
