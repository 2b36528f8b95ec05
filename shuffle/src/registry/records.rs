//! What the store keeps. The names of these fields are part of its format.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flintwire_protocol::blocks::merge::FinalizedShuffles;
use serde::{Deserialize, Serialize};

use crate::paths::RegisteredDir;
use crate::{ExecutorId, Restriction};

/// One entry of a table. `None` removes the entry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Row {
    Application(Arc<str>, Option<AppRecord>),
    Executor(ExecutorId, Option<ExecutorRecord>),
    /// By application and resolved path.
    Claim(Arc<str>, String, Option<RegisteredDir>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AppRecord {
    /// Absent if the application is known only from its executors.
    pub(crate) enrolment: Option<Enrolment>,
    #[serde(default)]
    pub(crate) merging: Option<MergeRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) restriction: Option<Restriction>,
    /// In milliseconds since 1970, as is `last_used`.
    pub(crate) first_seen: u64,
    pub(crate) last_used: u64,
    /// `last_used` by the service's clock, which stands still while no service runs.
    #[serde(default)]
    pub(crate) used_at: u64,
}

/// What an operator or a cluster manager has said about an application.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    pub(crate) secret: Option<SecretText>,
    /// Its directories must lie in one of these, if there are any.
    pub(crate) confined_to: Vec<PathBuf>,
    /// Nothing about the application is written to the store.
    pub(crate) memory_only: bool,
    /// All but its secret is written.
    #[serde(default)]
    pub(crate) secret_in_memory_only: bool,
}

/// A secret that can be stored, and that `Debug` does not show.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SecretText(pub(crate) String);

/// The attempt of an application that merges.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MergeRecord {
    pub(crate) attempt: i32,
    pub(crate) dirs: Vec<RegisteredDir>,
    pub(crate) sub_dirs: i32,
    /// The kernel's id for the boot of the host in which the attempt registered, if it is known.
    pub(crate) boot_id: Option<String>,
    #[serde(with = "in_hex")]
    pub(crate) finalized: FinalizedShuffles,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ExecutorRecord {
    pub(super) dirs: Vec<RegisteredDir>,
    pub(super) sub_dirs: i32,
}

impl AppRecord {
    pub(super) fn new(now: u64) -> Self {
        Self {
            enrolment: None,
            merging: None,
            restriction: None,
            first_seen: now,
            last_used: now,
            used_at: 0,
        }
    }

    pub(crate) fn secret(&self) -> Option<&str> {
        Some(&self.enrolment.as_ref()?.secret.as_ref()?.0)
    }

    pub(super) fn stored_secret(&self) -> Option<SecretText> {
        let enrolment = self.enrolment.as_ref()?;
        let is_stored = !enrolment.memory_only && !enrolment.secret_in_memory_only;
        enrolment.secret.clone().filter(|_| is_stored)
    }

    pub(super) fn for_store(&self) -> Self {
        let mut record = self.clone();
        if let Some(enrolment) = &mut record.enrolment {
            enrolment.secret = self.stored_secret();
        }
        record
    }
}

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

pub(crate) fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

pub(crate) fn millis(time: SystemTime) -> u64 {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH);
    since_1970.map_or(0, |since| since.as_millis() as u64)
}

pub(crate) fn time_at(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
}

mod in_hex {
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use super::FinalizedShuffles;

    pub(super) fn serialize<S: Serializer>(
        it: &FinalizedShuffles,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        hex::serialize(it.to_bytes(), to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<FinalizedShuffles, D::Error> {
        FinalizedShuffles::decode(&hex::deserialize::<_, Vec<u8>>(from)?).map_err(Error::custom)
    }
}
