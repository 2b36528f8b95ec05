//! Whom TLS believes.

use flintwire_protocol::security::Trust;

use super::*;

fn trust(name: &str) -> Trust {
    Trust::from_pem(&certificate_file(&format!("{name}.pem"))).unwrap()
}

fn trusting(name: &str) -> TlsBuilder {
    Tls::builder().trust(trust(name))
}

fn tls_from_store(name: &str) -> TlsBuilder {
    Tls::builder().identity(Identity::from_pkcs12(&certificate_file(name), "test-only").unwrap())
}

fn talk(client: TlsBuilder, server: TlsBuilder) -> bool {
    echoes(&mut pair(&tls(client), &tls(server)))
}

const DISTRUSTED: [&str; 2] = ["spark.ssl.rpc.trustStore", "alert"];

#[test]
fn a_server_is_verified_by_chain_and_name() {
    assert!(talk(trusting("authority"), tls_as("node")));
    assert_incompatible(
        &tls(trusting("authority")),
        &tls(tls_as("stranger")),
        DISTRUSTED,
    );
    let words = ["spark.flintwire.ssl.verifyHostname", "does not trust"];
    assert_incompatible(&tls(trusting("authority")), &tls(tls_as("nameless")), words);

    let node = tls(tls_as("node"));
    for (host, is_named) in [
        ("127.0.0.1", true),
        ("LOCALHOST", true),
        ("[::1]", false),
        ("other", false),
    ] {
        let handshakes = [node.client(host, [1; 32]), node.server([2; 32])].map(Result::unwrap);
        assert_eq!(
            echoes(&mut Pair::secured(Default::default(), handshakes)),
            is_named
        );
    }
    assert!(node.client("no such/host", [1; 32]).is_err());
}

#[test]
fn skipping_the_name_does_not_skip_the_chain() {
    let chain_only = trusting("authority").danger_skip_name_check(true);
    assert!(talk(chain_only.clone(), tls_as("nameless")));
    assert_incompatible(&tls(chain_only), &tls(tls_as("stranger")), DISTRUSTED);
}

#[test]
fn a_certificate_may_be_trusted_itself_while_it_is_current() {
    assert!(talk(trusting("stranger"), tls_as("stranger")));
    assert!(!talk(trusting("nameless"), tls_as("nameless")));
    assert!(talk(
        trusting("nameless").danger_skip_name_check(true),
        tls_as("nameless")
    ));
    let expired = tls(tls_from_store("expired.p12"));
    assert_incompatible(&expired, &expired, ["expired", "CertificateExpired"]);
}

#[test]
fn client_certificates_can_be_required() {
    let strict = tls_as("node").require_client_certificate(true);
    assert!(talk(
        tls_as("nameless").trust(trust("authority")),
        strict.clone()
    ));
    let stranger = tls_as("stranger").trust(trust("authority"));
    assert!(talk(
        stranger.clone(),
        strict.clone().trust(trust("stranger"))
    ));
    assert!(talk(stranger.clone(), tls_as("node")));

    let strict = tls(strict);
    assert_incompatible(&tls(trusting("authority")), &strict, ["needClientAuth"; 2]);
    assert_incompatible(&tls(stranger), &strict, ["does not trust", "trustStore"]);
}

#[test]
fn stores_and_pem_files_are_interchangeable() {
    let store = Trust::from_pkcs12(&certificate_file("authority.p12"), "test-only").unwrap();
    assert!(talk(
        Tls::builder().trust(store),
        tls_from_store("node.p12")
    ));
}

#[test]
fn pem_files_may_come_from_any_editor() {
    let resaved = |name| {
        let text = String::from_utf8(certificate_file(name)).unwrap();
        format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")).into_bytes()
    };
    for key in ["node.key", "node-encrypted.key"] {
        let identity = Identity::from_pem(&resaved("node.pem"), &resaved(key), Some("test-only"));
        assert!(talk(
            trusting("authority"),
            Tls::builder().identity(identity.unwrap())
        ));
    }
}

#[test]
fn material_in_an_old_form_is_refused_with_advice() {
    let refusal = |chain: &[u8], key: &[u8]| {
        let identity = Identity::from_pem(chain, key, Some("test-only"));
        identity.unwrap_err().to_string()
    };
    let traditional = "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n";
    let error = refusal(&certificate_file("node.pem"), traditional.as_bytes());
    assert!(error.contains("openssl pkcs8"), "{error}");

    // The base64 of the version field, for 3 and for 1.
    let chain = String::from_utf8(certificate_file("node.pem")).unwrap();
    let older = chain.replacen("AwIBAgI", "AwIBAAI", 1);
    assert_ne!(older, chain);
    let error = refusal(older.as_bytes(), &certificate_file("node.key"));
    assert!(error.contains("X.509 version 3"), "{error}");
}

#[test]
fn the_version_and_the_suites_must_overlap() {
    let only = |suite| tls_as("node").cipher_suites([suite]);
    let (small, large) = (
        only("TLS_AES_128_GCM_SHA256"),
        only("TLS_AES_256_GCM_SHA384"),
    );
    assert!(talk(small.clone(), only("TLS_RSA_WITH_AES_128_CBC_SHA")));
    assert_incompatible(&tls(small), &tls(large), ["enabledAlgorithms"; 2]);
    let older = tls(tls_as("node").version(TlsVersion::V1_2));
    assert_incompatible(&older, &tls(tls_as("node")), ["spark.ssl.rpc.protocol"; 2]);
}

#[test]
fn either_version_talks_to_each() {
    let speaking = |version| tls_as("node").version(version);
    for version in [TlsVersion::V1_2, TlsVersion::V1_3, TlsVersion::Either] {
        assert!(talk(speaking(TlsVersion::Either), speaking(version)));
        assert!(talk(speaking(version), speaking(TlsVersion::Either)));
    }
}

#[test]
fn suites_that_no_handshake_could_use_are_refused_beforehand() {
    for version in [TlsVersion::V1_2, TlsVersion::Either] {
        let only = |suites: &str| {
            tls_as("node")
                .version(version)
                .cipher_suites(suites.split(','))
        };
        for suite in [
            "TLS_RSA_WITH_AES_128_CBC_SHA",
            "TLS_DHE_RSA_WITH_AES_256_GCM_SHA384",
        ] {
            let error = only(suite).build().unwrap_err().to_string();
            assert!(error.contains("add one of"), "{error}");
        }
        let mixed = only("TLS_RSA_WITH_AES_128_CBC_SHA,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256");
        assert!(talk(mixed, only("A_NAME_THAT_JAVA_IGNORES")));

        let for_other_keys = tls(only("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"));
        let error = for_other_keys.server([0; 32]).unwrap_err().to_string();
        assert!(
            error.contains("enabledAlgorithms works with the server's RSA"),
            "{error}"
        );
    }
}

#[test]
fn a_port_that_drops_plaintext_without_a_word_is_suspected() {
    let mut pair = pair(&Security::default(), &Security::default());
    pair.client.session.send_rpc("hello").unwrap();
    pair.write(Side::Client, usize::MAX, true);
    pair.server.session.close();
    pair.settle();
    assert_closed_with(&pair, Side::Client, "spark.ssl.rpc.enabled");
}

#[test]
fn tls_at_one_end_only_is_named_at_both() {
    let words = ["spark.ssl.rpc.enabled"; 2];
    for plain in [Security::default(), sasl(), aes(Aes::default())] {
        assert_incompatible(&plain, &tls(tls_as("node")), words);
        assert_incompatible(&tls(tls_as("node")), &plain, words);
    }
}

#[test]
fn a_close_sends_all_that_was_queued_and_then_an_alert() {
    let security = tls(tls_as("node"));
    let body = flintwire_sim::pattern(0, 1 << 20);
    let [open, closed] = [false, true].map(|closes| {
        let mut pair = pair(&security, &security);
        assert!(echoes(&mut pair));
        let before = pair.server.session.stats().bytes_sent;
        pair.server.session.send_one_way(body.clone()).unwrap();
        if closes {
            pair.server.session.close();
        }
        pair.settle();
        assert!(one_ways(&pair.client.events) == [&body]);
        pair.server.session.stats().bytes_sent - before
    });
    // A record's header, the alert, its content type and the tag.
    assert_eq!(closed - open, 5 + 2 + 1 + 16);
}
