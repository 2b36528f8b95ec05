//! This end as the one that answers.

use bytes::Bytes;

use super::Session;
use crate::connection::inbound::ReplyTo;
use crate::connection::outgoing::Outgoing;
use crate::connection::output::Origin;
use crate::connection::{AnswerError, Body, InboundId, MergedBlockMeta};
use crate::wire::{FrameLimits, Message};

/// # Answering
///
/// Requests may be answered in any order. A chunk or stream request is handed out only when its
/// answer is about to be sent, so a peer that asks for much and reads nothing holds little. They come
/// one at a time, unless you raise
/// [`max_concurrent_chunks`](crate::connection::ConnectionConfig::max_concurrent_chunks) or
/// [allow more](Self::allow_concurrent_chunks). Their answers leave in the order of the requests.
///
/// An answer may have any size that the wire can carry. This end's [`FrameLimits`] do not apply.
impl<T, P> Session<T, P> {
    /// Answers an RPC, an upload, a chunk request or a stream request.
    #[inline(always)]
    pub fn respond(&mut self, id: InboundId, body: impl Into<Body<P>>) -> Result<(), AnswerError> {
        match body.into() {
            Body::Bytes(body) if self.send_small_response(id, &body) => Ok(()),
            body => self.respond_to_any(id, body),
        }
    }

    fn respond_to_any(&mut self, id: InboundId, body: Body<P>) -> Result<(), AnswerError> {
        self.answer(id, |reply_to| {
            Ok(match *reply_to {
                ReplyTo::Rpc(request_id) => Outgoing::new(
                    Message::RpcResponse {
                        request_id,
                        body: Bytes::new(),
                    },
                    body,
                    &FrameLimits::MAX,
                )?,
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
                        stream_name: name.to_string(),
                        byte_count: body.len(),
                    };
                    Outgoing::new(head, body, &FrameLimits::MAX)?
                }
                ReplyTo::MergedBlockMeta(_) => return Err(AnswerError::WrongKind),
            })
        })
    }

    /// Answers a [`Request::MergedBlockMeta`](crate::connection::Request::MergedBlockMeta).
    pub fn respond_merged_block_meta(
        &mut self,
        id: InboundId,
        meta: MergedBlockMeta,
    ) -> Result<(), AnswerError> {
        self.answer(id, |reply_to| {
            let &ReplyTo::MergedBlockMeta(request_id) = reply_to else {
                return Err(AnswerError::WrongKind);
            };
            let head = Message::MergedBlockMetaSuccess {
                request_id,
                num_chunks: meta.num_chunks,
                body: Bytes::new(),
            };
            Ok(Outgoing::new(
                head,
                Body::Bytes(meta.bitmaps),
                &FrameLimits::MAX,
            )?)
        })
    }

    /// Answers any request with a failure. The peer gets up to 16 KiB of `error`.
    pub fn fail(&mut self, id: InboundId, error: &str) -> Result<(), AnswerError> {
        let reply_to = self.inbound.take(id).ok_or(AnswerError::NotPending)?;
        let failure = reply_to.failure(error, &self.config.frame_limits);
        self.send_answer(id, &reply_to, Outgoing::bodiless(failure));
        Ok(())
    }

    /// Reports that a [one-way message](crate::connection::SessionEvent::OneWay) has been dealt with. Until then
    /// it counts as a pending request, which is what slows its sender.
    pub fn finish_one_way(&mut self, id: InboundId) {
        self.inbound.finish_one_way(id);
    }

    /// Says that an RPC will be answered much later, as in a barrier or a long poll. It then stops
    /// counting as a pending request, so it keeps no other request waiting.
    ///
    /// Deferred requests may total 64 MiB, each counting as its size and 256 bytes. Beyond that they
    /// stay pending, which slows the peer down.
    pub fn defer(&mut self, id: InboundId) {
        self.inbound.defer(id);
    }

    /// Hands out up to `count` chunk and stream requests at once, for a store that is slow to answer
    /// each. The first comes alone. After that there are as many as fit in
    /// [`max_pending_bytes`](crate::connection::ConnectionConfig::max_pending_bytes), going by the
    /// largest recent answer.
    pub fn allow_concurrent_chunks(&mut self, count: usize) {
        self.inbound.lookups.allow_concurrent(count);
    }

    /// Sends the success that `build` makes, or else a failure, so that the peer is never left
    /// waiting.
    fn answer(
        &mut self,
        id: InboundId,
        build: impl FnOnce(&ReplyTo) -> Result<Outgoing<P>, AnswerError>,
    ) -> Result<(), AnswerError> {
        let reply_to = self.inbound.take(id).ok_or(AnswerError::NotPending)?;
        let (answer, result) = match build(&reply_to) {
            Ok(success) => (success, Ok(())),
            Err(error) => (
                Outgoing::bodiless(reply_to.failure(&error.to_string(), &self.config.frame_limits)),
                Err(error),
            ),
        };
        self.send_answer(id, &reply_to, answer);
        result
    }

    #[inline]
    fn send_answer(&mut self, id: InboundId, reply_to: &ReplyTo, answer: Outgoing<P>) {
        if !reply_to.is_lookup() {
            return self.enqueue(answer, Origin::Answer);
        }
        let before = self.output_position();
        let mut due = self.inbound.lookups.answer(id, answer);
        while let Some(answer) = due {
            self.enqueue(answer, Origin::Answer);
            due = self.inbound.lookups.next_answer();
        }
        self.chunk_batch.add(before, self.output_position());
    }
}
