//! The bytes on their way in: through the cipher, if any, and into the decoder, as late as possible.

use bytes::{Bytes, BytesMut};

use super::ConnectionError;
use super::cipher::Cipher;
use crate::wire::{Decoded, Decoder, Fault, FrameLimits};

pub(super) struct Input {
    /// As they came off the wire.
    raw: BytesMut,
    /// Past the cipher, and not yet decoded.
    plain: Bytes,
    decoder: Decoder,
}

impl Input {
    pub(super) fn new(limits: FrameLimits) -> Self {
        Self {
            raw: BytesMut::new(),
            plain: Bytes::new(),
            decoder: Decoder::new(limits)
                .chunks_in_pieces()
                .skipping_large_answers(),
        }
    }

    pub(super) fn push(&mut self, bytes: BytesMut) {
        self.raw.unsplit(bytes);
    }

    #[inline(always)]
    pub(super) fn next(
        &mut self,
        cipher: &mut Option<Box<dyn Cipher>>,
    ) -> Result<Option<Decoded>, ConnectionError> {
        loop {
            if let Some(decoded) = self
                .decoder
                .decode(&mut self.plain)
                .map_err(ConnectionError::Decode)?
            {
                if self.plain.is_empty() {
                    self.plain = Bytes::new();
                }
                return Ok(Some(decoded));
            }
            let plain = match cipher {
                Some(cipher) => cipher.decrypt(&mut self.raw)?,
                None if self.raw.is_empty() => None,
                None => Some(std::mem::take(&mut self.raw).freeze()),
            };
            let Some(plain) = plain else {
                // Even empty, these would keep the caller's read buffer alive.
                self.discard();
                return Ok(None);
            };
            self.plain = plain;
        }
    }

    /// Takes everything after the frame just decoded for ciphertext.
    pub(super) fn rewind_for_cipher(&mut self) {
        let mut raw = BytesMut::from(std::mem::take(&mut self.plain));
        raw.unsplit(std::mem::take(&mut self.raw));
        self.raw = raw;
    }

    /// Why the connection ended, given that the input has.
    pub(super) fn explain_end(&self, cipher: Option<&dyn Cipher>) -> ConnectionError {
        match self.decoder.finish() {
            Err(error) if matches!(error.fault, Fault::Foreign(_)) => {
                ConnectionError::Decode(error)
            }
            _ if cipher.is_some_and(|cipher| cipher.is_mid_record()) => ConnectionError::Truncated,
            Err(_) => ConnectionError::Truncated,
            Ok(()) => ConnectionError::PeerClosed,
        }
    }

    pub(super) fn set_limits(&mut self, limits: FrameLimits) {
        self.decoder.set_limits(limits);
    }

    fn discard(&mut self) {
        self.raw = BytesMut::new();
        self.plain = Bytes::new();
    }

    pub(super) fn is_drained(&self) -> bool {
        self.raw.is_empty() && self.plain.is_empty()
    }

    pub(super) fn partial_frame_len(&self) -> usize {
        self.decoder.partial_frame_len()
    }

    pub(super) fn is_between_messages(&self) -> bool {
        self.decoder.is_between_messages()
    }
}
