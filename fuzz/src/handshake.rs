//! A client and a server shake hands, in any pairing of modes, over a link that edits their bytes.

use arbitrary::{Arbitrary, Unstructured};
use flintwire_protocol::security::{Aes, AesMode, EngineVersion, SaslEncryption, Secret, Security};
use flintwire_sim::{Calls, Event, Pair, Side};

use crate::gcm_records::{Edit, secured_pair};

/// Panics if an end believes a peer that has another secret, or hands out a message before it is
/// established.
pub fn run(input: &[u8]) {
    let Ok(case) = Case::arbitrary_take_rest(Unstructured::new(input)) else {
        return;
    };
    let server_secret = if case.same_secret { "one" } else { "other" };
    let mut pair = secured_pair(&case.client.with("one"), &case.server.with(server_secret));
    pair.client.session.send_rpc("hello").expect("room");
    for round in 0..8 {
        let side = Side::BOTH[round % 2];
        while pair.step(side) {}
        for (_, edit) in (case.edits.iter()).filter(|(at, _)| usize::from(at % 8) == round) {
            edit.apply(&mut pair[side].wire);
            if case.mends_lengths {
                mend_lengths(&mut pair[side].wire);
            }
        }
    }
    pair.settle();
    Side::BOTH
        .into_iter()
        .for_each(|side| check(&pair, side, case.same_secret));
}

#[derive(Arbitrary)]
struct Case {
    client: Mode,
    server: Mode,
    same_secret: bool,
    mends_lengths: bool,
    edits: Vec<(u8, Edit)>,
}

#[derive(Arbitrary)]
enum Mode {
    Sasl,
    SaslEncryption,
    AesOrSaslEncryption,
    Aes { gcm: bool, v2: bool, required: bool },
}

impl Mode {
    fn with(&self, secret: &str) -> Security {
        let secret = Secret::new(secret);
        let encrypted = |mode: Security| {
            (mode.with_sasl_encryption(SaslEncryption::Always)).expect("it has a secret")
        };
        match *self {
            Self::SaslEncryption => encrypted(Security::sasl(secret)),
            Self::AesOrSaslEncryption => encrypted(Security::aes(secret, Aes::default())),
            Self::Sasl => Security::sasl(secret),
            Self::Aes { gcm, v2, required } => {
                let mode = [AesMode::Ctr, AesMode::Gcm][usize::from(gcm)];
                let version = [EngineVersion::V1, EngineVersion::V2][usize::from(v2)];
                Security::aes(secret, Aes::new(mode, version).require_encryption(required))
            }
        }
    }
}

/// Makes `wire` one RPC frame again, so that an edit gets past the decoder.
fn mend_lengths(wire: &mut [u8]) {
    let frame_len = wire.len();
    if let Some((head, body)) = wire.split_first_chunk_mut::<21>() {
        head[..8].copy_from_slice(&(frame_len as u64).to_be_bytes());
        head[17..].copy_from_slice(&(body.len() as u32).to_be_bytes());
    }
}

fn check(pair: &Pair, side: Side, same_secret: bool) {
    let end = &pair[side];
    if end.events.front() == Some(&Event::Established) {
        return assert!(same_secret, "{side:?} believed a stranger");
    }
    assert_eq!(end.session.app_id(), None);
    for event in &end.events {
        assert!(
            matches!(
                event,
                Event::Closed(_)
                    | Event::Completed {
                        outcome: Err(_),
                        ..
                    }
            ),
            "{side:?} was handed {event:?}"
        );
    }
}

#[test]
fn seeds() {
    crate::replay_seeds("handshake", run);
}
