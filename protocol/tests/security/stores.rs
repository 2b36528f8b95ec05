//! Every form of key and store that Spark loads. The live tests give Spark the same files.

use flintwire_protocol::security::Trust;

use super::*;

/// A file of `certificates/forms`, its store's password and its key's.
fn forms() -> Vec<(&'static str, Option<&'static str>, Option<&'static str>)> {
    let lines = include_str!("../certificates/forms/passwords.txt").lines();
    let forms = lines.map(|line| {
        let mut fields = line
            .split('\t')
            .map(|field| (field != "-").then_some(field));
        let mut field = || fields.next().unwrap();
        (field().unwrap(), field(), field())
    });
    forms.collect()
}

fn form(name: &str) -> Vec<u8> {
    certificate_file(&format!("forms/{name}"))
}

fn identity(name: &str, store: Option<&str>, key: Option<&str>) -> Result<Identity, SecurityError> {
    match name.ends_with(".key") {
        true => Identity::from_pem(&certificate_file("stranger.pem"), &form(name), key),
        false => Identity::from_key_store(&form(name), store, key),
    }
}

#[test]
fn every_form_serves_and_is_trusted() {
    let plain = tls(tls_as("stranger"));
    assert!(forms().len() > 30);
    for (name, store, key) in forms() {
        let server = Tls::builder().identity(identity(name, store, key).expect(name));
        assert!(echoes(&mut pair(&plain, &tls(server))), "{name}");
        if !name.ends_with(".key") {
            let trust = Trust::from_key_store(&form(name), store).expect(name);
            assert!(echoes(&mut pair(&tls(Tls::builder().trust(trust)), &plain)));
        }
    }
}

#[test]
fn a_wrong_password_is_named_in_every_form() {
    for (name, ..) in forms() {
        let error = identity(name, Some(SECRET), Some(SECRET)).unwrap_err();
        let error = error.to_string();
        assert!(
            error.contains("assword") && !error.contains(SECRET),
            "{name}: {error}"
        );
    }
    for name in ["key-password.jks", "key-password.p12"] {
        let error = identity(name, Some("test-only"), None).unwrap_err();
        assert!(error.to_string().contains("rpc.keyPassword"), "{error}");
    }
    let error = Trust::from_key_store(&certificate_file("authority.p12"), None).unwrap_err();
    assert!(error.to_string().contains("password is not set"), "{error}");
}

#[test]
fn a_store_presents_its_whole_chain() {
    for name in ["node.jks", "node.p12"] {
        let identity = Identity::from_key_store(&certificate_file(name), Some("test-only"), None);
        // It trusts its own chain, in which only the authority vouches for the other node.
        let client = Tls::builder().identity(identity.unwrap());
        let client = tls(client.danger_skip_name_check(true));
        assert!(
            echoes(&mut pair(&client, &tls(tls_as("nameless")))),
            "{name}"
        );
    }
}

#[test]
fn a_cut_store_is_refused_and_a_damaged_one_does_no_harm() {
    for name in ["key-password.jks", "one-iteration.p12"] {
        let whole = form(name);
        for at in 0..whole.len() {
            assert!(Trust::from_key_store(&whole[..at], None).is_err());
            let mut damaged = whole.clone();
            damaged[at] ^= 0xff;
            // The NULL between the MAC's algorithm and its digest, which nothing reads or covers.
            let is_unused = whole[at..].starts_with(&[5, 0, 4, 32]);
            let held = allocation_counter::measure(|| {
                // With no password there is no integrity check to stop it early.
                let _ = Identity::from_key_store(&damaged, None, Some("another-one"));
                assert!(
                    is_unused || Trust::from_key_store(&damaged, Some("test-only")).is_err(),
                    "{name} at {at}"
                );
            });
            assert!(held.bytes_max < 1 << 20);
        }
    }
}
