//! What can be done to a pair. Any bytes are a script, so one definition serves both the property
//! tests and the fuzzer.
#![expect(
    missing_docs,
    reason = "most variants are named after the call they make"
)]

use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use flintwire_protocol::connection::ConnectionConfig;
use flintwire_protocol::wire::{ChunkId, Message};

use crate::{Side, encode, pattern};

pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// Settings for a pair, and the calls to make on it.
#[derive(Debug, Clone, Default)]
pub struct Script {
    pub limits: Limits,
    pub ops: Vec<Op>,
}

/// Limits low enough to be reached; `None` is the default.
#[derive(Debug, Clone, Copy, Default, Arbitrary)]
pub struct Limits {
    pub concurrent_chunks: Option<u8>,
    pub link_size: Option<u8>,
    pub send_buffer: Option<u8>,
    pub outstanding_requests: Option<u8>,
    pub pending_requests: Option<u8>,
    pub pending_bytes: Option<u8>,
    /// The client's alone: two ends that are both at this cap may deadlock, which a duel covers.
    pub parked_bytes: Option<u8>,
    pub idle_timeout: bool,
}

/// One call at one end. A `u8` that picks a request counts back from the latest.
#[derive(Debug, Clone, Arbitrary)]
pub enum Op {
    Ask(Side, Ask, Size),
    /// The same request several times over.
    Burst(Side, Ask, Size, u8),
    Answer(Side, u8, Answer, Size),
    AnswerAll(Side, Answer, Size),
    Cancel(Side, u8),
    Deadline(Side, u8, u8),
    /// Whether to leave one-way messages unfinished, which holds back the peer.
    HoldOneWays(Side, bool),
    Write {
        side: Side,
        max: Size,
        direct: bool,
    },
    Read(Side, Size),
    Poll(Side, u8),
    Step(Side),
    Settle,
    Wait(u8),
    Mishap(Side, Mishap),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Arbitrary)]
pub enum Ask {
    Rpc,
    OneWay,
    Chunk,
    ChunkInPieces,
    Stream,
    Upload,
    UploadPayload,
    MergedBlockMeta,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Arbitrary)]
pub enum Answer {
    Bytes,
    Payload,
    Failure,
    WrongKind,
}

/// Something after which the connection need not survive.
#[derive(Debug, Clone, Arbitrary)]
pub enum Mishap {
    Close,
    FailPayload,
    /// The link breaks once this end has written so many more bytes.
    BreakAfter(u16),
    /// Bytes go on the link behind this end's back.
    Forge(Forgery),
}

/// What a misbehaving peer sends. Its small ids often match a real request.
#[derive(Debug, Clone, Arbitrary)]
pub enum Forgery {
    RpcResponse(u8),
    RpcFailure(u8),
    MergedBlockMeta(u8),
    Chunk(u8, Size),
    ChunkFailure(u8),
    /// A header, and data that need not be as long as it says.
    Stream {
        name: u8,
        announced: u8,
        sent: u8,
    },
    StreamFailure(u8),
    RpcRequest(u8),
    Upload {
        announced: u8,
        sent: u8,
    },
    Garbage([u8; 9], u8),
}

/// A length: mostly tiny, at times past the sizes at which the connection stops copying (8 and
/// 16 KiB) or cuts a batch (256 KiB).
#[derive(Debug, Clone, Copy, Arbitrary)]
pub struct Size(pub u8);

impl Script {
    /// The script that `bytes` spell. About five bytes make one call.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let input = &mut Unstructured::new(bytes);
        let limits = input.arbitrary().unwrap_or_default();
        let ops = std::iter::from_fn(|| match input.is_empty() {
            true => None,
            false => input.arbitrary().ok(),
        });
        let ops = ops.take(256).collect();
        Self { limits, ops }
    }

    /// Keeps only the mishaps that `keep` accepts.
    #[must_use]
    pub fn with_mishaps(mut self, keep: impl Fn(&Mishap) -> bool) -> Self {
        self.ops.retain(|op| match op {
            Op::Mishap(_, mishap) => keep(mishap),
            _ => true,
        });
        self
    }
}

impl Limits {
    pub(crate) fn config(&self, side: Side) -> ConnectionConfig {
        type Setter = fn(ConnectionConfig, usize) -> ConnectionConfig;
        let count = |limit: Option<u8>| limit.map(|count| count % 8);
        let parked_bytes = self.parked_bytes.filter(|_| side == Side::Client);
        let limits: [(_, Setter); 6] = [
            (
                count(self.concurrent_chunks),
                ConnectionConfig::max_concurrent_chunks,
            ),
            (self.send_buffer, ConnectionConfig::send_buffer),
            (
                count(self.outstanding_requests),
                ConnectionConfig::max_outstanding_requests,
            ),
            (
                count(self.pending_requests),
                ConnectionConfig::max_pending_requests,
            ),
            (self.pending_bytes, ConnectionConfig::max_pending_bytes),
            (parked_bytes, ConnectionConfig::max_parked_bytes),
        ];
        let config = ConnectionConfig::default()
            .handshake_timeout(None)
            // A script may let time pass while it moves no byte.
            .deadlock_timeout(None)
            .idle_timeout(self.idle_timeout.then_some(IDLE_TIMEOUT));
        limits
            .into_iter()
            .fold(config, |config, (limit, set)| match limit {
                Some(limit) => set(config, limit.into()),
                None => config,
            })
    }
}

impl Size {
    pub(crate) fn get(self) -> usize {
        match usize::from(self.0) {
            small @ ..128 => small / 4,
            medium @ ..240 => (medium - 120) * 4,
            255 => 270_000,
            large => (large - 239) * 2048,
        }
    }
}

impl Forgery {
    pub(crate) fn bytes(&self) -> Vec<u8> {
        let (error, body) = ("forged".to_owned(), pattern(0, 3));
        let id = |id: u8| i64::from(id % 16);
        let chunk = |index: u8| chunk_id(usize::from(index % 16));
        let len = |len: u8| usize::from(len % 4);
        let message = match *self {
            Self::RpcResponse(n) => Message::RpcResponse {
                request_id: id(n),
                body,
            },
            Self::RpcFailure(n) => Message::RpcFailure {
                request_id: id(n),
                error,
            },
            Self::MergedBlockMeta(n) => Message::MergedBlockMetaSuccess {
                request_id: id(n),
                num_chunks: 1,
                body,
            },
            Self::Chunk(n, size) => Message::ChunkFetchSuccess {
                chunk: chunk(n),
                body: pattern(0, size.get()),
            },
            Self::ChunkFailure(n) => Message::ChunkFetchFailure {
                chunk: chunk(n),
                error,
            },
            Self::Stream {
                name, announced, ..
            } => Message::StreamResponse {
                stream_name: stream_name(name.into()),
                byte_count: len(announced) as u64,
            },
            Self::StreamFailure(name) => Message::StreamFailure {
                stream_name: stream_name(name.into()),
                error,
            },
            Self::RpcRequest(n) => Message::RpcRequest {
                request_id: id(n),
                body,
            },
            Self::Upload { announced, .. } => Message::UploadStream {
                request_id: 1,
                meta: body,
                byte_count: len(announced) as u64,
            },
            Self::Garbage(bytes, len) => return bytes[..=usize::from(len) % 9].to_vec(),
        };
        let mut bytes = encode(&message);
        if let Self::Stream { sent, .. } | Self::Upload { sent, .. } = *self {
            bytes.extend(pattern(0, len(sent)));
        }
        bytes
    }
}

/// The chunk that an end asks for in its `index`th message.
pub(crate) fn chunk_id(index: usize) -> ChunkId {
    ChunkId::new(index as i64 / 4, index as i32 % 4)
}

/// Names repeat, so that only their order tells streams apart.
pub(crate) fn stream_name(index: usize) -> String {
    format!("/{}", index % 3)
}
