//! What a session needs from a cipher. The session decides at which byte one starts; the `security`
//! module implements them.

use bytes::{Bytes, BytesMut};

use super::SecurityError;

/// Fewer bytes are cheaper to copy next to their neighbours than to write as a segment of their own.
pub(crate) const COPY_BELOW: usize = 8 * 1024;

/// A transformation of the whole byte stream, in both directions.
pub(crate) trait Cipher: Send {
    /// Gives `emit` the wire form of `plaintext`, which is about 256 KiB at most and never empty. It is
    /// encrypted in place where possible.
    fn encrypt(
        &mut self,
        plaintext: Bytes,
        emit: &mut dyn FnMut(Bytes),
    ) -> Result<(), SecurityError>;

    /// Takes bytes off the front of `input` and yields the next piece of plaintext, decrypted in
    /// place where possible. `None` means that all of `input` has been taken and more is needed.
    /// It takes nothing past the record that it yields, since another cipher may start there.
    fn decrypt(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, SecurityError>;

    /// Whether part of a record has been taken and not yet yielded.
    fn is_mid_record(&self) -> bool {
        false
    }

    /// How many bytes it holds of a record whose size the peer chose.
    fn partial_record_len(&self) -> usize {
        0
    }

    /// Whether this is SASL's 3DES.
    fn is_sasl(&self) -> bool {
        false
    }

    /// Whether the cipher is still agreeing on its keys, and so cannot encrypt.
    fn is_handshaking(&self) -> bool {
        false
    }

    /// Appends what the cipher sends by itself: its own handshake, or an alert.
    fn flush(&mut self, _out: &mut BytesMut) {}

    /// Queues a closing alert for [`Self::flush`], if the cipher has one. It may be called again.
    fn close(&mut self) {}
}

/// TLS records inside AES, which is how Spark stacks the two when both are on.
pub(super) struct Layered {
    upper: Box<dyn Cipher>,
    /// Next to the socket. It has no handshake or closing alert of its own.
    lower: Box<dyn Cipher>,
    /// Input that has passed the lower cipher, and not yet the upper one.
    between: BytesMut,
    /// From encrypting in `flush`, which cannot report it.
    failure: Option<SecurityError>,
}

impl Layered {
    pub(super) fn new(upper: Box<dyn Cipher>, lower: Box<dyn Cipher>) -> Self {
        let failure = None;
        Self {
            upper,
            lower,
            between: BytesMut::new(),
            failure,
        }
    }
}

impl Cipher for Layered {
    fn encrypt(
        &mut self,
        plaintext: Bytes,
        emit: &mut dyn FnMut(Bytes),
    ) -> Result<(), SecurityError> {
        self.upper.encrypt(plaintext, &mut |records| {
            if self.failure.is_none() {
                self.failure = self.lower.encrypt(records, emit).err();
            }
        })?;
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn decrypt(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, SecurityError> {
        loop {
            if let Some(plaintext) = self.upper.decrypt(&mut self.between)? {
                return Ok(Some(plaintext));
            }
            self.between = self.lower.decrypt(input)?.unwrap_or_default().into();
            if self.between.is_empty() && input.is_empty() {
                return Ok(None);
            }
        }
    }

    fn is_mid_record(&self) -> bool {
        self.upper.is_mid_record() || !self.between.is_empty() || self.lower.is_mid_record()
    }

    fn partial_record_len(&self) -> usize {
        self.lower.partial_record_len()
    }

    fn is_sasl(&self) -> bool {
        self.lower.is_sasl()
    }

    fn flush(&mut self, out: &mut BytesMut) {
        let mut records = BytesMut::new();
        self.upper.flush(&mut records);
        if !records.is_empty() && self.failure.is_none() {
            let emit = &mut |piece: Bytes| out.extend_from_slice(&piece);
            self.failure = self.lower.encrypt(records.freeze(), emit).err();
        }
    }

    fn close(&mut self) {
        self.upper.close();
    }
}
