//! This end as the one that asks.

use std::time::Instant;

use bytes::Bytes;

use super::body::PAYLOAD_WEIGHT;
use super::output::{Origin, Outgoing};
use super::outstanding::Expects;
use super::{Body, Connection, RequestError, RequestId, SendError};
use crate::wire::{ChunkId, MergedBlockId, Message};

/// # Asking
///
/// Messages leave in the order of these calls. Those made during a handshake wait for its end.
impl<P> Connection<P> {
    /// Sends an RPC. It completes with [`Response::Rpc`](super::Response::Rpc).
    pub fn send_rpc(&mut self, body: impl Into<Bytes>) -> Result<RequestId, SendError> {
        let head = |request_id| Message::RpcRequest {
            request_id,
            body: Bytes::new(),
        };
        self.request(Expects::Rpc, head, Body::Bytes(body.into()))
    }

    /// Sends a message that is never answered.
    pub fn send_one_way(&mut self, body: impl Into<Bytes>) -> Result<(), SendError> {
        self.check_room()?;
        self.send_own(
            Message::OneWayMessage { body: Bytes::new() },
            Body::Bytes(body.into()),
        )
    }

    /// Asks for a chunk. It completes with [`Response::Chunk`](super::Response::Chunk).
    pub fn fetch_chunk(&mut self, chunk: ChunkId) -> Result<RequestId, SendError> {
        self.request_chunk(chunk, Expects::WholeChunk(chunk))
    }

    /// Asks for a chunk of any size, to be delivered piece by piece like a stream.
    pub fn download_chunk(&mut self, chunk: ChunkId) -> Result<RequestId, SendError> {
        self.request_chunk(chunk, Expects::ChunkInPieces(chunk))
    }

    /// Asks for a stream. It comes as [`Event::DownloadStart`](super::Event::DownloadStart), then
    /// data, and completes with [`Response::Downloaded`](super::Response::Downloaded).
    pub fn download(&mut self, stream_name: impl Into<String>) -> Result<RequestId, SendError> {
        self.check_room()?;
        let stream_name = stream_name.into();
        // The answer repeats the name in a longer frame, which this end must be able to take.
        let answer = Message::StreamResponse {
            stream_name: stream_name.clone(),
            byte_count: 0,
        };
        answer.frame_len(0, &self.config.frame_limits)?;
        self.send_own(
            Message::StreamRequest {
                stream_name: stream_name.clone(),
            },
            Body::EMPTY,
        )?;
        let id = self.outstanding.next_id();
        self.outstanding.insert_stream(id, stream_name);
        Ok(id)
    }

    /// Uploads `data`, described by `meta`. It completes with
    /// [`Response::Rpc`](super::Response::Rpc).
    ///
    /// The wire cannot abort an upload, so all the data is sent even if the request ends first.
    pub fn upload(
        &mut self,
        meta: impl Into<Bytes>,
        data: impl Into<Body<P>>,
    ) -> Result<RequestId, SendError> {
        let data = data.into();
        let byte_count = data.len();
        let head = |request_id| Message::UploadStream {
            request_id,
            meta: meta.into(),
            byte_count,
        };
        self.request(Expects::Rpc, head, data)
    }

    /// Asks which chunks a merged block has. It completes with
    /// [`Response::MergedBlockMeta`](super::Response::MergedBlockMeta).
    pub fn fetch_merged_block_meta(
        &mut self,
        block: MergedBlockId,
    ) -> Result<RequestId, SendError> {
        let head = |request_id| Message::MergedBlockMetaRequest { request_id, block };
        self.request(Expects::MergedBlockMeta, head, Body::EMPTY)
    }

    /// Fails the request with [`RequestError::TimedOut`] unless it has completed by `deadline`.
    pub fn set_deadline(&mut self, id: RequestId, deadline: Instant) {
        self.outstanding.set_deadline(id, deadline);
    }

    /// Fails the request with [`RequestError::Cancelled`], unless it has completed.
    ///
    /// The wire has no way to tell the peer, whose answer is discarded when it comes.
    pub fn cancel(&mut self, id: RequestId) {
        self.events
            .extend(self.outstanding.complete(id, Err(RequestError::Cancelled)));
    }

    /// How much more to send. That much is never refused with [`SendError::Full`], whatever arrives
    /// in the meantime. Room returns as output is written and as requests complete.
    ///
    /// While the peer's requests pile up, it offers one message at a time. Two ends that go by it
    /// then answer faster than they ask, and so stay clear of
    /// [`max_parked_bytes`](super::ConnectionConfig::max_parked_bytes).
    pub fn capacity(&self) -> Capacity {
        match self.is_backlogged() {
            true => self.capacity_within(1),
            false => self.capacity_within(self.config.send_buffer),
        }
    }

    /// Whether the peer's requests are piling up behind those that have been handed out. A caller
    /// that holds answers back until the output has room should send nothing else meanwhile.
    pub fn is_backlogged(&self) -> bool {
        self.inbound.parked_weight() > self.config.max_parked_bytes / 4
    }

    fn capacity_within(&self, send_buffer: usize) -> Capacity {
        Capacity {
            bytes: send_buffer.saturating_sub(self.output.weight().own),
            requests: self
                .config
                .max_outstanding_requests
                .saturating_sub(self.outstanding.occupancy()),
        }
    }

    fn request_chunk(&mut self, chunk: ChunkId, expects: Expects) -> Result<RequestId, SendError> {
        if self.outstanding.awaits_chunk(chunk) {
            return Err(SendError::DuplicateChunk(chunk));
        }
        self.request(
            expects,
            |_| Message::ChunkFetchRequest { chunk },
            Body::EMPTY,
        )
    }

    fn request(
        &mut self,
        expects: Expects,
        head: impl FnOnce(i64) -> Message,
        body: Body<P>,
    ) -> Result<RequestId, SendError> {
        self.check_room()?;
        let id = self.outstanding.next_id();
        self.send_own(head(id.0), body)?;
        self.outstanding.insert(id, expects);
        Ok(id)
    }

    fn check_room(&self) -> Result<(), SendError> {
        match &self.closed {
            Some(cause) => Err(SendError::Closed(cause.clone())),
            None if self.capacity_within(self.config.send_buffer).is_exhausted() => {
                Err(SendError::Full)
            }
            None => Ok(()),
        }
    }

    fn send_own(&mut self, head: Message, body: Body<P>) -> Result<(), SendError> {
        self.enqueue(
            Outgoing::new(head, body, &self.config.frame_limits)?,
            Origin::Own,
        );
        Ok(())
    }
}

/// Room for this end's own messages. The default is none.
///
/// A caller that gathers messages elsewhere, on another thread say, can draw on a copy to learn in
/// advance which of them the connection will take.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Capacity {
    bytes: usize,
    requests: usize,
}

impl Capacity {
    /// No header is longer than this, besides the content that it carries.
    const MAX_HEAD_LEN: usize = 33;

    /// Whether the next message should wait.
    pub fn is_exhausted(&self) -> bool {
        self.bytes == 0 || self.requests == 0
    }

    /// Deducts a message that has `len` bytes in memory (body, meta and names), and perhaps a
    /// payload.
    pub fn deduct(&mut self, len: usize, has_payload: bool) {
        let payload = if has_payload { PAYLOAD_WEIGHT } else { 0 };
        self.bytes = self
            .bytes
            .saturating_sub(len.saturating_add(Self::MAX_HEAD_LEN + payload));
        self.requests = self.requests.saturating_sub(1);
    }
}
