//! Key derivation, and the random values of one connection.

use aws_lc_rs::aead::{AES_128_GCM, AES_256_GCM, LessSafeKey, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, KeyType, Salt};
use base64::prelude::{BASE64_STANDARD, Engine};
use zeroize::Zeroizing;

/// An AES key, of the size that the engine version calls for.
pub(super) enum Key {
    Aes128(Zeroizing<[u8; 16]>),
    Aes256(Zeroizing<[u8; 32]>),
}

impl Key {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Aes128(key) => &**key,
            Self::Aes256(key) => &**key,
        }
    }

    /// Another key of the same size.
    pub(super) fn derive(&self, salt: &[u8], info: &[u8]) -> Self {
        match self {
            Self::Aes128(key) => Self::Aes128(hkdf(&**key, salt, info)),
            Self::Aes256(key) => Self::Aes256(hkdf(&**key, salt, info)),
        }
    }

    pub(super) fn gcm(&self) -> LessSafeKey {
        let algorithm = match self {
            Self::Aes128(_) => &AES_128_GCM,
            Self::Aes256(_) => &AES_256_GCM,
        };
        LessSafeKey::new(UnboundKey::new(algorithm, self.bytes()).expect("the sizes match"))
    }
}

/// HKDF with SHA-256 (RFC 5869).
pub(super) fn hkdf<const N: usize>(input: &[u8], salt: &[u8], info: &[u8]) -> Zeroizing<[u8; N]> {
    struct Len(usize);

    impl KeyType for Len {
        fn len(&self) -> usize {
            self.0
        }
    }

    let mut output = Zeroizing::new([0; N]);
    Salt::new(HKDF_SHA256, salt)
        .extract(input)
        .expand(&[info], Len(N))
        .and_then(|material| material.fill(&mut *output))
        .expect("the output is far shorter than HKDF allows");
    output
}

/// The caller's randomness, stretched into every random value that one end needs.
pub(super) struct Seed {
    bytes: Zeroizing<[u8; 32]>,
    role: &'static str,
}

impl Seed {
    pub(super) fn new(bytes: [u8; 32], role: &'static str) -> Self {
        Self {
            bytes: Zeroizing::new(bytes),
            role,
        }
    }

    pub(super) fn sasl_nonce(&self) -> String {
        BASE64_STANDARD.encode(self.draw::<30>("SASL nonce"))
    }

    pub(super) fn ephemeral(&self) -> Ephemeral {
        Ephemeral {
            private_key: self.draw("private key"),
            salt: *self.draw("salt"),
            nonce: *self.draw("nonce"),
        }
    }

    fn draw<const N: usize>(&self, purpose: &str) -> Zeroizing<[u8; N]> {
        hkdf(&*self.bytes, self.role.as_bytes(), purpose.as_bytes())
    }
}

/// What one end of a key exchange chooses at random.
pub(super) struct Ephemeral {
    pub(super) private_key: Zeroizing<[u8; 32]>,
    pub(super) salt: [u8; 16],
    pub(super) nonce: [u8; 12],
}
