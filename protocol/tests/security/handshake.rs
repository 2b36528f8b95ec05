//! Which ends can talk to each other, and what the others are told.

use std::collections::HashMap;
use std::time::Duration;

use flintwire_protocol::connection::SecurityErrorKind;

use super::*;

#[test]
fn both_ends_learn_the_app_id() {
    for mode in authenticated_modes() {
        for (client, app_id) in [
            (mode.clone(), "sparkSaslUser"),
            (mode.clone().with_app_id("äpp-1"), "äpp-1"),
        ] {
            let mut pair = pair(&client, &mode);
            assert!(echoes(&mut pair), "{mode:?}");
            for side in Side::BOTH {
                assert_eq!(pair[side].session.app_id(), Some(app_id));
                assert_eq!(pair[side].events[0], Event::Established);
            }
        }
    }
}

#[test]
fn only_encryption_hides_a_message() {
    let encrypted = aes_settings()
        .map(aes)
        .into_iter()
        .chain([tls(tls_as("node")), triple_des()]);
    for (mode, hides) in encrypted.map(|mode| (mode, true)).chain([(sasl(), false)]) {
        let mut pair = pair(&mode, &mode);
        pair.settle();
        pair.client.session.send_one_way("attack at dawn").unwrap();
        pair.write(Side::Client, usize::MAX, true);
        assert!(pair.client.wire.len() > "attack at dawn".len());
        assert_eq!(
            pair.client.wire.windows(4).any(|word| word == b"dawn"),
            !hides
        );
        assert_eq!(pair.client.session.is_encrypted(), hides);
    }
}

#[test]
fn a_wrong_secret_is_named_at_both_ends() {
    for wrong in ["hunter3", ""].map(Secret::new) {
        let words = ["spark.authenticate.secret"; 2];
        let lenient = Aes::default().require_encryption(false);
        let wrong_aes = Security::aes(wrong.clone(), lenient);
        for client in [Security::sasl(wrong), wrong_aes] {
            assert_incompatible(&client, &sasl(), words);
            assert_incompatible(&client, &aes(lenient), words);
        }
    }
}

#[test]
fn each_application_has_its_own_secret() {
    let secrets = [("app-1", SECRET), ("app-2", "other")];
    let secrets = HashMap::from(secrets.map(|(app, secret)| (app.to_owned(), Secret::new(secret))));
    let server = Security::aes(secrets, Aes::default().require_encryption(false));
    for client in [sasl(), aes(Aes::default())] {
        let named = |app_id| client.clone().with_app_id(app_id);
        assert!(echoes(&mut pair(&named("app-1"), &server)));

        let refusals = [
            ("app-2", "another secret"),
            ("app-3\n", r"application app-3\n"),
        ];
        let [wrong, unknown] = refusals.map(|(app_id, words)| {
            let mut pair = pair(&named(app_id), &server);
            assert!(!echoes(&mut pair));
            assert_closed_with(&pair, Side::Server, words);
            security_error(&pair, Side::Client).clone()
        });
        assert_eq!(
            wrong, unknown,
            "a client must not learn which applications exist"
        );
        assert_eq!(wrong.kind(), SecurityErrorKind::Authentication);
    }
    let error = server.client("localhost", [1; 32]).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("no secret for application sparkSaslUser")
    );
}

#[test]
fn another_version_or_cipher_is_named_at_both_ends() {
    for client in aes_settings() {
        for server in aes_settings()
            .into_iter()
            .filter(|&server| server != client)
        {
            let words =
                ["spark.network.crypto.cipher and spark.network.crypto.authEngineVersion"; 2];
            assert_incompatible(&aes(client), &aes(server), words);
        }
    }
}

#[test]
fn a_hang_up_alone_is_not_taken_for_a_refusal() {
    for mode in authenticated_modes() {
        let mut pair = pair(&mode, &mode);
        pair.write(Side::Client, usize::MAX, true);
        pair.client.session.handle_eof();
        pair.poll(Side::Client, usize::MAX);
        let cause = cause_of_close(&pair, Side::Client);
        assert!(
            matches!(cause, ConnectionError::Unanswered { .. }),
            "{cause}"
        );
    }
}

#[test]
fn silence_after_the_key_exchange_names_them_too() {
    let mode = aes(Aes::default());
    let mut pair = pair(&mode, &mode);
    pair.settle();
    pair.client.session.send_rpc("anyone?").unwrap();
    pair.write(Side::Client, usize::MAX, true);
    pair.wait(Duration::from_secs(120));
    pair.poll(Side::Client, usize::MAX);
    assert_closed_with(&pair, Side::Client, "authEngineVersion");
}

#[test]
fn aes_falls_back_to_sasl_unless_encryption_is_required() {
    let lenient = aes(Aes::default().require_encryption(false));
    for (client, server) in [(&lenient, &sasl()), (&sasl(), &lenient)] {
        let mut pair = pair(client, server);
        assert!(echoes(&mut pair));
        assert!(!pair.client.session.is_encrypted());
    }

    let strict = aes(Aes::default().require_encryption(true));
    let setting = "spark.network.crypto.enabled";
    assert_incompatible(&strict, &sasl(), [setting, "closed"]);
    assert_incompatible(&sasl(), &strict, [setting; 2]);
    assert!(echoes(&mut pair(&strict, &lenient)) && echoes(&mut pair(&lenient, &strict)));
}

#[test]
fn sasl_encrypts_only_if_an_end_insists_and_never_in_place_of_aes() {
    use SaslEncryption::*;
    let roles = [IfPeerInsists, AsClient, AsServer, Always];
    let lenient = aes(Aes::default().require_encryption(false));
    for (client, server) in roles
        .into_iter()
        .flat_map(|one| roles.map(|other| (one, other)))
    {
        // Whether the connection is encrypted, and whether by SASL.
        let outcome = |client_mode: &Security, server_mode: &Security| {
            let mut pair = pair(
                &client_mode.clone().with_sasl_encryption(client).unwrap(),
                &server_mode.clone().with_sasl_encryption(server).unwrap(),
            );
            let works = echoes(&mut pair);
            let session = &pair.server.session;
            works.then(|| (session.is_encrypted(), session.uses_sasl_encryption()))
        };
        let asks = matches!(client, AsClient | Always);
        let insists = asks || matches!(server, AsServer | Always);
        for (one, other) in [(&sasl(), &sasl()), (&lenient, &sasl()), (&sasl(), &lenient)] {
            assert_eq!(outcome(one, other), Some((insists, insists)));
        }
        let default = aes(Aes::default());
        assert_eq!(outcome(&lenient, &lenient), Some((true, false)));
        assert_eq!(outcome(&default, &default), Some((true, false)));
        assert_eq!(outcome(&sasl(), &default), insists.then_some((true, true)));
        assert_eq!(outcome(&default, &sasl()), asks.then_some((true, true)));
        let strict = aes(Aes::default().require_encryption(true));
        assert_eq!(
            outcome(&sasl(), &strict).or(outcome(&strict, &sasl())),
            None
        );
    }
    assert_incompatible(&sasl(), &aes(Aes::default()), ["requires AES"; 2]);
}

#[test]
fn inside_tls_sasl_encrypts_only_if_the_server_insists() {
    let mode = Security::tls_with_sasl(tls_as("node").build().unwrap(), Secret::new(SECRET));
    for (roles, encrypts) in [
        (SaslEncryption::AsClient, false),
        (SaslEncryption::Always, true),
    ] {
        let mode = mode.clone().with_sasl_encryption(roles).unwrap();
        let mut pair = pair(&mode, &mode);
        assert!(echoes(&mut pair));
        assert_eq!(pair.server.session.uses_sasl_encryption(), encrypts);
    }
}

#[test]
fn a_server_that_echoes_the_handshake_is_not_believed() {
    for client in [sasl(), aes(Aes::default())] {
        let mut pair = pair(&client, &Security::default());
        pair.settle();
        let Some(Event::Request {
            id,
            request: Request::Rpc(body),
        }) = pair.server.events.pop_back()
        else {
            panic!("no handshake was sent");
        };
        pair.server.session.respond(id, body).unwrap();
        pair.settle();
        assert_closed_with(&pair, Side::Client, "spark.authenticate");
        assert_eq!(pair.client.events.len(), 1);
    }
}

#[test]
fn a_client_without_authentication_is_told_what_to_set() {
    for server in [
        sasl(),
        aes(Aes::default()),
        aes(Aes::default().require_encryption(true)),
    ] {
        let mut pair = pair(&Security::default(), &server);
        assert!(!echoes(&mut pair));
        let Event::Completed {
            outcome: Err(error),
            ..
        } = &pair.client.events[1]
        else {
            panic!("{:?}", pair.client.events);
        };
        assert!(
            error.to_string().contains("set spark.authenticate"),
            "{error}"
        );
    }
}

#[test]
fn debug_shows_no_secret() {
    for mode in authenticated_modes() {
        let shown = format!(
            "{mode:?} {:?} {:?}",
            handshakes(&mode, &mode),
            pair(&mode, &mode)
        );
        assert!(
            !shown.contains(SECRET) && !shown.contains("104, 117, 110"),
            "{shown}"
        );
    }
}
