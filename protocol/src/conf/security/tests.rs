use super::*;
use crate::conf::fake::Fake;

/// `pairs` are `key=value` without `spark.`, or environment variables, between spaces. `@` is the
/// directory of the test certificates.
fn settings(pairs: &str) -> Settings<Fake> {
    let certificates = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/certificates/");
    Settings::of(pairs.split_whitespace().map(|pair| {
        let (name, value) = pair.split_once('=').unwrap();
        let prefix = if name.contains(char::is_lowercase) {
            "spark."
        } else {
            ""
        };
        (format!("{prefix}{name}"), value.replace('@', certificates))
    }))
}

fn security(pairs: &str) -> Result<Security, ConfError> {
    settings(pairs).security()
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
    let idle = |pairs: &str| {
        let settings = settings(pairs);
        drop(settings.security());
        settings.environment.warnings.take().len()
    };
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
    use super::*;
    use crate::security::{Aes, AesMode, EngineVersion, Secret};

    const AES_ON: &str =
        "authenticate=true authenticate.secret=hunter2 network.crypto.enabled=true";

    #[test]
    fn the_secret_comes_from_the_environment_then_the_setting_then_a_file() {
        let mut conf = settings("authenticate.secret.executor.file=secret _SPARK_AUTH_SECRET=");
        conf.write_file("secret", "");
        assert!(conf.secret().unwrap_err().reason().contains("is empty"));
        conf.write_file("secret", "abc\n");
        assert_eq!(conf.secret(), Ok(Secret::new("YWJjCg==")));
        conf.set("spark.authenticate.secret", "set");
        assert_eq!(conf.secret(), Ok(Secret::new("set")));
        let conf = settings("authenticate.secret=set _SPARK_AUTH_SECRET=exported");
        assert_eq!(conf.secret(), Ok(Secret::new("exported")));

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
        let key = "authenticate.secret.file";
        assert_refused(
            &format!("authenticate=true {key}=hunter2"),
            key,
            "not found",
        );
        let mut conf = settings(&format!("{key}=huge"));
        conf.write_file("huge", vec![0; 2 << 20]);
        assert!(conf.secret().unwrap_err().reason().contains("the limit"));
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

    const CBC: &str = "TLS_RSA_WITH_AES_128_CBC_SHA";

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
            format!("{STORE} ssl.rpc.keyPassword=test-only ssl.rpc.protocol=TLS"),
            format!("{STORE} ssl.rpc.keyStorePassword=test-only network.crypto.enabled=true"),
            format!("{STORE} ssl.rpc.keyStorePassword=${{env:PW}} PW=test-only"),
            "ssl.rpc.keyStore=${env:DIR}forms/key-password.jks DIR=@ ssl.rpc.keyPassword=another-one \
             ssl.rpc.keyStorePassword=test-only ssl.rpc.trustStore=@authority.jks ssl.rpc.certChain=@missing".into(),
        ] {
            assert!(can_serve(&settings), "{settings}");
        }
    }

    #[test]
    fn a_password_comes_from_its_key_then_the_environment_then_the_inherited_key() {
        let variable = "_SPARK_SSL_RPC_KEY_STORE_PASSWORD";
        for passwords in [
            format!(
                "ssl.rpc.keyStorePassword=test-only {variable}=wrong ssl.keyStorePassword=wrong"
            ),
            format!("{variable}=test-only ssl.keyStorePassword=wrong"),
            format!("{variable}= ssl.keyStorePassword=test-only"),
        ] {
            assert!(can_serve(&format!("ssl.enabled=true {STORE} {passwords}")));
        }
    }

    /// A reloader of copies of the two JKS stores, and the settings whose environment holds them.
    fn reloader(more: &str) -> (TlsReloader, Settings<Fake>) {
        let mut conf = settings(&format!(
            "ssl.rpc.keyStore=keys ssl.rpc.trustStore=trust ssl.rpc.keyPassword=test-only {more}"
        ));
        conf.write_file("keys", KEYS);
        conf.write_file("trust", TRUST);
        (conf.reloader().unwrap(), conf)
    }

    const KEYS: &[u8] = include_bytes!("../../../tests/certificates/node.jks");
    const TRUST: &[u8] = include_bytes!("../../../tests/certificates/authority.jks");

    #[test]
    fn a_half_written_or_missing_file_is_reported_once_and_the_old_one_kept() {
        let (mut reloader, mut conf) = reloader("");
        assert_eq!(reloader.check(&conf.environment), Ok(false));
        conf.write_file("keys", &KEYS[..1000]);
        assert_eq!(
            reloader.check(&conf.environment).unwrap_err().key(),
            Some("spark.ssl.rpc.keyStore")
        );
        assert_eq!(reloader.check(&conf.environment), Ok(false));
        conf.environment
            .files
            .retain(|path, _| !path.ends_with("keys"));
        assert!(
            reloader
                .check(&conf.environment)
                .unwrap_err()
                .reason()
                .contains("cannot read")
        );
        let kept = Security::tls(reloader.current());
        assert!(kept.server([0; 32]).is_ok());
        conf.write_file("keys", KEYS);
        assert_eq!(reloader.check(&conf.environment), Ok(true));
    }

    #[test]
    fn the_trust_store_is_read_again_at_its_interval_unless_that_is_turned_off() {
        for (settings, expected) in [
            ("", Some(5000)),
            (
                "ssl.rpc.trustStoreReloadingEnabled=true ssl.rpc.trustStoreReloadIntervalMs=200",
                Some(200),
            ),
            (
                "ssl.enabled=true ssl.trustStoreReloadIntervalMs=12000",
                Some(12_000),
            ),
            ("ssl.rpc.trustStoreReloadingEnabled=false", None),
        ] {
            let (mut reloader, mut conf) = reloader(settings);
            conf.write_file("trust", KEYS);
            let mut waited = 0;
            let noticed = (0..10).find_map(|_| {
                waited += reloader.pause().as_millis();
                reloader.check(&conf.environment).unwrap().then_some(waited)
            });
            assert_eq!(noticed, expected, "{settings}");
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
                "keyPassword",
            ),
            (
                format!(
                    "ssl.rpc.certChain=@node.pem ssl.rpc.protocol=TLSv1.2 ssl.rpc.enabledAlgorithms={CBC}"
                ),
                "enabledAlgorithms",
                "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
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
