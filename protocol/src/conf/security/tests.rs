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
    let required = "flintwire.requireEncryption";
    assert_refused(&format!("authenticate=true {required}=true"), required, aes);
    let idle_aes = format!("authenticate=false {aes}=true {required}=true");
    assert_refused(&idle_aes, required, "spark.authenticate");
    assert_refused("authenticate=yes", "authenticate", "neither true nor false");
}

#[test]
fn empty_values_and_the_keys_of_the_web_ui_turn_nothing_on() {
    let idle = "authenticate.secret= _SPARK_AUTH_SECRET= ssl.rpc.needClientAuth=false \
        ssl.enabled=true ssl.keyStore=@missing";
    let (security, none) = (security(idle).unwrap(), Security::default());
    assert_eq!(format!("{security:?}"), format!("{none:?}"));
}

#[test]
fn a_safeguard_without_its_switch_is_refused_until_the_switch_is_written() {
    let (auth, tls) = ("authenticate", "ssl.rpc.enabled");
    for (setting, switch) in [
        ("_SPARK_AUTH_SECRET=hunter2", auth),
        ("authenticate.secret=hunter2", auth),
        ("authenticate.secret.file=x", auth),
        ("authenticate.secret.driver.file=x", auth),
        ("authenticate.secret.executor.file=x", auth),
        ("authenticate.secret=hunter2 ssl.rpc.enabled=true", auth),
        ("network.sasl.serverAlwaysEncrypt=true", auth),
        ("authenticate.enableSaslEncryption=true", auth),
        ("network.crypto.enabled=true", auth),
        ("network.crypto.cipher=x", "network.crypto.enabled"),
        ("ssl.rpc.certChain=x", tls),
        ("ssl.rpc.privateKey=x", tls),
        ("ssl.rpc.keyStore=x", tls),
        ("ssl.rpc.trustStore=x", tls),
        ("ssl.rpc.needClientAuth=true", tls),
    ] {
        let error = security(setting).unwrap_err().to_string();
        assert!(
            error.contains(setting.split('=').next().unwrap()),
            "{error}"
        );
        assert!(
            error.ends_with(&format!("set spark.{switch}=false")),
            "{error}"
        );
        assert!(!error.contains("hunter2"));
        let open = security(&format!("{setting} {switch}=false {tls}=false")).unwrap();
        assert_eq!(format!("{open:?}"), format!("{:?}", Security::default()));
    }
    let every_cipher = "network.crypto.enabled=true network.crypto.cipher=AES/GCM/NoPadding \
        network.sasl.serverAlwaysEncrypt=true authenticate.enableSaslEncryption=true";
    for ciphers in [every_cipher, "network.crypto.cipher=AES/GCM/NoPadding"] {
        let open = security(&format!("authenticate=false {ciphers}")).unwrap();
        assert!(!open.always_encrypts());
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
    use crate::security::{Aes, AesMode, EngineVersion, SaslEncryption, Secret};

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
    fn a_secret_that_is_not_what_was_meant_is_refused_or_pointed_out() {
        let key = "authenticate.secret";
        for (secret, cause) in [("${env:SECRET}", "no reference"), ("\u{fffd}", "not UTF-8")] {
            assert_refused(&format!("authenticate=true {key}={secret}"), key, cause);
        }
        for secret in ["hunter2\r", " hunter2", "\"hunter2\"", "'hunter2'"] {
            let conf = Settings::of([(SECRET_VARIABLE, secret), (SECRET, "other")]);
            assert_eq!(conf.secret(), Ok(Secret::new(secret)));
            let warnings = conf.environment.warnings.take().join("\n");
            assert!(warnings.contains("overrides spark.authenticate.secret"));
            assert!(warnings.contains("counts as part of the secret"));
            assert!(!warnings.contains("hunter2"));
        }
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
        assert_eq!(read(""), shown(Aes::default()));
        assert_eq!(
            read("network.crypto.cipher=aes/gcm/nopadding network.crypto.authEngineVersion=2"),
            shown(Aes::new(AesMode::Gcm, EngineVersion::V2))
        );
        let key = "network.crypto.cipher";
        assert_refused(&format!("{AES_ON} {key}=hunter2"), key, "AES/GCM/NoPadding");
    }

    #[test]
    fn each_key_of_sasl_encryption_binds_one_role() {
        let client = "authenticate.enableSaslEncryption=true";
        let server = "network.sasl.serverAlwaysEncrypt=true";
        for (keys, roles) in [
            ("", SaslEncryption::IfPeerInsists),
            (client, SaslEncryption::AsClient),
            (server, SaslEncryption::AsServer),
            (&format!("{client} {server}"), SaslEncryption::Always),
        ] {
            let read =
                security(&format!("authenticate=true authenticate.secret=x {keys}")).unwrap();
            let built = Security::sasl(Secret::new("x")).with_sasl_encryption(roles);
            assert_eq!(format!("{read:?}"), format!("{:?}", built.unwrap()));
            assert_eq!(read.always_encrypts(), roles == SaslEncryption::Always);
        }
        for aes_only in [
            "network.crypto.saslFallback=false",
            "flintwire.requireEncryption=true",
        ] {
            let aes = settings(&format!("{client} {aes_only}")).aes();
            assert_eq!(aes, Ok(Aes::default().require_encryption(true)));
        }
    }

    #[test]
    fn aes_falls_back_to_plaintext_only_if_that_is_written_and_nothing_forbids_it() {
        assert!(security(AES_ON).unwrap().always_encrypts());
        let lenient = format!("{AES_ON} network.crypto.saslFallback=true");
        assert!(!security(&lenient).unwrap().always_encrypts());
        for setting in [
            "flintwire.requireEncryption=true",
            "authenticate.enableSaslEncryption=true",
            "network.sasl.serverAlwaysEncrypt=true",
        ] {
            let security = security(&format!("{lenient} {setting}")).unwrap();
            assert!(security.always_encrypts());
        }
    }
}

#[cfg(feature = "tls")]
mod tls {
    use super::*;
    use crate::conf::TlsReloader;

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
