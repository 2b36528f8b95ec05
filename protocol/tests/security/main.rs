//! Authentication and encryption, on a simulated pair.

mod gate;
mod handshake;
mod properties;
mod stores;
mod tampering;
mod tls;

use flintwire_protocol::connection::{
    ConnectionConfig, ConnectionError, Handshake, Request, Response, SecurityError,
};
use flintwire_protocol::security::{
    Aes, AesMode, EngineVersion, Identity, SaslEncryption, Secret, Security, Tls, TlsBuilder,
    TlsVersion,
};
use flintwire_sim::{Calls, Event, Pair, Side, one_ways};

const SECRET: &str = "hunter2";

fn sasl() -> Security {
    Security::sasl(Secret::new(SECRET))
}

fn triple_des() -> Security {
    sasl().with_sasl_encryption(SaslEncryption::Always).unwrap()
}

fn aes(aes: Aes) -> Security {
    Security::aes(Secret::new(SECRET), aes)
}

fn aes_settings() -> [Aes; 4] {
    use {AesMode::*, EngineVersion::*};
    [(Ctr, V1), (Ctr, V2), (Gcm, V1), (Gcm, V2)].map(|(mode, version)| Aes::new(mode, version))
}

fn certificate_file(name: &str) -> Vec<u8> {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/certificates");
    std::fs::read(format!("{directory}/{name}")).unwrap()
}

/// TLS with the certificate of this name, trusting its own chain.
fn tls_as(name: &str) -> TlsBuilder {
    let [chain, key] = ["pem", "key"].map(|kind| certificate_file(&format!("{name}.{kind}")));
    Tls::builder().identity(Identity::from_pem(&chain, &key, None).unwrap())
}

fn tls(builder: TlsBuilder) -> Security {
    Security::tls(builder.build().unwrap())
}

/// Every mode that detects altered bytes.
fn tamper_evident_modes() -> Vec<Security> {
    let versions = [TlsVersion::V1_2, TlsVersion::V1_3];
    let tls = versions.map(|version| tls(tls_as("node").version(version)));
    let gcm = aes_settings().into_iter().skip(2).map(aes);
    gcm.chain(tls).chain([triple_des()]).collect()
}

/// Every mode that authenticates with the secret.
fn authenticated_modes() -> Vec<Security> {
    let tls = Security::tls_with_sasl(tls_as("node").build().unwrap(), Secret::new(SECRET));
    let aes = aes_settings().into_iter().map(aes);
    aes.chain([sasl(), triple_des(), tls])
        .chain(tls_with_aes())
        .collect()
}

/// With each of the two ciphers.
fn tls_with_aes() -> [Security; 2] {
    [AesMode::Ctr, AesMode::Gcm].map(|mode| {
        let (tls, aes) = (
            tls_as("node").build().unwrap(),
            Aes::new(mode, EngineVersion::V2),
        );
        Security::tls_with_aes(tls, Secret::new(SECRET), aes)
    })
}

fn handshakes(client: &Security, server: &Security) -> [Handshake; 2] {
    [client.client("localhost", [1; 32]), server.server([2; 32])].map(Result::unwrap)
}

fn pair(client: &Security, server: &Security) -> Pair {
    Pair::secured(
        <[ConnectionConfig; 2]>::default(),
        handshakes(client, server),
    )
}

/// Sends an RPC, which the server echoes if it gets it. Says whether the echo came back.
fn echoes(pair: &mut Pair) -> bool {
    let id = pair.client.session.send_rpc("attack at dawn").unwrap();
    pair.settle();
    if let Some(Event::Request {
        id,
        request: Request::Rpc(body),
    }) = (pair.server.events.iter()).rfind(|event| matches!(event, Event::Request { .. }))
    {
        pair.server.session.respond(*id, body.clone()).unwrap();
        pair.settle();
    }
    let outcome = Ok(Response::Rpc("attack at dawn".into()));
    (pair.client.events).contains(&Event::Completed {
        id,
        token: (),
        outcome,
    })
}

#[track_caller]
fn cause_of_close(pair: &Pair, side: Side) -> &ConnectionError {
    match pair[side].events.back() {
        Some(Event::Closed(cause)) => cause,
        last => panic!("{side:?} is still open after {last:?}"),
    }
}

/// Checks that `side` has closed with an error that holds `words`, and no secret.
#[track_caller]
fn assert_closed_with(pair: &Pair, side: Side, words: &str) {
    let cause = cause_of_close(pair, side).to_string();
    assert!(
        cause.contains(words) && !cause.contains(SECRET),
        "{side:?}: {cause}"
    );
}

#[track_caller]
fn security_error(pair: &Pair, side: Side) -> &SecurityError {
    match cause_of_close(pair, side) {
        ConnectionError::Security(error) => error,
        cause => panic!("{side:?} closed with {cause:?}"),
    }
}

/// Checks that these ends fail with no time passing, and with these words in their errors.
#[track_caller]
fn assert_incompatible(client: &Security, server: &Security, words: [&str; 2]) {
    let mut pair = pair(client, server);
    assert!(!echoes(&mut pair));
    assert_closed_with(&pair, Side::Client, words[0]);
    assert_closed_with(&pair, Side::Server, words[1]);
    let mut events = pair.server.events.iter();
    assert!(!events.any(|event| matches!(event, Event::Request { .. })));
}
