//! The tokens and hashes of DIGEST-MD5 (RFC 2831), with the values that Spark fixes.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use zeroize::Zeroizing;

use super::Secret;

pub(super) const REALM: &str = "default";
pub(super) const URI: &str = "null/default";
/// There is no second authentication on a connection.
pub(super) const NONCE_COUNT: &str = "00000001";
/// The quality of protection that authenticates, and leaves the traffic plaintext.
pub(super) const QOP_PLAIN: &str = "auth";
/// The quality of protection that also encrypts.
pub(super) const QOP_ENCRYPTED: &str = "auth-conf";
pub(super) const CIPHER: &str = "3des";

/// What both ends derive from the secret and the two nonces.
pub(super) struct Exchange {
    /// What each end sends to show that it knows the secret.
    pub(super) client_proof: Proof,
    pub(super) server_proof: Proof,
    /// The RFC's `H(A1)`, if a cipher is to be keyed with it.
    session_key: Option<Zeroizing<[u8; 16]>>,
}

impl Exchange {
    pub(super) fn new(
        user: &str,
        secret: &Secret,
        nonce: &str,
        client_nonce: &str,
        encrypts: bool,
    ) -> Self {
        let (nonce, client_nonce) = (nonce.as_bytes(), client_nonce.as_bytes());
        let credentials = md5(&[user.as_bytes(), REALM.as_bytes(), &password(secret)]);
        let session_key = md5(&[&*credentials, nonce, client_nonce]);
        let proof = |method: &[u8]| {
            let (qop, request) = match encrypts {
                true => (
                    QOP_ENCRYPTED,
                    hex_md5(&[method, URI.as_bytes(), &[b'0'; 32]]),
                ),
                false => (QOP_PLAIN, hex_md5(&[method, URI.as_bytes()])),
            };
            Proof(hex_md5(&[
                Zeroizing::new(hex::encode(&session_key)).as_bytes(),
                nonce,
                NONCE_COUNT.as_bytes(),
                client_nonce,
                qop.as_bytes(),
                request.as_bytes(),
            ]))
        };
        Self {
            client_proof: proof(b"AUTHENTICATE"),
            server_proof: proof(b""),
            session_key: encrypts.then_some(session_key),
        }
    }

    /// The keys of what the client sends and of what the server sends, if the two encrypt.
    pub(super) fn keys(&self) -> Option<[DirectionKeys; 2]> {
        let session = Md5::new_with_prefix(self.session_key.as_ref()?);
        let key = |label| Zeroizing::new(session.clone().chain_update(label).finalize().into());
        Some(
            ["client-to-server", "server-to-client"].map(|way| DirectionKeys {
                signing: key(format!(
                    "Digest session key to {way} signing key magic constant"
                )),
                sealing: key(format!("Digest H(A1) to {way} sealing key magic constant")),
            }),
        )
    }
}

pub(super) struct DirectionKeys {
    pub(super) signing: Zeroizing<[u8; 16]>,
    pub(super) sealing: Zeroizing<[u8; 16]>,
}

pub(super) struct Proof(Zeroizing<String>);

impl Proof {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn matches(&self, claimed: &str) -> bool {
        verify_slices_are_equal(self.0.as_bytes(), claimed.as_bytes()).is_ok()
    }
}

/// Spark's password is the secret in base64, in lines of 76 characters.
pub(super) fn password(secret: &Secret) -> Zeroizing<Vec<u8>> {
    let encoded = Zeroizing::new(BASE64_STANDARD.encode(secret.expose()));
    let lines: Vec<_> = encoded.as_bytes().chunks(76).collect();
    Zeroizing::new(lines.join(&b'\n'))
}

/// The hash of `fields` with colons between them.
fn md5(fields: &[&[u8]]) -> Zeroizing<[u8; 16]> {
    Zeroizing::new(Md5::digest(Zeroizing::new(fields.join(&b':'))).into())
}

fn hex_md5(fields: &[&[u8]]) -> Zeroizing<String> {
    Zeroizing::new(hex::encode(md5(fields)))
}

/// A list of `key=value` and `key="value"`, separated by commas.
pub(super) struct Token<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Token<'a> {
    /// Spark sends no escapes. Refusing them, and stray quotes, makes any value safe to quote.
    pub(super) fn parse(token: &'a [u8]) -> Option<Self> {
        let mut quoted = false;
        let directives = str::from_utf8(token).ok()?.split(|c| {
            quoted ^= c == '"';
            c == ',' && !quoted
        });
        directives
            .map(|directive| {
                let (key, value) = directive.split_once('=')?;
                let value = match value.trim().strip_prefix('"') {
                    Some(rest) => rest.strip_suffix('"')?,
                    None => value.trim(),
                };
                (!value.contains(['"', '\\'])).then_some((key.trim(), value))
            })
            .collect::<Option<_>>()
            .map(Self)
    }

    pub(super) fn get(&self, key: &str) -> Option<&'a str> {
        let (_, value) = self.0.iter().find(|(k, _)| k.eq_ignore_ascii_case(key))?;
        Some(value)
    }

    /// Whether the sender will do without a SASL cipher.
    pub(super) fn allows_plaintext(&self) -> bool {
        self.get("qop").is_none() || self.lists("qop", QOP_PLAIN)
    }

    pub(super) fn allows_3des(&self) -> bool {
        self.lists("qop", QOP_ENCRYPTED) && self.lists("cipher", CIPHER)
    }

    fn lists(&self, key: &str, wanted: &str) -> bool {
        (self.get(key)).is_some_and(|list| list.split(',').any(|option| option.trim() == wanted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_values_hold_commas_and_equals_signs() {
        let token = Token::parse(br#"a="x,y=", B = z ,c="""#).unwrap();
        let values = ["a", "b", "c", "d"].map(|key| token.get(key));
        assert_eq!(values, [Some("x,y="), Some("z"), Some(""), None]);
    }

    #[test]
    fn malformed_tokens_are_refused() {
        for token in [
            &b""[..],
            b"a",
            b"a=\"",
            b"a=\"x",
            b"a=x\"",
            b"a=\"\\\"\"",
            b"a=\xff",
        ] {
            assert!(Token::parse(token).is_none(), "{token:?}");
        }
    }
}
