//! Authentication and encryption over sockets, configured by Spark's keys.

use flintwire_runtime::{Config, Module, SparkConf, Transport};
use flintwire_tests::Adapter;

type Keys = Vec<(&'static str, &'static str)>;

macro_rules! certificate {
    ($name:literal) => {
        concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../protocol/tests/certificates/",
            $name
        )
    };
}

// After the macro, which they use.
mod live;
mod program;
mod reloading;
mod sockets;

/// As long as those that Spark generates, which gives its SASL password a line break.
const SECRET: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const WRONG_SECRET: (&str, &str) = ("spark.authenticate.secret", "hunter2");
/// Spark needs to be told this; it is flintwire's default.
const NO_FALLBACK: (&str, &str) = ("spark.network.crypto.saslFallback", "false");
const SASL_ENCRYPTION: (&str, &str) = ("spark.authenticate.enableSaslEncryption", "true");
const ALWAYS_ENCRYPT: (&str, &str) = ("spark.network.sasl.serverAlwaysEncrypt", "true");
const CTR: &str = "AES/CTR/NoPadding";
const GCM: &str = "AES/GCM/NoPadding";

fn sasl() -> Keys {
    vec![
        ("spark.authenticate", "true"),
        ("spark.authenticate.secret", SECRET),
    ]
}

fn aes(cipher: &'static str, version: &'static str) -> Keys {
    let keys = [
        ("spark.network.crypto.enabled", "true"),
        ("spark.network.crypto.cipher", cipher),
        ("spark.network.crypto.authEngineVersion", version),
    ];
    with(sasl(), keys)
}

fn tls_from_stores() -> Keys {
    vec![
        ("spark.ssl.rpc.enabled", "true"),
        ("spark.ssl.rpc.keyStore", certificate!("node.p12")),
        ("spark.ssl.rpc.keyStorePassword", "test-only"),
        ("spark.ssl.rpc.trustStore", certificate!("authority.p12")),
        ("spark.ssl.rpc.trustStorePassword", "test-only"),
    ]
}

fn tls_from_pem() -> Keys {
    vec![
        ("spark.ssl.rpc.enabled", "true"),
        ("spark.ssl.rpc.openSslEnabled", "true"),
        ("spark.ssl.rpc.certChain", certificate!("node.pem")),
        ("spark.ssl.rpc.privateKey", certificate!("node.key")),
    ]
}

fn modes_with_a_secret() -> Vec<Keys> {
    vec![
        sasl(),
        with(sasl(), [SASL_ENCRYPTION, ALWAYS_ENCRYPT]),
        aes(CTR, "1"),
        aes(CTR, "2"),
        aes(GCM, "1"),
        aes(GCM, "2"),
    ]
}

fn modes_with_tls() -> Vec<Keys> {
    vec![
        tls_from_pem(),
        with(tls_from_stores(), sasl()),
        with(
            tls_from_stores(),
            [("spark.ssl.rpc.needClientAuth", "true")],
        ),
        with(tls_from_stores(), [("spark.ssl.rpc.protocol", "TLSv1.2")]),
        with(
            tls_from_stores(),
            [
                ("spark.ssl.rpc.protocol", "TLS"),
                ("spark.ssl.rpc.keyStore", certificate!("node.jks")),
                ("spark.ssl.rpc.trustStore", certificate!("authority.jks")),
            ],
        ),
        with(tls_from_stores(), aes(CTR, "1")),
        with(tls_from_stores(), aes(GCM, "2")),
        with(tls_from_pem(), aes(GCM, "1")),
    ]
}

/// A client's keys, a server's that do not go with them, and a word of the client's error.
fn mismatches_of_secret_or_cipher() -> Vec<(Keys, Keys, &'static str)> {
    vec![
        (with(sasl(), [WRONG_SECRET]), sasl(), WRONG_SECRET.0),
        (
            with(aes(GCM, "2"), [WRONG_SECRET]),
            aes(GCM, "2"),
            WRONG_SECRET.0,
        ),
        (aes(CTR, "1"), aes(CTR, "2"), "authEngineVersion"),
        (aes(GCM, "2"), aes(GCM, "1"), "authEngineVersion"),
        (aes(GCM, "1"), aes(CTR, "1"), "crypto.cipher"),
        (aes(CTR, "2"), aes(GCM, "2"), "crypto.cipher"),
        (aes(GCM, "2"), sasl(), "crypto.saslFallback=true"),
        (sasl(), with(aes(GCM, "2"), [NO_FALLBACK]), "crypto.enabled"),
        (sasl(), vec![], "spark.authenticate"),
    ]
}

fn mismatches_of_tls() -> Vec<(Keys, Keys, &'static str)> {
    let distrustful = vec![
        ("spark.ssl.rpc.enabled", "true"),
        ("spark.ssl.rpc.certChain", certificate!("stranger.pem")),
    ];
    vec![
        (vec![], tls_from_stores(), "spark.ssl.rpc.enabled"),
        (sasl(), tls_from_stores(), "spark.ssl.rpc.enabled"),
        (tls_from_stores(), vec![], "spark.ssl.rpc.enabled"),
        (distrustful, tls_from_stores(), "trustStore"),
    ]
}

fn with(mut keys: Keys, more: impl IntoIterator<Item = (&'static str, &'static str)>) -> Keys {
    keys.extend(more);
    keys
}

fn transport(adapter: Adapter, keys: &Keys) -> Transport {
    println!("{adapter:?} with {keys:?}");
    let conf = SparkConf::from_iter(keys.iter().copied());
    adapter.transport(Config::from_spark(&conf, Module::Rpc).unwrap())
}

/// Checks that a first RPC fails by something other than a timer, and names `setting`.
async fn assert_told(transport: &Transport, server: impl ToString, setting: &str) {
    // Spark judges a GCM segment only once it has all of it.
    let error = transport
        .dial(server, ())
        .rpc("?".repeat(40_000))
        .await
        .unwrap_err();
    let shown = format!("{error} {error:?} {transport:?}");
    assert!(error.to_string().contains(setting), "{shown}");
    for word in ["timed out", SECRET, WRONG_SECRET.1, "test-only"] {
        assert!(!shown.contains(word), "{shown}");
    }
}
