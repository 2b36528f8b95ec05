use super::MessageType;
use super::message_type::MAX_FRAME_LEN;

const MIB: usize = 1 << 20;

/// The largest frames that a decoder holds in memory, header included.
///
/// A larger one is refused from its first nine bytes. Stream data is never held, so no limit
/// applies to it. Memory grows with the bytes received, so a limit costs nothing until a peer
/// really sends that much.
///
/// ```
/// use flintwire_protocol::wire::{Decoder, Fault, FrameLimits};
///
/// let mut decoder = Decoder::new(FrameLimits::default().max_rpc_size(1024));
/// let mut start_of_a_large_rpc = b"\0\0\0\0\0\x10\0\0\x03"[..].into();
/// let error = decoder.decode(&mut start_of_a_large_rpc).unwrap_err();
/// assert!(matches!(error.fault, Fault::TooLarge { limit: 1024, .. }));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameLimits {
    rpc: usize,
    chunk: usize,
    control: usize,
}

impl FrameLimits {
    /// Accepts every frame that the wire can carry: just over 2 GiB.
    pub const MAX: Self = Self::uniform(MAX_FRAME_LEN);

    /// RPC requests and responses, one-way messages and merged-block meta.
    ///
    /// The default is 129 MiB: Spark's 128 MiB, and room for the envelope that it does not count.
    #[must_use]
    pub fn max_rpc_size(mut self, bytes: usize) -> Self {
        self.rpc = bytes.min(MAX_FRAME_LEN);
        self
    }

    /// Chunks that are taken whole; one taken piece by piece may have any size.
    ///
    /// The default is 256 MiB, since Spark fetches blocks of up to 200 MiB as one frame.
    #[must_use]
    pub fn max_chunk_size(mut self, bytes: usize) -> Self {
        self.chunk = bytes.min(MAX_FRAME_LEN);
        self
    }

    /// Frames without a body: requests for data, stream headers and failures.
    ///
    /// The default is 1 MiB, which leaves room for a long Java stack trace.
    #[must_use]
    pub fn max_control_size(mut self, bytes: usize) -> Self {
        self.control = bytes.min(MAX_FRAME_LEN);
        self
    }

    pub(crate) const fn uniform(bytes: usize) -> Self {
        Self {
            rpc: bytes,
            chunk: bytes,
            control: bytes,
        }
    }

    #[inline]
    pub(crate) fn of(&self, message_type: MessageType) -> usize {
        use MessageType::*;
        match message_type {
            RpcRequest | RpcResponse | OneWayMessage | MergedBlockMetaSuccess => self.rpc,
            ChunkFetchSuccess => self.chunk,
            _ => self.control,
        }
    }
}

impl Default for FrameLimits {
    fn default() -> Self {
        Self {
            rpc: 129 * MIB,
            chunk: 256 * MIB,
            control: MIB,
        }
    }
}
