//! Decides when the key, certificate and store files are read again.

use std::fmt;
use std::time::Duration;

use super::Environment;
use super::tls_files::TlsFiles;
use crate::conf::ConfError;
use crate::security::Tls;

/// Takes up renewed certificates without a restart. [`Environment::watch_tls`] is given one: wait
/// for [`pause`](Self::pause), call [`check`](Self::check), and repeat.
///
/// Contents are compared, not times, since a file may be rewritten in place, renamed over, or
/// reached by a link that moves, as in a Kubernetes volume.
pub struct TlsReloader {
    files: TlsFiles,
    current: Tls,
    /// `None` if the trust store is read only once.
    trust_interval: Option<Duration>,
    since_trust_was_read: Duration,
}

impl TlsReloader {
    pub(crate) fn new(
        files: TlsFiles,
        reloads_trust: bool,
        trust_interval: Option<Duration>,
    ) -> Result<Self, ConfError> {
        let trust_interval = trust_interval.unwrap_or(INTERVAL).max(MIN_INTERVAL);
        Ok(Self {
            current: files.build()?,
            files,
            trust_interval: reloads_trust.then_some(trust_interval),
            since_trust_was_read: Duration::ZERO,
        })
    }

    /// The settings from the latest files that could be used.
    pub fn current(&self) -> Tls {
        self.current.clone()
    }

    /// How long to wait before the next check.
    pub fn pause(&self) -> Duration {
        let until_trust = |interval| interval - self.since_trust_was_read;
        self.trust_interval
            .map_or(INTERVAL, until_trust)
            .min(INTERVAL)
    }

    /// Reads the files that are due after a pause, and says whether [`current`](Self::current) has
    /// changed. Unusable files are reported once, and not again until they change.
    pub fn check(&mut self, environment: &impl Environment) -> Result<bool, ConfError> {
        self.since_trust_was_read += self.pause();
        let is_trust_due = self.trust_interval == Some(self.since_trust_was_read);
        if is_trust_due {
            self.since_trust_was_read = Duration::ZERO;
        }
        let files = &mut self.files;
        let due = [
            files.chain.as_mut(),
            files.private_key.as_mut(),
            files.key_store.as_mut(),
            files.trust_store.as_mut().filter(|_| is_trust_due),
        ];
        let changes = due
            .into_iter()
            .flatten()
            .map(|file| file.refresh(environment));
        if changes.filter(|&has_changed| has_changed).count() == 0 {
            return Ok(false);
        }
        self.current = files.build()?;
        Ok(true)
    }
}

impl fmt::Debug for TlsReloader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsReloader")
            .field("trust_interval", &self.trust_interval)
            .finish_non_exhaustive()
    }
}

/// Half of Spark's default for the trust store, so that a change is in use within that time.
const INTERVAL: Duration = Duration::from_secs(5);

/// An interval of zero would otherwise keep a core busy.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
