//! The handshakes that rest on a shared secret, and the ciphers that follow them.

mod ctr;
mod digest;
mod engine;
mod fallback;
mod gcm;
mod keys;
mod sasl;
mod secret;
mod triple_des;
#[cfg(test)]
mod vectors;

use std::fmt;
use std::sync::Arc;

pub use secret::{Secret, Secrets};

use self::fallback::{AesClient, AesServer};
use self::keys::Seed;
use self::sasl::{SaslClient, SaslServer};
use crate::connection::handshake::{Authenticator, ServerStep};
use crate::connection::{SecurityError, SecurityErrorKind};

/// The settings of AES encryption. The default is Spark's CTR and version 1, but unlike Spark it
/// refuses a peer that does not encrypt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Aes {
    mode: AesMode,
    version: EngineVersion,
    fallback: Fallback,
}

impl Aes {
    /// Neither setting is on the wire, so both must be the same at the two ends.
    pub fn new(mode: AesMode, version: EngineVersion) -> Self {
        Self {
            mode,
            version,
            fallback: Fallback::default(),
        }
    }

    /// Whether to refuse a peer that speaks only SASL. With `false` such a connection may be
    /// plaintext. The opposite of `spark.network.crypto.saslFallback`.
    ///
    /// By default such a peer is refused unless the client asks for [`SaslEncryption`].
    #[must_use]
    pub fn require_encryption(mut self, required: bool) -> Self {
        self.fallback = match required {
            true => Fallback::Never,
            false => Fallback::Always,
        };
        self
    }
}

/// When an end that has AES accepts a peer that has only SASL.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Fallback {
    Never,
    /// If the client asks for SASL encryption.
    #[default]
    Encrypted,
    Always,
}

/// In which roles this end insists on SASL's own encryption, where a connection uses SASL. Its
/// cipher, 3DES, is weak and slow, so two ends that both have [`Aes`] use that instead.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SaslEncryption {
    /// In neither: it is used only if the peer insists.
    #[default]
    IfPeerInsists,
    /// `spark.authenticate.enableSaslEncryption`. TLS satisfies it too.
    AsClient,
    /// `spark.network.sasl.serverAlwaysEncrypt`.
    AsServer,
    /// Both of those settings.
    Always,
}

/// `spark.network.crypto.cipher`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AesMode {
    /// `AES/CTR/NoPadding`: hides the traffic, but does not detect changes to it.
    #[default]
    Ctr,
    /// `AES/GCM/NoPadding`: also detects changes to it.
    Gcm,
}

/// `spark.network.crypto.authEngineVersion`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum EngineVersion {
    /// The result of the key exchange is the AES-256 key.
    #[default]
    V1,
    /// An AES-128 key is derived from that result and from the handshake.
    V2,
}

#[derive(Clone)]
pub(super) struct Authentication {
    pub(super) secrets: Arc<dyn Secrets>,
    /// `None` is SASL alone.
    aes: Option<Aes>,
    pub(super) sasl_encryption: SaslEncryption,
}

impl Authentication {
    pub(super) fn new(secrets: impl Secrets, aes: Option<Aes>) -> Self {
        Self {
            secrets: Arc::new(secrets),
            aes,
            sasl_encryption: SaslEncryption::default(),
        }
    }

    pub(super) fn always_encrypts(&self) -> bool {
        self.sasl_encryption == SaslEncryption::Always
            || self.aes.is_some_and(|aes| aes.fallback != Fallback::Always)
    }

    pub(super) fn client(
        &self,
        app_id: &str,
        is_inside_tls: bool,
        seed: [u8; 32],
    ) -> Result<Authenticator, SecurityError> {
        let seed = Seed::new(seed, "client");
        let secret = secret_of(&*self.secrets, app_id)?;
        let encrypts = matches!(
            self.sasl_encryption,
            SaslEncryption::AsClient | SaslEncryption::Always
        );
        // 3DES adds nothing to TLS, and Spark loses bytes under the two when its socket is full.
        let asks_for_3des = encrypts && !is_inside_tls;
        let sasl = SaslClient::new(app_id, secret.clone(), seed.sasl_nonce(), asks_for_3des);
        Ok(match self.aes {
            None => Authenticator::Client {
                first_request: sasl.first_request(),
                steps: Box::new(sasl),
            },
            Some(aes) => {
                let engine = engine::Client::new(aes, app_id, secret, seed.ephemeral());
                let falls_back = match aes.fallback {
                    Fallback::Never => false,
                    Fallback::Encrypted => encrypts,
                    Fallback::Always => true,
                };
                Authenticator::Client {
                    first_request: engine.challenge(),
                    steps: Box::new(AesClient::new(engine, falls_back.then_some(sasl))),
                }
            }
        })
    }

    pub(super) fn server(&self, seed: [u8; 32]) -> Authenticator {
        let seed = Seed::new(seed, "server");
        let encrypts = matches!(
            self.sasl_encryption,
            SaslEncryption::AsServer | SaslEncryption::Always
        );
        let sasl = SaslServer::new(self.secrets.clone(), seed.sasl_nonce(), encrypts);
        Authenticator::Server(match self.aes {
            None => Box::new(sasl),
            Some(aes) => {
                let engine = engine::Server::new(aes, self.secrets.clone(), seed.ephemeral());
                Box::new(AesServer::new(engine, sasl, aes.fallback))
            }
        })
    }
}

impl fmt::Debug for Authentication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authentication")
            .field("aes", &self.aes)
            .field("sasl_encryption", &self.sasl_encryption)
            .finish_non_exhaustive()
    }
}

fn secret_of(secrets: &dyn Secrets, app_id: &str) -> Result<Secret, SecurityError> {
    (secrets.secret(app_id))
        .ok_or_else(|| unproven(format!("there is no secret for application {app_id}")))
}

fn unproven(cause: impl fmt::Display) -> SecurityError {
    let message = format!("authentication failed: {cause}");
    SecurityError::new(SecurityErrorKind::Authentication, message)
}

fn wrong_secret(symptom: impl fmt::Display) -> SecurityError {
    unproven(format!(
        "{symptom} (is spark.authenticate.secret the same at both ends?)"
    ))
}

fn mismatch(message: impl Into<String>) -> SecurityError {
    SecurityError::new(SecurityErrorKind::Mismatch, message)
}

/// The first line of an `RpcFailure`, which from Spark is a whole stack trace.
fn headline(failure: &str) -> &str {
    failure.lines().next().unwrap_or_default()
}

/// A client learns what to set differently, but not whether its app id or its secret was wrong.
fn reject(error: SecurityError) -> ServerStep {
    let text = match error.kind() {
        SecurityErrorKind::Mismatch => error.to_string(),
        _ => AUTHENTICATION_FAILED.to_owned(),
    };
    ServerStep::Reject(text, error)
}

/// Spark's words for a challenge that it cannot open.
const AUTHENTICATION_FAILED: &str = "Authentication failed.";

const AES_REQUIRED: &str = "the server requires AES encryption: set spark.authenticate and \
    spark.network.crypto.enabled to true on the client, or allow plaintext with \
    spark.network.crypto.saslFallback=true on the server";
