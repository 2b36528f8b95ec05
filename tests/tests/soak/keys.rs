//! The TLS key and certificate that all nodes read, and their rotation.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use flintwire_runtime::{Config, Module, SparkConf};
use flintwire_tests::Adapter;

use crate::data::replace_file;

pub(crate) const RELOAD_INTERVAL: Duration = Duration::from_millis(100);

/// The name of a key and its certificate, and the certificate that a client must trust for them.
const IDENTITIES: [(&str, &str); 2] = [("node", "authority"), ("stranger", "stranger")];

pub(crate) struct Keys {
    pub(crate) dir: PathBuf,
    current: usize,
}

impl Keys {
    pub(crate) fn in_dir(dir: &Path) -> Self {
        Self {
            dir: dir.join("tls"),
            current: 0,
        }
    }

    pub(crate) fn key(&self) -> PathBuf {
        self.dir.join("key")
    }

    pub(crate) fn chain(&self) -> PathBuf {
        self.dir.join("chain")
    }

    /// The current identity's files. The chain also has the certificate to trust for the other
    /// identity, so that nodes trust each other while only some have rotated.
    pub(crate) fn files(&self) -> [(PathBuf, Vec<u8>); 2] {
        let ((name, _), (_, other)) = (IDENTITIES[self.current], IDENTITIES[1 - self.current]);
        let read = |name, extension| fs::read(fixture(name, extension)).unwrap();
        [
            (self.key(), read(name, "key")),
            (
                self.chain(),
                [read(name, "pem"), read(other, "pem")].concat(),
            ),
        ]
    }

    /// Changes to the other identity, and waits until each of `servers` presents it. The nodes may
    /// see a file that is half written, and a key that does not match its certificate.
    pub(crate) fn rotate(&mut self, servers: &[SocketAddr], rng: &mut Rng) {
        self.current = 1 - self.current;
        let mut files = self.files();
        rng.shuffle(&mut files);
        for (path, content) in files {
            if rng.bool() {
                replace_file(&path, &content);
            } else {
                fs::write(&path, &content[..100]).unwrap();
                sleep(RELOAD_INTERVAL.mul_f64(rng.f64()));
                fs::write(&path, content).unwrap();
            }
            sleep(RELOAD_INTERVAL.mul_f64(rng.f64()));
        }

        let trusted = fixture(IDENTITIES[self.current].1, "pem");
        let conf = SparkConf::from_iter([
            ("spark.ssl.rpc.enabled", "true"),
            ("spark.ssl.rpc.certChain", &trusted),
        ]);
        let client = Adapter::Tokio.transport(Config::from_spark(&conf, Module::Rpc).unwrap());
        Adapter::Tokio.block_on(async {
            for server in servers {
                while client.connect(server).await.is_err() {
                    client.sleep(RELOAD_INTERVAL / 2).await;
                }
            }
        });
    }
}

fn fixture(name: &str, extension: &str) -> String {
    let tests = env!("CARGO_MANIFEST_DIR");
    format!("{tests}/../protocol/tests/certificates/{name}.{extension}")
}
