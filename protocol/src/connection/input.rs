//! The bytes on their way in: through the cipher, if any, and into the decoder, as late as possible.

use bytes::{Buf, Bytes, BytesMut};

use super::ConnectionError;
use super::cipher::Cipher;
use crate::wire::{Decoded, Decoder, Fault, FrameLimits, RpcHead};

/// Small RPCs that arrive together are copied out together, up to this size. That saves most
/// allocations, and a body that is kept holds no more than this.
const SMALL: usize = 1024;

/// The stages are in the order in which their bytes are decoded.
pub(super) struct Input {
    decoder: Decoder,
    /// A copy of up to [`SMALL`] bytes, which the bodies of small RPCs are cut from.
    small: Bytes,
    /// Past the cipher.
    plain: Bytes,
    /// As they came off the wire.
    raw: BytesMut,
}

impl Input {
    pub(super) fn new(limits: FrameLimits) -> Self {
        Self {
            raw: BytesMut::new(),
            plain: Bytes::new(),
            small: Bytes::new(),
            decoder: Decoder::new(limits)
                .chunks_in_pieces()
                .skipping_large_answers(),
        }
    }

    pub(super) fn push(&mut self, bytes: BytesMut) {
        self.raw.unsplit(bytes);
    }

    /// For input that no cipher applies to, or ever will.
    #[inline(always)]
    pub(super) fn push_plain(&mut self, bytes: impl Into<BytesMut> + AsRef<[u8]>) {
        match self.is_drained() && bytes.as_ref().len() <= SMALL {
            true => self.small = Bytes::copy_from_slice(bytes.as_ref()),
            false => self.push(bytes.into()),
        }
    }

    /// The head of the next frame, if that is a small RPC or its response, and has wholly arrived.
    /// The frame is then at the start of `small`.
    #[inline(always)]
    pub(super) fn ready_small_rpc(&mut self) -> Option<RpcHead> {
        if self.small.is_empty() {
            self.decoder.peek_rpc(&self.plain)?;
            self.copy_small_rpcs();
        }
        self.decoder.peek_rpc(&self.small)
    }

    /// Gives the body of the frame that is [ready](Self::ready_small_rpc).
    #[inline(always)]
    pub(super) fn take_small_rpc(&mut self, head: RpcHead) -> Bytes {
        self.decoder.skip_rpc(head);
        self.small.advance(RpcHead::LEN);
        self.small.split_to(head.body_len)
    }

    fn copy_small_rpcs(&mut self) {
        let (front, mut len) = (&self.plain[..self.plain.len().min(SMALL)], 0);
        while let Some(head) = self.decoder.peek_rpc(&front[len..]) {
            len += head.frame_len();
        }
        self.small = Bytes::copy_from_slice(&front[..len]);
        self.plain.advance(len);
        release_if_empty(&mut self.plain);
    }

    #[inline(always)]
    pub(super) fn next(
        &mut self,
        cipher: &mut Option<Box<dyn Cipher>>,
    ) -> Result<Option<Decoded>, ConnectionError> {
        loop {
            let input = match self.small.is_empty() {
                true => &mut self.plain,
                false => &mut self.small,
            };
            let decoded = (self.decoder.decode(input)).map_err(ConnectionError::Decode)?;
            release_if_empty(input);
            if decoded.is_some() {
                return Ok(decoded);
            } else if !self.plain.is_empty() {
                continue;
            }
            let plain = match cipher {
                Some(cipher) => cipher.decrypt(&mut self.raw)?,
                None if self.raw.is_empty() => None,
                None => Some(std::mem::take(&mut self.raw).freeze()),
            };
            let Some(plain) = plain else {
                // Even empty, it would keep the caller's read buffer alive.
                self.raw = BytesMut::new();
                return Ok(None);
            };
            self.plain = plain;
        }
    }

    /// Takes everything after the frame just decoded for ciphertext. That is during the handshake,
    /// before `small` is ever used.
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

    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        (self.raw.len() | self.plain.len() | self.small.len()) == 0
    }

    pub(super) fn partial_frame_len(&self) -> usize {
        self.decoder.partial_frame_len()
    }

    #[inline]
    pub(super) fn is_between_messages(&self) -> bool {
        self.decoder.is_between_messages()
    }
}

/// An empty slice still keeps its buffer alive.
#[inline(always)]
fn release_if_empty(bytes: &mut Bytes) {
    if bytes.is_empty() {
        *bytes = Bytes::new();
    }
}
