use super::*;

/// `settings` are `key=value` pairs without `spark.`, or environment variables, between spaces.
/// `@` is the directory of the test certificates.
fn with_sources<T>(settings: &str, read: impl FnOnce(Sources<'_>) -> T) -> T {
    let certificates = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../protocol/tests/certificates/"
    );
    let pairs = settings
        .split_whitespace()
        .filter_map(|pair| pair.split_once('='));
    let conf = &pairs
        .map(|(key, value)| (format!("spark.{key}"), value.replace('@', certificates)))
        .collect::<SparkConf>();
    let environment = &|name: &str| conf.get(&format!("spark.{name}")).map(String::from);
    read(Sources { conf, environment })
}

fn security(settings: &str) -> Result<Security, ConfError> {
    with_sources(settings, |sources| sources.security())
}

#[track_caller]
fn assert_refused(settings: &str, key: &str, words: &str) {
    let error = security(settings).unwrap_err();
    assert_eq!(error.key(), Some(&*format!("spark.{key}")), "{error}");
    assert!(error.reason().contains(words), "{error}");
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[test]
fn a_safeguard_that_cannot_be_provided_is_refused() {
    let aes = "network.crypto.enabled";
    assert_refused(&format!("{aes}=true"), aes, "spark.authenticate");
    let both = format!("authenticate=true {aes}=true ssl.rpc.enabled=true");
    assert_refused(&both, aes, "cannot be combined with TLS");
    for key in SASL_CIPHER.map(|key| &key["spark.".len()..]) {
        assert_refused(&format!("authenticate=true {key}=true"), key, aes);
    }
    let required = "flintwire.requireEncryption";
    assert_refused(&format!("authenticate=true {required}=true"), required, aes);
    assert_refused("authenticate=yes", "authenticate", "neither true nor false");
}

#[test]
fn keys_that_spark_leaves_idle_turn_nothing_on() {
    let idle = "authenticate.secret=hunter2 ssl.enabled=true ssl.keyStore=@missing";
    let (security, none) = (security(idle).unwrap(), Security::default());
    assert_eq!(format!("{security:?}"), format!("{none:?}"));
}

#[test]
fn a_secret_or_a_certificate_without_its_switch_is_pointed_out() {
    let idle = |settings: &str| with_sources(settings, |s| s.without_effect().count());
    for (setting, switch) in [
        ("_SPARK_AUTH_SECRET", "authenticate"),
        ("authenticate.secret", "authenticate"),
        ("authenticate.secret.driver.file", "authenticate"),
        ("authenticate.secret.executor.file", "authenticate"),
        ("ssl.rpc.privateKey", "ssl.rpc.enabled"),
        ("ssl.rpc.trustStore", "ssl.rpc.enabled"),
    ] {
        assert_eq!(idle(&format!("{setting}=x")), 1, "{setting}");
        assert_eq!(idle(&format!("{setting}=x {switch}=true")), 0, "{setting}");
    }
}

#[test]
fn a_missing_feature_is_an_error() {
    let sasl = security("authenticate=true authenticate.secret=hunter2");
    assert_eq!(sasl.is_ok(), cfg!(feature = "auth"));
    let tls = security("ssl.rpc.enabled=true ssl.rpc.certChain=@authority.pem");
    assert_eq!(tls.is_ok(), cfg!(feature = "tls"));
}

#[cfg(feature = "auth")]
mod auth {
    use flintwire_protocol::security::{Aes, AesMode, EngineVersion, Secret};

    use super::*;

    const AES_ON: &str =
        "authenticate=true authenticate.secret=hunter2 network.crypto.enabled=true";

    #[test]
    fn the_secret_comes_from_the_environment_then_the_setting_then_a_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let secret = |conf: &SparkConf, variable: Option<&str>| {
            let environment = &|name: &str| {
                assert_eq!(name, "_SPARK_AUTH_SECRET");
                variable.map(String::from)
            };
            Sources { conf, environment }.secret()
        };
        let mut conf = SparkConf::new();
        conf.set(
            "spark.authenticate.secret.executor.file",
            file.path().to_str().unwrap(),
        );
        assert!(
            secret(&conf, None)
                .unwrap_err()
                .reason()
                .contains("is empty")
        );
        std::fs::write(&file, "abc\n").unwrap();
        assert_eq!(secret(&conf, Some("")), Ok(Secret::new("YWJjCg==")));
        conf.set("spark.authenticate.secret", "set");
        assert_eq!(secret(&conf, None), Ok(Secret::new("set")));
        assert_eq!(secret(&conf, Some("exported")), Ok(Secret::new("exported")));

        assert_refused("authenticate=true", "authenticate", "there is no secret");
        let key = "authenticate.secret.file";
        assert_refused(
            &format!("authenticate=true {key}=@missing"),
            key,
            "cannot read",
        );
    }

    #[test]
    fn a_path_that_is_the_secret_or_names_a_huge_file_is_refused() {
        let huge = tempfile::NamedTempFile::new().unwrap();
        huge.as_file().set_len(1 << 30).unwrap();
        let huge = huge.path().to_str().unwrap();
        let key = "authenticate.secret.file";
        for (path, words) in [("hunter2", "No such file"), (huge, "the limit")] {
            assert_refused(&format!("authenticate=true {key}={path}"), key, words);
        }
    }

    #[test]
    fn aes_takes_sparks_defaults_and_any_letter_case() {
        let shown = |aes| format!("{:?}", Security::aes(Secret::new("other"), aes));
        let read = |more| format!("{:?}", security(&format!("{AES_ON} {more}")).unwrap());
        assert_eq!(read(""), shown(Aes::new(AesMode::Ctr, EngineVersion::V1)));
        assert_eq!(
            read("network.crypto.cipher=aes/gcm/nopadding network.crypto.authEngineVersion=2"),
            shown(Aes::new(AesMode::Gcm, EngineVersion::V2))
        );
        let key = "network.crypto.cipher";
        assert_refused(&format!("{AES_ON} {key}=hunter2"), key, "AES/GCM/NoPadding");
    }

    #[test]
    fn each_way_to_insist_on_encryption_turns_the_fallback_off() {
        assert!(!security(AES_ON).unwrap().always_encrypts());
        for setting in [
            "network.crypto.saslFallback=false",
            "flintwire.requireEncryption=true",
            "authenticate.enableSaslEncryption=true",
            "network.sasl.serverAlwaysEncrypt=true",
        ] {
            assert!(
                security(&format!("{AES_ON} {setting}"))
                    .unwrap()
                    .always_encrypts()
            );
        }
    }
}

#[cfg(feature = "tls")]
mod tls {
    use super::*;

    const STORE: &str = "ssl.rpc.keyStore=@node.p12";
    const PEM: &str = "ssl.rpc.certChain=@node.pem ssl.rpc.privateKey=@node-encrypted.key";

    fn can_serve(settings: &str) -> bool {
        let security = security(&format!("ssl.rpc.enabled=true {settings}")).unwrap();
        assert!(!format!("{security:?}").contains("test-only"));
        security.server([0; 32]).is_ok()
    }

    #[test]
    fn keys_come_from_pem_files_or_stores() {
        for settings in [
            format!("{STORE} ssl.rpc.keyStorePassword=test-only"),
            format!("{STORE} _SPARK_SSL_RPC_KEY_STORE_PASSWORD=test-only"),
            format!("{PEM} ssl.rpc.privateKeyPassword=test-only ssl.rpc.trustStore=@node.jks"),
            format!("{PEM} _SPARK_SSL_RPC_PRIVATE_KEY_PASSWORD=test-only"),
            "ssl.enabled=true ssl.keyStore=@node.p12 ssl.keyStorePassword=test-only".into(),
        ] {
            assert!(can_serve(&settings), "{settings}");
        }
    }

    #[test]
    fn a_client_needs_only_something_to_trust() {
        assert!(!can_serve("ssl.rpc.certChain=@authority.pem"));
        assert!(!can_serve(
            "ssl.rpc.trustStore=@authority.p12 ssl.rpc.trustStorePassword=test-only"
        ));
    }

    #[test]
    fn unusable_material_names_its_key_and_the_cause() {
        for (settings, key, words) in [
            (
                "ssl.keyStore=@node.p12".into(),
                "enabled",
                "no certificates",
            ),
            (
                "ssl.rpc.keyStore=@node.jks".into(),
                "keyStore",
                "keytool -importkeystore",
            ),
            ("ssl.rpc.keyStore=@node.pem".into(), "keyStore", "certChain"),
            ("ssl.rpc.keyStore=@generate".into(), "keyStore", "PKCS#12"),
            (
                format!("{PEM} ssl.rpc.privateKey=hunter2"),
                "privateKey",
                "cannot read",
            ),
            (
                format!("{STORE} ssl.rpc.keyStorePassword=hunter2"),
                "keyStore",
                "password is wrong",
            ),
            (
                "ssl.rpc.trustStore=@missing".into(),
                "trustStore",
                "cannot read",
            ),
            (
                "ssl.rpc.certChain=@node.key".into(),
                "certChain",
                "no certificate",
            ),
            (PEM.into(), "privateKey", "privateKeyPassword"),
            (
                format!("{PEM} ssl.rpc.privateKeyPassword=hunter2"),
                "privateKey",
                "cannot decrypt",
            ),
            (
                format!("{PEM} ssl.rpc.privateKey=@node.pem"),
                "privateKey",
                "no private key",
            ),
            (
                format!("{PEM} ssl.rpc.privateKey=@stranger.key"),
                "privateKey",
                "does not belong",
            ),
            (
                format!("{PEM} ssl.rpc.protocol=TLSv1.1"),
                "protocol",
                "TLSv1.2",
            ),
        ] {
            let settings = format!("ssl.rpc.enabled=true {settings}");
            assert_refused(&settings, &format!("ssl.rpc.{key}"), words);
        }
    }
}
