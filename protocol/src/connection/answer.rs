//! This end as the one that answers.

use bytes::Bytes;

use super::inbound::ReplyTo;
use super::output::{Origin, Outgoing};
use super::{AnswerError, Body, Connection, InboundId, MergedBlockMeta};
use crate::wire::{FrameLimits, Message};

/// # Answering
///
/// Requests may be answered in any order. Answers to streams are held until those before them have
/// gone, as the wire demands.
impl<P> Connection<P> {
    /// Answers an RPC, an upload, a chunk request or a stream request.
    pub fn respond(&mut self, id: InboundId, body: impl Into<Body<P>>) -> Result<(), AnswerError> {
        let body = body.into();
        let limits = self.config.frame_limits;
        self.answer(id, |reply_to| {
            Ok(match *reply_to {
                ReplyTo::Rpc(request_id) => Outgoing::new(
                    Message::RpcResponse {
                        request_id,
                        body: Bytes::new(),
                    },
                    body,
                    &limits,
                )?,
                // The peer may take a chunk in pieces, so only the wire limits its size.
                ReplyTo::Chunk(chunk) => Outgoing::new(
                    Message::ChunkFetchSuccess {
                        chunk,
                        body: Bytes::new(),
                    },
                    body,
                    &FrameLimits::MAX,
                )?,
                ReplyTo::Stream(ref name) => {
                    let head = Message::StreamResponse {
                        stream_name: name.clone(),
                        byte_count: body.len(),
                    };
                    Outgoing::new(head, body, &FrameLimits::MAX)?
                }
                ReplyTo::MergedBlockMeta(_) => return Err(AnswerError::WrongKind),
            })
        })
    }

    /// Answers a [`Request::MergedBlockMeta`](super::Request::MergedBlockMeta).
    pub fn respond_merged_block_meta(
        &mut self,
        id: InboundId,
        meta: MergedBlockMeta,
    ) -> Result<(), AnswerError> {
        let limits = self.config.frame_limits;
        self.answer(id, |reply_to| {
            let &ReplyTo::MergedBlockMeta(request_id) = reply_to else {
                return Err(AnswerError::WrongKind);
            };
            let head = Message::MergedBlockMetaSuccess {
                request_id,
                num_chunks: meta.num_chunks,
                body: Bytes::new(),
            };
            Ok(Outgoing::new(head, Body::Bytes(meta.bitmaps), &limits)?)
        })
    }

    /// Answers any request with a failure. The peer gets up to 16 KiB of `error`.
    pub fn fail(&mut self, id: InboundId, error: &str) -> Result<(), AnswerError> {
        let reply_to = self.inbound.take(id).ok_or(AnswerError::NotPending)?;
        let is_stream = matches!(reply_to, ReplyTo::Stream(_));
        let failure = reply_to.failure(error, &self.config.frame_limits);
        self.send_answer(id, is_stream, Outgoing::bodiless(failure));
        Ok(())
    }

    /// Holds back the peer's requests and one-way messages, or lets them through again, for a
    /// caller whose own queues are full. Answers to this end's requests still arrive.
    pub fn pause_requests(&mut self, paused: bool) {
        self.paused = paused;
    }

    /// Sends the success that `build` makes, or else a failure, so that the peer is never left
    /// waiting.
    fn answer(
        &mut self,
        id: InboundId,
        build: impl FnOnce(&ReplyTo) -> Result<Outgoing<P>, AnswerError>,
    ) -> Result<(), AnswerError> {
        let reply_to = self.inbound.take(id).ok_or(AnswerError::NotPending)?;
        let is_stream = matches!(reply_to, ReplyTo::Stream(_));
        let (answer, result) = match build(&reply_to) {
            Ok(success) => (success, Ok(())),
            Err(error) => (
                Outgoing::bodiless(reply_to.failure(&error.to_string(), &self.config.frame_limits)),
                Err(error),
            ),
        };
        self.send_answer(id, is_stream, answer);
        result
    }

    fn send_answer(&mut self, id: InboundId, is_stream: bool, answer: Outgoing<P>) {
        if !is_stream {
            return self.enqueue(answer, Origin::Answer);
        }
        self.inbound.hold_stream_answer(id, answer);
        while let Some(answer) = self.inbound.next_stream_answer() {
            self.enqueue(answer, Origin::Answer);
        }
    }
}
