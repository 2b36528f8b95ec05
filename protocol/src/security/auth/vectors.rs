//! Exchanges recorded with real Spark, replayed with the random values that they used.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::{Bytes, BytesMut};
use zeroize::Zeroizing;

use super::ctr::Ctr;
use super::engine::{self, Offer};
use super::gcm::{Gcm, Salts};
use super::keys::{Ephemeral, Key};
use super::sasl::{SaslClient, SaslServer};
use super::{Aes, AesMode, EngineVersion, Secret};
use crate::connection::cipher::Cipher;
use crate::connection::handshake::{ClientStep, ClientSteps, ServerStep, ServerSteps};

#[test]
fn every_vector_holds() {
    let cases = include_str!("../../../tests/vectors/security.txt").split("\n[");
    let cases: Vec<_> = cases.skip(1).map(Case::parse).collect();
    assert_eq!(cases.len(), 28);
    for case in cases {
        println!("{}", case.name);
        match case.text("kind") {
            "password" => password(&case),
            "sasl" if case.name.ends_with("rc4") => rc4_is_refused(&case),
            "sasl" => sasl(&case),
            "engine" => engine(&case),
            "gcm-record" => gcm_record(&case),
            "gcm-open" => case.opens(&mut case.gcm(&[]), "s2c"),
            "ctr" => {
                let mut cipher = Ctr::new(&case.key(), case.array("iv"), case.array("iv"));
                case.seals(&mut cipher, "c2s");
                case.opens(&mut cipher, "c2s");
            }
            kind => panic!("unknown kind {kind}"),
        }
    }
}

fn password(case: &Case) {
    let secret = Secret::new(String::from_utf8(case.bytes("secret")).unwrap());
    assert_eq!(*super::digest::password(&secret), case.bytes("password"));
}

fn sasl(case: &Case) {
    let encrypts = case.text("qop") == "auth-conf";
    let mut client = case.sasl_client(encrypts);
    assert_eq!(client.first_request(), case.body("c2s_frame1"));
    let step = client.handle_answer(Ok(&case.body("s2c_frame1")));
    assert!(matches!(step, Ok(ClientStep::Ask(proof)) if proof == case.body("c2s_frame2")));
    let mut forged = case.body("s2c_frame2");
    forged[10] ^= 1;
    assert!(client.handle_answer(Ok(&forged)).is_err());
    let Ok(ClientStep::Done(client)) = client.handle_answer(Ok(&case.body("s2c_frame2"))) else {
        panic!("the server was refused");
    };

    let ServerStep::Done(proof, server) = case.sasl_server_verdict(encrypts) else {
        panic!("the client was refused");
    };
    assert_eq!(proof, case.body("s2c_frame2"));
    assert_eq!(server.app_id, case.text("app_id"));

    for (session, sent, received) in [(client, "c2s", "s2c"), (server, "s2c", "c2s")] {
        assert_eq!(session.cipher.is_some(), encrypts);
        if let Some(mut cipher) = session.cipher {
            case.seals(&mut *cipher, sent);
            case.opens(&mut *cipher, received);
        }
    }
    if !encrypts {
        let step = case.sasl_server_verdict(true);
        assert!(
            matches!(step, ServerStep::Reject(text, _) if text.contains("serverAlwaysEncrypt"))
        );
    }
}

fn rc4_is_refused(case: &Case) {
    let step = case.sasl_server_verdict(false);
    assert!(matches!(step, ServerStep::Reject(text, _) if text.contains("3DES")));

    for removed in ["3des,", "auth-conf,"] {
        let challenge = case.text("challenge").replace(removed, "");
        let step = case
            .sasl_client(true)
            .handle_answer(Ok(challenge.as_bytes()));
        assert!(matches!(step, Err(error) if error.to_string().contains("3DES")));
    }
}

fn engine(case: &Case) {
    let mode = match case.text("cipher") {
        "ctr" => AesMode::Ctr,
        _ => AesMode::Gcm,
    };
    let version = match case.int("version") {
        1 => EngineVersion::V1,
        _ => EngineVersion::V2,
    };
    let aes = Aes::new(mode, version);
    let (challenge, response) = (case.body("c2s_frame1"), case.body("s2c_frame1"));
    // Bytes after the last field enter no hash.
    let padded = |offer: &[u8]| [offer, b"padding"].concat();

    let seals = |cipher: &mut dyn Cipher, direction| match mode {
        AesMode::Ctr => case.seals(cipher, direction),
        AesMode::Gcm => {
            for (plain, wire) in case.messages(direction) {
                assert_eq!(seal(&mut case.gcm(&wire), &plain), wire);
            }
        }
    };

    let ephemeral = case.ephemeral("client");
    let client = engine::Client::new(aes, case.text("app_id"), case.secret(), ephemeral);
    assert_eq!(client.challenge(), challenge);
    let session = client.finish(&Offer::parse(&padded(&response)).unwrap());
    let mut cipher = session.unwrap().cipher.unwrap();
    case.opens(&mut *cipher, "s2c");
    seals(&mut *cipher, "c2s");

    if case.fields.contains_key("server_private") {
        let ephemeral = case.ephemeral("server");
        let server = engine::Server::new(aes, Arc::new(case.secret()), ephemeral);
        let answer = server.respond(&Offer::parse(&padded(&challenge)).unwrap());
        let (ours, session) = answer.unwrap();
        assert_eq!(ours, response);
        let mut cipher = session.cipher.unwrap();
        case.opens(&mut *cipher, "c2s");
        seals(&mut *cipher, "s2c");
    }
}

fn gcm_record(case: &Case) {
    let mut plain = case.bytes("plain_head");
    plain.extend((0..=250).cycle().take(case.int("plain_len") - plain.len()));
    let record = seal(&mut case.gcm(&case.bytes("record_head")), &plain);
    assert_eq!(record.len(), case.int("record_len"));
    assert_eq!(
        digest(&SHA256, &record).as_ref(),
        case.bytes("record_sha256")
    );
    assert_eq!(open(&mut case.gcm(&[]), &record), plain);
}

fn seal(cipher: &mut dyn Cipher, plain: &[u8]) -> Vec<u8> {
    let mut wire = Vec::new();
    let plain = Bytes::copy_from_slice(plain);
    cipher
        .encrypt(plain, &mut |piece| wire.extend(piece))
        .unwrap();
    wire
}

fn open(cipher: &mut dyn Cipher, wire: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    for mut input in wire.chunks(7).map(BytesMut::from) {
        while let Some(piece) = cipher.decrypt(&mut input).unwrap() {
            plain.extend(piece);
        }
    }
    assert!(!cipher.is_mid_record());
    plain
}

struct Case {
    name: &'static str,
    fields: HashMap<&'static str, &'static str>,
}

impl Case {
    fn parse(text: &'static str) -> Self {
        let (name, lines) = text.split_once(']').unwrap();
        let lines = lines.lines().filter(|line| !line.starts_with('#'));
        let fields = lines.filter_map(|line| line.split_once(" = ")).collect();
        Self { name, fields }
    }

    fn text(&self, key: &str) -> &'static str {
        self.fields[&*format!("{key}.text")]
    }

    fn int(&self, key: &str) -> usize {
        self.fields[&*format!("{key}.int")].parse().unwrap()
    }

    fn bytes(&self, key: &str) -> Vec<u8> {
        hex::decode(self.fields[key]).unwrap()
    }

    fn array<const N: usize>(&self, key: &str) -> [u8; N] {
        self.bytes(key).try_into().unwrap()
    }

    /// The body of an RPC frame.
    fn body(&self, key: &str) -> Vec<u8> {
        self.bytes(key).split_off(21)
    }

    fn secret(&self) -> Secret {
        Secret::new(self.text("secret"))
    }

    fn key(&self) -> Key {
        match self.bytes("key").len() {
            16 => Key::Aes128(Zeroizing::new(self.array("key"))),
            _ => Key::Aes256(Zeroizing::new(self.array("key"))),
        }
    }

    /// A cipher whose first salt is that of `record`.
    fn gcm(&self, record: &[u8]) -> Gcm {
        let salt = std::array::from_fn(|i| record.get(9 + i).copied().unwrap_or_default());
        Gcm::new(self.key(), Salts(salt), Salts([0; _]))
    }

    fn ephemeral(&self, role: &str) -> Ephemeral {
        Ephemeral {
            private_key: Zeroizing::new(self.array(&format!("{role}_private"))),
            salt: self.array(&format!("{role}_salt")),
            nonce: self.array(&format!("{role}_nonce")),
        }
    }

    fn sasl_client(&self, always_encrypts: bool) -> SaslClient {
        let nonce = self.text("cnonce").into();
        SaslClient::new(self.text("app_id"), self.secret(), nonce, always_encrypts)
    }

    fn sasl_server_verdict(&self, always_encrypts: bool) -> ServerStep {
        let nonce = self.text("nonce").into();
        let mut server = SaslServer::new(Arc::new(self.secret()), nonce, always_encrypts);
        let mut expected = self.text("challenge").replace(",rc4,des,rc4-56,rc4-40", "");
        if always_encrypts {
            expected = expected.replace("auth-conf,auth", "auth-conf");
        }
        let step = server.handle_request(&self.body("c2s_frame1"));
        assert!(matches!(step, ServerStep::Reply(challenge) if challenge == expected));
        server.handle_request(&self.body("c2s_frame2"))
    }

    /// The plaintext and ciphertext of each message in one direction.
    fn messages(&self, direction: &str) -> Vec<(Vec<u8>, Vec<u8>)> {
        let key = |form, n| format!("{direction}_{form}{n}");
        let messages: Vec<_> = (1..)
            .take_while(|&n| self.fields.contains_key(&*key("wire", n)))
            .map(|n| (self.bytes(&key("plain", n)), self.bytes(&key("wire", n))))
            .collect();
        assert!(!messages.is_empty());
        messages
    }

    fn seals(&self, cipher: &mut dyn Cipher, direction: &str) {
        for (plain, wire) in self.messages(direction) {
            assert_eq!(seal(cipher, &plain), wire);
        }
    }

    fn opens(&self, cipher: &mut dyn Cipher, direction: &str) {
        for (plain, wire) in self.messages(direction) {
            assert_eq!(open(cipher, &wire), plain);
        }
    }
}
