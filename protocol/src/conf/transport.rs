//! Spark's keys for the limits and timers of a connection.

use std::fmt;

use super::{ConfError, Environment, Settings};
use crate::connection::ConnectionConfig;
use crate::wire::FrameLimits;

const MIB: usize = 1 << 20;

/// Which family of Spark's `spark.<module>.io.*` keys applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Module {
    /// `spark.rpc.*`.
    Rpc,
    /// `spark.shuffle.*`.
    Shuffle,
    /// `spark.files.*`, for downloads. A key that is unset falls back on `spark.rpc.*`.
    Files,
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rpc => "rpc",
            Self::Shuffle => "shuffle",
            Self::Files => "files",
        })
    }
}

impl ConnectionConfig {
    /// What [`idle_timeout`](Self::idle_timeout) has set.
    pub fn max_silence(&self) -> Option<std::time::Duration> {
        self.idle_timeout
    }
}

impl<E: Environment> Settings<E> {
    /// The limits and timers that the keys of `module` ask for, with those that every module shares.
    pub fn connection_config(&self, module: Module) -> Result<ConnectionConfig, ConfError> {
        self.check_keys()?;
        let key = |suffix| self.module_key(module, suffix);
        // The shuffle service has its own limits on requests, so these two must not stop it.
        let request_limit = |limit: Result<Option<usize>, ConfError>| match limit {
            Err(error) if module == Module::Shuffle => {
                self.environment.warn(format_args!("ignoring {error}"));
                Ok(None)
            }
            limit => limit,
        };
        let mut limits = FrameLimits::default();
        if let Some(size) = request_limit(self.max_rpc_size())? {
            limits = limits.max_rpc_size(size);
        }
        if let Some(size) = self.size("spark.flintwire.maxChunkSize", 1)? {
            limits = limits.max_chunk_size(size.try_into().unwrap_or(usize::MAX));
        }
        let mut config = ConnectionConfig::default().frame_limits(limits);
        // Of two keys for one timeout, the later wins.
        for key in ["spark.network.timeout", &key("io.connectionTimeout")] {
            config.idle_timeout = self.timeout(key, config.idle_timeout)?;
        }
        for key in [&key("sasl.timeout"), "spark.network.auth.rpcTimeout"] {
            config.handshake_timeout = self.timeout(key, config.handshake_timeout)?;
        }
        if let Some(count) = self.count("spark.flintwire.maxOutstandingRequests")? {
            config = config.max_outstanding_requests(count);
        }
        if let Some(count) = request_limit(self.count("spark.flintwire.maxPendingRequests"))? {
            config = config.max_pending_requests(count);
        }
        Ok(config)
    }

    /// The key in force for `spark.<module>.<suffix>`, to pass to a getter.
    pub fn module_key(&self, module: Module, suffix: &str) -> String {
        let key = format!("spark.{module}.{suffix}");
        match module {
            Module::Files if self.get(&key).is_none() => self.module_key(Module::Rpc, suffix),
            _ => key,
        }
    }

    fn max_rpc_size(&self) -> Result<Option<usize>, ConfError> {
        let key = "spark.rpc.message.maxSize";
        match self.count(key)? {
            Some(2048..) => Err(ConfError::invalid(
                key,
                "it counts MiB, and must be at most 2047",
            )),
            // Spark does not count the envelope, so allow one more.
            mebibytes => Ok(mebibytes.map(|mebibytes| (mebibytes + 1) * MIB)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_modules_timeout_wins_over_the_shared_one_and_files_fall_back_on_rpc() {
        let mut settings = Settings::of([
            ("spark.network.timeout", "30"),
            ("spark.rpc.io.connectionTimeout", "0"),
            ("spark.shuffle.sasl.timeout", "2s"),
        ]);
        let seconds = |count| Some(Duration::from_secs(count));
        let config = ConnectionConfig::default;
        assert_eq!(
            settings.connection_config(Module::Files),
            Ok(config().idle_timeout(None))
        );
        let shuffle = config().idle_timeout(seconds(30));
        assert_eq!(
            settings.connection_config(Module::Shuffle),
            Ok(shuffle.clone().handshake_timeout(seconds(2)))
        );
        settings.set("spark.network.auth.rpcTimeout", "7");
        assert_eq!(
            settings.connection_config(Module::Shuffle),
            Ok(shuffle.handshake_timeout(seconds(7)))
        );
    }

    #[test]
    fn an_unusable_limit_on_requests_names_its_key_but_does_not_stop_a_shuffle_service() {
        for (key, value) in [
            ("spark.rpc.message.maxSize", "2048"),
            ("spark.rpc.message.maxSize", "512m"),
            ("spark.flintwire.maxPendingRequests", "0"),
        ] {
            let settings = Settings::of([(key, value)]);
            let error = settings.connection_config(Module::Rpc).unwrap_err();
            assert_eq!(error.key(), Some(key));
            let config = settings.connection_config(Module::Shuffle);
            assert_eq!(config, Ok(ConnectionConfig::default()));
            let warnings = settings.environment.warnings.take();
            assert_eq!(warnings, [format!("ignoring {error}")]);
        }
    }
}
