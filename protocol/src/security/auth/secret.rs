use std::collections::HashMap;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::prelude::{BASE64_STANDARD, Engine};
use zeroize::Zeroizing;

/// A shared secret. It is never displayed, is compared in constant time, and is wiped from memory
/// when its last clone is dropped.
///
/// ```
/// use flintwire_protocol::security::Secret;
///
/// assert_eq!(Secret::from_file_contents(b"abc\n"), Secret::new("YWJjCg=="));
/// assert_eq!(format!("{:?}", Secret::new("hunter2")), "Secret(..)");
/// ```
#[derive(Clone)]
pub struct Secret(Arc<Zeroizing<String>>);

impl Secret {
    /// The value of `spark.authenticate.secret`, exactly as it is: it is not decoded or trimmed.
    pub fn new(secret: impl Into<String>) -> Self {
        Self(Arc::new(Zeroizing::new(secret.into())))
    }

    /// The secret that Spark makes of `spark.authenticate.secret.file`: the base64 of the whole
    /// file, a final newline included.
    pub fn from_file_contents(contents: &[u8]) -> Self {
        Self::new(BASE64_STANDARD.encode(contents))
    }

    pub(super) fn expose(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        verify_slices_are_equal(self.expose(), other.expose()).is_ok()
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Supplies the secret of each application.
///
/// One [`Secret`] serves every application, so whoever holds it may claim to be any of them. A map
/// from app ids, or a registry of your own, keeps them apart.
///
/// ```
/// use std::collections::HashMap;
/// use std::sync::RwLock;
///
/// use flintwire_protocol::security::{Secret, Secrets};
///
/// struct Registry(RwLock<HashMap<String, Secret>>);
///
/// impl Secrets for Registry {
///     fn secret(&self, app_id: &str) -> Option<Secret> {
///         self.0.read().ok()?.get(app_id).cloned()
///     }
/// }
/// ```
pub trait Secrets: Send + Sync + 'static {
    /// The secret of `app_id`, or `None` to refuse it. On a server, `app_id` comes from a peer that
    /// has proved nothing yet. This runs on the event loop, and must not block.
    fn secret(&self, app_id: &str) -> Option<Secret>;
}

impl Secrets for Secret {
    fn secret(&self, _app_id: &str) -> Option<Secret> {
        Some(self.clone())
    }
}

impl<S: BuildHasher + Send + Sync + 'static> Secrets for HashMap<String, Secret, S> {
    fn secret(&self, app_id: &str) -> Option<Secret> {
        self.get(app_id).cloned()
    }
}

impl<T: Secrets + ?Sized> Secrets for Arc<T> {
    fn secret(&self, app_id: &str) -> Option<Secret> {
        T::secret(self, app_id)
    }
}
