//! Takes up renewed certificates without a restart.
//!
//! Contents are compared, not times, since a file may be rewritten in place, renamed over, or
//! reached by a link that moves, as in a Kubernetes volume.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use flintwire_protocol::security::Tls;
use parking_lot::Mutex;

use super::tls::{NamedFile, Recipe};
use super::{ConfError, TLS};

pub(super) struct Reloader {
    recipe: Recipe,
    /// The last that could be built.
    pub(super) current: Arc<Mutex<Tls>>,
    /// `None` if the trust store is read only once.
    trust_interval: Option<Duration>,
    since_trust_was_read: Duration,
}

impl Reloader {
    pub(super) fn new(
        recipe: Recipe,
        reloads_trust: bool,
        trust_interval: Option<Duration>,
    ) -> Result<Self, ConfError> {
        let trust_interval = trust_interval.unwrap_or(INTERVAL).max(MIN_INTERVAL);
        Ok(Self {
            current: Arc::new(Mutex::new(recipe.build()?)),
            recipe,
            trust_interval: reloads_trust.then_some(trust_interval),
            since_trust_was_read: Duration::ZERO,
        })
    }

    /// Watches the files from a thread, where a slow disk holds up no connection. The thread ends
    /// when the last clone of the result is dropped.
    pub(super) fn start(mut self) -> Result<Tls, ConfError> {
        let current = self.current.clone();
        let (in_use, dropped) = mpsc::channel::<()>();
        let watch = move || {
            while dropped.recv_timeout(self.pause()) == Err(RecvTimeoutError::Timeout) {
                match self.check() {
                    Ok(false) => {}
                    Ok(true) => tracing::info!("new connections use the replaced TLS files"),
                    Err(error) => tracing::warn!("keeping the previous TLS files: {error}"),
                }
            }
        };
        let thread = thread::Builder::new().name("flintwire-tls".into());
        (thread.spawn(watch))
            .map_err(|error| ConfError::invalid(TLS, format!("cannot watch its files: {error}")))?;
        Ok(Tls::from_fn(move || {
            let _held = &in_use;
            current.lock().clone()
        }))
    }

    /// How long to wait before the next check.
    pub(super) fn pause(&self) -> Duration {
        let until_trust = |interval| interval - self.since_trust_was_read;
        self.trust_interval
            .map_or(INTERVAL, until_trust)
            .min(INTERVAL)
    }

    /// Reads the files that are due after a pause, and says whether the settings were replaced.
    /// Unusable files are reported once, and not again until they change.
    pub(super) fn check(&mut self) -> Result<bool, ConfError> {
        self.since_trust_was_read += self.pause();
        let is_trust_due = self.trust_interval == Some(self.since_trust_was_read);
        if is_trust_due {
            self.since_trust_was_read = Duration::ZERO;
        }
        let recipe = &mut self.recipe;
        let files = [
            recipe.chain.as_mut(),
            recipe.private_key.as_mut(),
            recipe.key_store.as_mut(),
            recipe.trust_store.as_mut().filter(|_| is_trust_due),
        ];
        let changes = files.into_iter().flatten().map(NamedFile::refresh);
        if changes.filter(|&has_changed| has_changed).count() == 0 {
            return Ok(false);
        }
        let tls = recipe.build()?;
        *self.current.lock() = tls;
        Ok(true)
    }
}

/// Half of Spark's default for the trust store, so that a change is in use within that time.
const INTERVAL: Duration = Duration::from_secs(5);

/// An interval of zero would otherwise keep a core busy.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
