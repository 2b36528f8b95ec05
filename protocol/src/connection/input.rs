//! The bytes on their way in: through the cipher, if any, and into the decoder, as late as possible.

use bytes::{Buf, Bytes, BytesMut};

use super::ConnectionError;
use super::cipher::Cipher;
use crate::wire::{Decoded, Decoder, Fault, FrameLimits, RpcHead};

/// Small RPCs that arrive together are copied out together, up to this size. That saves most
/// allocations, and a body that is kept holds no more than this.
const SMALL_RPCS: usize = 1024;

pub(super) struct Input {
    /// As they came off the wire.
    raw: BytesMut,
    /// Past the cipher, and not yet decoded.
    plain: Bytes,
    /// A copy of the start of `plain`, or nothing, which the bodies of small RPCs are cut from.
    copied: Bytes,
    decoder: Decoder,
}

impl Input {
    pub(super) fn new(limits: FrameLimits) -> Self {
        Self {
            raw: BytesMut::new(),
            plain: Bytes::new(),
            copied: Bytes::new(),
            decoder: Decoder::new(limits)
                .chunks_in_pieces()
                .skipping_large_answers(),
        }
    }

    pub(super) fn push(&mut self, bytes: BytesMut) {
        match self.raw.is_empty() {
            true => self.raw = bytes,
            false => self.raw.unsplit(bytes),
        }
    }

    /// Makes input that needs no cipher ready for [`Self::peek_small_rpc`], if none is before it.
    #[inline(always)]
    pub(super) fn push_plain(&mut self, bytes: BytesMut) {
        match self.is_drained() {
            true => self.plain = bytes.freeze(),
            false => self.push(bytes),
        }
    }

    #[inline(always)]
    pub(super) fn peek_small_rpc(&self) -> Option<RpcHead> {
        (self.decoder.peek_rpc(&self.plain)).filter(|head| head.frame_len() <= SMALL_RPCS)
    }

    /// Gives the body of the frame that was [peeked](Self::peek_small_rpc) at.
    #[inline(always)]
    pub(super) fn take_small_rpc(&mut self, head: RpcHead) -> Bytes {
        if self.copied.len() < head.frame_len() {
            self.copied = Bytes::copy_from_slice(&self.plain[..self.plain.len().min(SMALL_RPCS)]);
        }
        self.decoder.skip_rpc(head);
        match self.plain.len() > head.frame_len() {
            true => self.plain.advance(head.frame_len()),
            false => self.plain = Bytes::new(),
        }
        self.copied.advance(RpcHead::LEN);
        self.copied.split_to(head.body_len)
    }

    #[inline(always)]
    pub(super) fn next(
        &mut self,
        cipher: &mut Option<Box<dyn Cipher>>,
    ) -> Result<Option<Decoded>, ConnectionError> {
        if !self.copied.is_empty() {
            self.copied = Bytes::new();
        }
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

    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        self.raw.is_empty() && self.plain.is_empty()
    }

    pub(super) fn partial_frame_len(&self) -> usize {
        self.decoder.partial_frame_len()
    }

    #[inline]
    pub(super) fn is_between_messages(&self) -> bool {
        self.decoder.is_between_messages()
    }
}
