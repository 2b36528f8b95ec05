//! The reader of AES-GCM records, given real ones that have been edited and cut into pieces.

use arbitrary::{Arbitrary, Unstructured};
use bytes::{Bytes, BytesMut};
use flintwire_protocol::security::{Aes, AesMode, EngineVersion, Secret, Security};
use flintwire_sim::{Calls, Event, Pair, Side, cut, one_ways, pattern};

/// Panics unless the messages that arrive are the first ones that were sent, all of them if nothing
/// was edited, and the same however the bytes are cut.
pub fn run(input: &[u8]) {
    let Ok(case) = Case::arbitrary_take_rest(Unstructured::new(input)) else {
        return;
    };
    let lens = case
        .lens
        .iter()
        .map(|&(len, scale)| usize::from(len) << (scale % 10));
    let sent: Vec<_> = lens.enumerate().map(|(i, len)| pattern(i, len)).collect();
    let whole = case.deliver(&sent, &[]);
    assert!(
        whole == case.deliver(&sent, &case.cuts),
        "cutting changed the outcome"
    );

    let arrived = one_ways(&whole);
    assert!(sent.starts_with(&arrived), "a forged message arrived");
    assert!(
        !case.edits.is_empty() || arrived == sent,
        "a message is lost"
    );
}

#[derive(Arbitrary)]
struct Case {
    v2: bool,
    lens: [(u8, u8); 3],
    cuts: [u16; 6],
    edits: Vec<Edit>,
}

impl Case {
    fn deliver(&self, messages: &[Bytes], cuts: &[u16]) -> Vec<Event> {
        let version = [EngineVersion::V1, EngineVersion::V2][usize::from(self.v2)];
        let security = Security::aes(Secret::new("secret"), Aes::new(AesMode::Gcm, version));
        let mut pair = secured_pair(&security, &security);
        pair.link_size = usize::MAX;
        pair.settle();
        for message in messages {
            (pair.client.session.send_one_way(message.clone())).expect("room");
            while pair.write(Side::Client, usize::MAX, true) {}
        }
        for edit in self.edits.iter().take(8) {
            edit.apply(&mut pair.client.wire);
        }
        for piece in cut(&pair.client.wire, cuts.iter().map(|&len| len.into())) {
            pair.server.session.handle_input(piece, pair.now);
            pair.poll(Side::Server, usize::MAX);
        }
        pair.server.session.handle_eof();
        pair.poll(Side::Server, usize::MAX);
        pair.server.events.into()
    }
}

/// What someone on the path can do. Positions wrap around.
#[derive(Arbitrary)]
pub(crate) enum Edit {
    Flip { at: u32, bits: u8 },
    Replace { at: u32, len: u16, with: Vec<u8> },
    Repeat { at: u32, len: u16 },
}

impl Edit {
    pub(crate) fn apply(&self, wire: &mut BytesMut) {
        let (Self::Flip { at, .. } | Self::Replace { at, .. } | Self::Repeat { at, .. }) = *self;
        let mut rest = &wire.split_off(at as usize % (wire.len() + 1))[..];
        match self {
            Self::Flip { bits, .. } => wire.extend(rest.split_off_first().map(|byte| byte ^ bits)),
            Self::Replace { len, with, .. } => {
                wire.extend_from_slice(with);
                rest = rest.get(usize::from(*len)..).unwrap_or_default();
            }
            Self::Repeat { len, .. } => {
                wire.extend_from_slice(rest.get(..usize::from(*len)).unwrap_or(rest));
            }
        }
        wire.extend_from_slice(rest);
    }
}

/// With fixed seeds, so that an input always does the same.
pub(crate) fn secured_pair(client: &Security, server: &Security) -> Pair {
    let handshakes = [client.client("localhost", [1; 32]), server.server([2; 32])];
    Pair::secured(
        Default::default(),
        handshakes.map(|made| made.expect("valid settings")),
    )
}

#[test]
fn seeds() {
    crate::replay_seeds("gcm_records", run);
}
