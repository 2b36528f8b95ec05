//! Spark's AuthEngine: an X25519 exchange in which each public key is sealed under the secret.

use std::sync::Arc;

use aws_lc_rs::aead::{Aad, LessSafeKey, Nonce};
use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};
use bytes::{BufMut, Bytes};
use zeroize::Zeroizing;

use super::ctr::Ctr;
use super::gcm::{Gcm, Salts};
use super::keys::{Ephemeral, Key, hkdf};
use super::{Aes, AesMode, EngineVersion, Secret, Secrets, secret_of, unproven, wrong_secret};
use crate::connection::SecurityError;
use crate::connection::cipher::Cipher;
use crate::connection::handshake::Authenticated;
use crate::wire::{Reader, WriteField};

pub(super) struct Client {
    exchange: Exchange,
    app_id: String,
    secret: Secret,
    challenge: Bytes,
}

impl Client {
    pub(super) fn new(aes: Aes, app_id: &str, secret: Secret, ephemeral: Ephemeral) -> Self {
        let exchange = Exchange { aes, ephemeral };
        Self {
            challenge: exchange.offer(app_id, &secret, &[]),
            exchange,
            app_id: app_id.to_owned(),
            secret,
        }
    }

    pub(super) fn challenge(&self) -> Bytes {
        self.challenge.clone()
    }

    pub(super) fn finish(&self, response: &Offer<'_>) -> Result<Authenticated, SecurityError> {
        if response.app_id != self.app_id {
            return Err(unproven("the server answered for another application"));
        }
        let server_key = response.open(&self.secret, &self.challenge)?;
        let transcript = [&self.challenge, response.encoded].concat();
        let cipher = (self.exchange).cipher(&server_key, &transcript, [CLIENT_IV, SERVER_IV])?;
        Ok(response.session(cipher))
    }
}

pub(super) struct Server {
    exchange: Exchange,
    secrets: Arc<dyn Secrets>,
}

impl Server {
    pub(super) fn new(aes: Aes, secrets: Arc<dyn Secrets>, ephemeral: Ephemeral) -> Self {
        Self {
            exchange: Exchange { aes, ephemeral },
            secrets,
        }
    }

    pub(super) fn respond(
        &self,
        challenge: &Offer<'_>,
    ) -> Result<(Bytes, Authenticated), SecurityError> {
        let secret = secret_of(&*self.secrets, challenge.app_id)?;
        let client_key = challenge.open(&secret, &[])?;
        let response = (self.exchange).offer(challenge.app_id, &secret, challenge.encoded);
        let transcript = [challenge.encoded, &response].concat();
        let cipher = (self.exchange).cipher(&client_key, &transcript, [SERVER_IV, CLIENT_IV])?;
        Ok((response, challenge.session(cipher)))
    }
}

/// The peer's sealed public key: a challenge or a response. Spark calls it `AuthMessage`.
pub(super) struct Offer<'a> {
    app_id: &'a str,
    salt: &'a [u8],
    sealed: &'a [u8],
    /// The message as it was sent, without any bytes after its last field.
    encoded: &'a [u8],
}

impl<'a> Offer<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Option<Self> {
        let mut fields = Reader::new(body.strip_prefix(&[TAG])?);
        Some(Self {
            app_id: str::from_utf8(fields.bytes("app id").ok()?).ok()?,
            salt: fields.bytes("salt").ok()?,
            sealed: fields.bytes("sealed key").ok()?,
            encoded: &body[..body.len() - fields.rest().len()],
        })
    }

    fn open(&self, secret: &Secret, prior: &[u8]) -> Result<Vec<u8>, SecurityError> {
        let (key, aad) = sealing_key(secret, self.app_id, self.salt, prior);
        let opened = self.sealed.split_first_chunk().and_then(|(nonce, rest)| {
            let nonce = Nonce::assume_unique_for_key(*nonce);
            Some(
                key.open_in_place(nonce, aad, &mut rest.to_vec())
                    .ok()?
                    .to_vec(),
            )
        });
        opened.ok_or_else(|| {
            let app_id = self.app_id;
            wrong_secret(format!("the peer has another secret for {app_id}"))
        })
    }

    fn session(&self, cipher: Box<dyn Cipher>) -> Authenticated {
        Authenticated {
            app_id: self.app_id.to_owned(),
            cipher: Some(cipher),
        }
    }
}

/// One end's half of the exchange.
struct Exchange {
    aes: Aes,
    ephemeral: Ephemeral,
}

impl Exchange {
    /// `prior` is the challenge, if this is the response to one.
    fn offer(&self, app_id: &str, secret: &Secret, prior: &[u8]) -> Bytes {
        let Ephemeral { salt, nonce, .. } = self.ephemeral;
        let public_key = self.private_key().compute_public_key();
        let mut sealed = public_key.expect("X25519 cannot fail").as_ref().to_vec();
        let (key, aad) = sealing_key(secret, app_id, &salt, prior);
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), aad, &mut sealed)
            .expect("a key is far shorter than GCM allows");

        let mut offer = Vec::new();
        offer.put_u8(TAG);
        offer.put_counted(app_id);
        offer.put_counted(salt);
        offer.put_counted([&nonce[..], &sealed].concat());
        offer.into()
    }

    fn cipher(
        &self,
        peer_key: &[u8],
        transcript: &[u8],
        [outbound_iv, inbound_iv]: [&[u8]; 2],
    ) -> Result<Box<dyn Cipher>, SecurityError> {
        // The library refuses a point that makes the result zero.
        let shared = agree(
            &self.private_key(),
            UnparsedPublicKey::new(&X25519, peer_key),
            (),
            |shared| {
                shared
                    .try_into()
                    .map(Zeroizing::<[u8; 32]>::new)
                    .map_err(drop)
            },
        )
        .map_err(|()| unproven("the peer's public key is invalid"))?;

        let derive = |label| hkdf(&*shared, transcript, label);
        let key = match self.aes.version {
            EngineVersion::V1 => Key::Aes256(shared.clone()),
            EngineVersion::V2 => Key::Aes128(derive(b"derivedKey")),
        };
        Ok(match self.aes.mode {
            AesMode::Ctr => Box::new(Ctr::new(&key, *derive(outbound_iv), *derive(inbound_iv))),
            AesMode::Gcm => {
                let salts = |label| Salts(*hkdf(&*shared, transcript, label));
                Box::new(Gcm::new(key, salts(outbound_iv), salts(inbound_iv)))
            }
        })
    }

    fn private_key(&self) -> PrivateKey {
        PrivateKey::from_private_key(&X25519, &*self.ephemeral.private_key)
            .expect("any 32 bytes are an X25519 key")
    }
}

fn sealing_key(
    secret: &Secret,
    app_id: &str,
    salt: &[u8],
    prior: &[u8],
) -> (LessSafeKey, Aad<Vec<u8>>) {
    let context = [app_id.as_bytes(), salt, prior].concat();
    let key = Key::Aes128(hkdf(secret.expose(), salt, &context));
    (key.gcm(), Aad::from(context))
}

pub(super) const TAG: u8 = 0xfb;
/// Spark names both IVs as the client sees them.
const CLIENT_IV: &[u8] = b"outputIv";
const SERVER_IV: &[u8] = b"inputIv";

#[cfg(test)]
mod tests {
    use super::super::keys::Seed;
    use super::*;

    #[test]
    fn a_point_of_low_order_or_the_wrong_size_is_refused() {
        let exchange = Exchange {
            aes: Aes::default(),
            ephemeral: Seed::new([1; 32], "client").ephemeral(),
        };
        for peer_key in [&[0; 32][..], &[9; 31], &[]] {
            let refusal = exchange.cipher(peer_key, b"", [CLIENT_IV, SERVER_IV]).err();
            assert_eq!(refusal, Some(unproven("the peer's public key is invalid")));
        }
    }
}
