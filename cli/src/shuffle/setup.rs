//! From the arguments and Spark's keys to the settings of a service, and where each came from.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use flintwire_protocol::rpc::RpcAddress;
use flintwire_shuffle::ServiceConfig;
use flintwire_tokio::{Config, Module, SparkConf};
use serde::{Deserialize, Serialize};

use super::service::Args;

/// A key in force. Its value is fit to show.
#[derive(Serialize, Deserialize)]
pub(super) struct Setting {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) origin: String,
}

impl Args {
    pub(super) fn transport_config(&self, conf: &SparkConf) -> Result<Config> {
        let mut conf = conf.clone();
        if self.per_app_secrets {
            ensure!(
                conf.boolean("spark.authenticate")? == Some(true),
                "--per-app-secrets needs spark.authenticate=true"
            );
            // The settings insist on a shared secret. The service replaces it before it listens.
            conf.set("spark.authenticate.secret", "replaced");
        }
        Ok(Config::from_spark(&conf, Module::Shuffle)?)
    }

    pub(super) fn service_config(
        &self,
        conf: &SparkConf,
        roots: Vec<PathBuf>,
    ) -> Result<ServiceConfig> {
        let config = (ServiceConfig::new(&self.state_dir, roots).with_spark(conf)?)
            .per_app_secrets(self.per_app_secrets)
            .upgrade(self.upgrade || self.container);
        Ok(match &self.http {
            Some(address) => config.extra_listener(address),
            None => config,
        })
    }

    pub(super) fn listen_address(&self, conf: &SparkConf) -> Result<RpcAddress> {
        let configured: Option<u16> = conf.integer("spark.shuffle.service.port")?;
        if let Some((port, configured)) = self.listen.port().zip(configured)
            && port != configured
        {
            tracing::warn!(
                "--listen has port {port}, but executors with these settings connect to \
                 spark.shuffle.service.port, {configured}; give --listen a host alone to use that"
            );
        }
        Ok(self.listen.or_port(configured.unwrap_or(7337)))
    }

    /// Unlike in Spark, the temporary directory is no default: it is too much to expose by an oversight.
    pub(super) fn roots(&self, conf: &SparkConf) -> Result<Vec<PathBuf>> {
        if !self.root.is_empty() {
            return Ok(self.root.clone());
        }
        let list = local_dirs().or_else(|| conf.get("spark.local.dir").map(Into::into));
        let dirs = list.iter().flat_map(|list| list.split(',')).map(str::trim);
        let roots = Vec::from_iter(dirs.filter(|dir| !dir.is_empty()).map(PathBuf::from));
        ensure!(
            !roots.is_empty(),
            "no directory to serve: give --root, or set SPARK_LOCAL_DIRS or spark.local.dir"
        );
        Ok(roots)
    }

    /// The keys of `conf` that have been read, the variables that count, and the defaults of the rest.
    pub(super) fn settings_in_force(
        &self,
        conf: &SparkConf,
        from_parent: &SparkConf,
    ) -> Vec<Setting> {
        let mut settings = BTreeMap::new();
        let mut add = |key: &str, value: &str, origin: String| {
            let setting = Setting {
                key: key.into(),
                value: value.into(),
                origin,
            };
            settings.insert(key.to_ascii_lowercase(), setting);
        };
        for (key, value) in DEFAULTS {
            add(key, value, "default".into());
        }
        for (key, value) in conf.used() {
            let from_parent = from_parent.get(key).map(|_| "the NodeManager".into());
            add(
                key,
                value,
                from_parent.unwrap_or_else(|| self.settings.origin(key)),
            );
        }
        if let Some(port) = self.listen.port() {
            add(
                "spark.shuffle.service.port",
                &port.to_string(),
                "--listen".into(),
            );
        }
        if let Some(dirs) = local_dirs().filter(|_| self.root.is_empty()) {
            add("SPARK_LOCAL_DIRS", &dirs, "the environment".into());
        }
        if env::var_os("_SPARK_AUTH_SECRET").is_some() && !self.per_app_secrets {
            add("_SPARK_AUTH_SECRET", "(redacted)", "the environment".into());
        }
        if self.per_app_secrets {
            add(
                "spark.authenticate.secret",
                "(one for each application)",
                "--per-app-secrets".into(),
            );
        }
        settings.into_values().collect()
    }
}

fn local_dirs() -> Option<String> {
    env::var("SPARK_LOCAL_DIRS")
        .ok()
        .filter(|dirs| !dirs.trim().is_empty())
}

/// Those of the keys that operators most often ask about.
const DEFAULTS: [(&str, &str); 19] = [
    ("spark.authenticate", "false"),
    ("spark.flintwire.sendfile", "true"),
    ("spark.flintwire.shuffle.diskTimeout", "20s"),
    ("spark.flintwire.shuffle.drainIdleTime", "30s"),
    ("spark.flintwire.shuffle.maxRegistrySize", "64m"),
    ("spark.flintwire.shuffle.maxStreamMemory", "64m"),
    ("spark.flintwire.shuffle.merge.maxBookkeepingSize", "128m"),
    ("spark.flintwire.shuffle.merge.maxBufferSize", "64m"),
    ("spark.flintwire.shuffle.merge.maxOpenPartitions", "200000"),
    ("spark.flintwire.shuffle.retention", "0"),
    ("spark.flintwire.shuffle.retention.dryRun", "false"),
    ("spark.flintwire.shuffle.sweepInterval", "60s"),
    ("spark.network.crypto.enabled", "false"),
    ("spark.network.timeout", "120s"),
    (
        "spark.shuffle.push.server.ioExceptionsThresholdDuringMerge",
        "4",
    ),
    (
        "spark.shuffle.push.server.minChunkSizeInMergedShuffleFile",
        "2m",
    ),
    ("spark.shuffle.service.index.cache.size", "100m"),
    ("spark.shuffle.service.port", "7337"),
    ("spark.ssl.rpc.enabled", "false"),
];

#[test]
fn the_listed_defaults_are_the_real_ones() {
    let [listed, real] = [SparkConf::from_iter(DEFAULTS), SparkConf::new()].map(|conf| {
        let service = ServiceConfig::new("state", ["root"])
            .with_spark(&conf)
            .unwrap();
        format!(
            "{service:?} {:?}",
            Config::from_spark(&conf, Module::Shuffle).unwrap()
        )
    });
    assert_eq!(listed, real);
}
